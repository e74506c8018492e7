lr_monitor:
  _target_: pytorch_lightning.callbacks.LearningRateMonitor
  logging_interval: step  # step or epoch
  log_momentum: false
  log_weight_decay: false
