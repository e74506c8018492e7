# @package _global_
defaults:
  - custom@search
  - override /model: voice_campp

search:
  space:
    model.ridge: tag(log, interval(0.25, 4))
