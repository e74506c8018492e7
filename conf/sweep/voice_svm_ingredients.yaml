# @package _global_
# Ablation of voice_svm: mean subtraction, whitening and the number of UBMs.
defaults:
  - override /model: voice_svm
  - override /protocol: one_session
  - override /calibration: none

save_model: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.inertia: null,1.5
      model.whiten: false,true
      model.mixtures: 1,4
