# @package _global_
defaults:
  - custom@search
  - override /model: pretrained

search:
  space:
    model.face.ridge: tag(log, interval(0.25, 4))
    model.voice.ridge: tag(log, interval(0.25, 4))
