# @package _global_
defaults:
  - custom@search
  - override /model: voice_gmm

search:
  space:
    model.components: choice(32, 64, 128, 256)
    model.relevance: tag(log, interval(2, 32))
    model.sharpness: interval(0.3, 1)
    model.inertia: tag(log, interval(0.3, 10))
