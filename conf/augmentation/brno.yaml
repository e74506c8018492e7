# The seven image transforms of the Brno report, and no audio augmentation.
image:
  _target_: persid.augment.images.ImageAugment
  copies: 20
  rotation: 15
  shift_x: 0.1
  shift_y: 0.1
  shear: 0.1
  zoom: 0.1
  flip: 0.5
  brightness: 0.2
audio:
  _target_: persid.augment.audio.AudioAugment
