# @package _global_
# A narrow ECAPA-TDNN, trained from scratch and tested on other speakers. It is sized for ten
# minutes on two cores, for a corpus of about an hour.
defaults:
  - override /model: voice_ecapa
  - override /protocol: trials
  - override /calibration: none

model:
  width: 64
  crop: 1.0
  epochs: 4
  epoch_steps: 600
  lr: 0.004
  augmentation:
    copies: 1
