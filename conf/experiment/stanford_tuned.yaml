# @package _global_
# Tuned for the Stanford poster's task: identifying the speaker of each third of a second, where
# each speaker has one microphone. For other sessions and microphones, use model=voice_mlp.
defaults:
  - override /model: voice_mlp
  - override /front_end@model.front_end: stanford
  - override /augmentation: none
  - override /protocol: by_time
  - override /calibration: none
  - override /vad: energy

model:
  front_end:
    level: rms
    window: 1024
    hop: 480
    fft: 1024
    taper: hann
    bands: 96
    knee: 1500
    cepstra: 72
    deltas: 0
    double_deltas: 0
    normalise: none
  stacking:
    frames: 9
    spacing: 1
    stride: 1
  layers: 3
  frame_layers: 2
  width: 256
  last_width: 256
  threshold: 0.0
  epochs: 6
  epoch_steps: 350
  batch_size: 128
  lr: 0.005
  input_noise: 0.0
  scoring: softmax
  piece: 1.0
  enroll_stride: 10
