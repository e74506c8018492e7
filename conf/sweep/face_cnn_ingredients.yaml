# @package _global_
# An ablation of face_cnn: training, sparse activations, augmentation and alignment.
defaults:
  - override /model: face_cnn
  - override /protocol: one_session
  - override /calibration: none

save_model: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.epochs: 0,6
      model.threshold: 0,1.5
      augmentation: none,auto
      model.align: false,true
