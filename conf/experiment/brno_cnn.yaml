# @package _global_
# The Brno report's CNN (its section 2.1 and table 1), with Keras's defaults for unstated settings.
defaults:
  - override /model: face_cnn
  - override /augmentation: brno
  - override /protocol: holdout
  - override /calibration: none
  - override /vad: energy

model:
  size: 80
  colour: true
  align: false
  mirror: false
  architecture: blocks
  filters: [32, 64, 128]
  kernel: 3
  dense: 256
  dropout: 0.25
  dense_dropout: 0.5
  momentum: 0.99
  epochs: 30
  epoch_steps: null  # one pass over the images and their augmentation.image.copies copies
  batch_size: 32
  lr: 1.0e-4
  schedule: inverse
  lr_decay: 0.0
  betas: [0.9, 0.999]
  eps: 1.0e-7
  weight_decay: 0.0
  l2: 0.0
  label_smoothing: 0.0
  patience: null
  scoring: softmax
