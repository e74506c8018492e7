# Every degradation, for test data of much lower quality than the training data.
image:
  _target_: persid.augment.images.ImageAugment
  copies: 8
  rotation: 15
  shift_x: 0.05
  shift_y: 0.05
  zoom: 0.1
  brightness: 0.2
  lighting: 0.4
  damage: 0.35
  noise: 0.18
  blur: 0.03
  patch: 0.45
  coarsen: 3
audio:
  _target_: persid.augment.audio.AudioAugment
  copies: 6
  noise: 0.8
  snr_low: 5
  snr_high: 25
  reverb: 0.4
  channel_db: 6
  telephone: 0.15
  quantise: 0.15
  speed: 0.03
