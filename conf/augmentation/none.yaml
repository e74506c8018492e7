image:
  _target_: persid.augment.images.ImageAugment
audio:
  _target_: persid.augment.audio.AudioAugment
