# @package _global_
defaults:
  - custom@search
  - override /model: voice_ecapa

search:
  space:
    model.lr: tag(log, interval(0.0005, 0.01))
    model.loss.margin: interval(0, 0.4)
    model.crop: interval(0.5, 3)
    model.ridge: tag(log, interval(0.03, 3))
