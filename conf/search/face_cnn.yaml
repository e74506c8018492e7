# @package _global_
defaults:
  - custom@search
  - override /model: face_cnn

search:
  space:
    model.lr: tag(log, interval(0.001, 0.02))
    model.weight_decay: tag(log, interval(0.005, 0.3))
    model.label_smoothing: interval(0, 0.2)
    model.ridge: tag(log, interval(0.01, 1))
    model.augmentation.rotation: interval(0, 20)
