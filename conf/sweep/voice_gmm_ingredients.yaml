# @package _global_
# Ablation of voice_gmm: MAP adaptation and mean subtraction.
defaults:
  - override /model: voice_gmm
  - override /protocol: cross_session
  - override /calibration: none

save_model: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.adaptation: none,map
      model.inertia: null,1.0
