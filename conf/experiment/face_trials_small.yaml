# @package _global_
# A narrow MobileFaceNet, trained from scratch and tested on other people. It is sized for ten
# minutes on two cores, for a corpus of a few hundred faces.
defaults:
  - override /model: face_mobilefacenet
  - override /protocol: trials
  - override /calibration: none

model:
  width: 16
  size: 56
  epochs: 4
  epoch_steps: 200
  lr: 0.004
