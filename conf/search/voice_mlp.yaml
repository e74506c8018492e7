# @package _global_
defaults:
  - custom@search
  - override /model: voice_mlp

search:
  space:
    model.layers: choice(1, 2, 3)
    model.width: choice(128, 256, 512)
    model.lr: tag(log, interval(0.0005, 0.01))
    model.input_noise: interval(0, 0.5)
    model.ridge: tag(log, interval(0.03, 3))
