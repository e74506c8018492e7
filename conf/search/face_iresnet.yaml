# @package _global_
defaults:
  - custom@search
  - override /model: face_iresnet

search:
  space:
    model.lr: tag(log, interval(0.0005, 0.01))
    model.loss.margin: interval(0, 0.4)
    model.augmentation.lighting: interval(0, 0.8)
    model.ridge: tag(log, interval(0.03, 3))
