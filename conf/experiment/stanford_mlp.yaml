# @package _global_
# The Stanford poster's frame classifier.
defaults:
  - override /model: voice_mlp
  - override /front_end@model.front_end: stanford
  - override /augmentation: none
  - override /protocol: by_time
  - override /calibration: none
  - override /vad: energy

protocol:
  validation: 0.025
  test: 0.025

model:
  front_end:
    normalise: none  # standardized only by the statistics of the training frames
  stacking:
    frames: 10
    spacing: 1
    stride: 3
  layers: 7
  frame_layers: 0
  width: 390
  last_width: null
  threshold: 0.0
  momentum: 0.99
  epochs: 25
  epoch_steps: null
  batch_size: 64
  lr: 0.001
  schedule: inverse
  lr_decay: 1.0e-5
  betas: [0.9, 0.999]
  eps: 1.0e-7
  weight_decay: 0.0
  l2: 0.7
  label_smoothing: 0.0
  input_noise: 0.0
  patience: 10
  min_delta: 0.0
  scoring: softmax
  piece: 1.0
  enroll_stride: 10
