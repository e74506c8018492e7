# @package _global_
defaults:
  - custom@search
  - override /model: face_sface

search:
  space:
    model.ridge: tag(log, interval(0.25, 4))
