# @package _global_
defaults:
  - custom@search
  - override /model: voice_pnn

search:
  space:
    model.codebook: choice(32, 64, 128)
    model.background_codebook: choice(128, 256, 512)
    model.width: interval(0.3, 1.2)
    model.whiten: choice(true, false)
