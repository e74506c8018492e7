# @package _global_
# The Patras study's verifier on all 33 features. Add selection=NAME, or use sweep=patras_study.
defaults:
  - override /model: voice_pnn
  - override /front_end@model.front_end: patras
  - override /augmentation: none
  - override /protocol: holdout
  - override /calibration: none
  - override /vad: energy

model:
  inertia: null
  whiten: false
  relevance: null
  decision: share
  # The slides give no sizes; docs/published-systems.md explains these values.
  codebook: 128
  background_codebook: 1024
  width: 0.35
  iterations: 6
