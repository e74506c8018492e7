# @package _global_
# The Brno report's GMM (its table 3), on ikrlib's MFCC.
defaults:
  - override /model: voice_gmm
  - override /front_end@model.front_end: ikrlib
  - override /augmentation: none
  - override /protocol: holdout
  - override /calibration: none
  - override /vad: energy

model:
  adaptation: none
  components: 6  # the report's num_gauss
  iterations: 30  # epochs
  covariance: full
  inertia: null
