# @package _global_
defaults:
  - custom@search
  - override /model: voice_svm

search:
  space:
    model.components: choice(32, 64, 128)
    model.relevance: tag(log, interval(0.5, 12))
    model.sharpness: interval(0.3, 1)
    model.ridge: tag(log, interval(0.03, 3))
    model.inertia: tag(log, interval(0.3, 10))
    model.copy_weight: tag(log, interval(0.03, 1))
