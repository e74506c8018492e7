# @package _global_
defaults:
  - custom@search
  - override /model: face_svm

search:
  space:
    model.ridge: tag(log, interval(0.005, 1))
    model.components: choice(32, 64, 128)
    model.dimensions: choice(48, 64, 80)
    model.copy_weight: tag(log, interval(0.01, 0.5))
    model.augmentation.rotation: interval(0, 20)
    model.augmentation.lighting: interval(0, 0.8)
