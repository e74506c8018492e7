# @package _global_
# The Brno report's SVM (its table 2), on standardized pixels.
defaults:
  - override /model: face_svm
  - override /augmentation: none
  - override /protocol: holdout
  - override /calibration: none
  - override /vad: energy

model:
  descriptor: pixels
  size: 80
  align: false
  mirror: false
  kernel: linear
  loss: hinge
  C: 0.01
  gamma: 1.0
  degree: 3
  tol: 0.01
  max_iter: 1500
  copy_weight: 1.0
