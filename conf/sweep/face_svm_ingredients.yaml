# @package _global_
# Ablation of face_svm: descriptor, flip averaging, illumination normalization and alignment.
defaults:
  - override /model: face_svm
  - override /augmentation: none
  - override /protocol: one_session
  - override /calibration: none

save_model: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.descriptor: hog,fisher
      model.mirror: false,true
      model.gradients.shading: 0,4
      model.align: false,true
