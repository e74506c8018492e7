# @package _global_
defaults:
  - custom@search
  - override /model: face_sface_finetune

search:
  space:
    model.lr: tag(log, interval(0.00003, 0.003))
    model.loss.margin: interval(0, 0.4)
    model.ridge: tag(log, interval(0.03, 3))
