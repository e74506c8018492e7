# @package _global_
defaults:
  - custom@search
  - override /model: fusion

search:
  space:
    model.face.ridge: tag(log, interval(0.005, 1))
    model.face.copy_weight: tag(log, interval(0.01, 0.5))
    model.voice.ridge: tag(log, interval(0.03, 3))
    model.voice.relevance: tag(log, interval(0.5, 12))
    model.voice.sharpness: interval(0.3, 1)
