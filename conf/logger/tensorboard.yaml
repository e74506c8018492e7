# Lightning's logger, for a module that uses self.logger.experiment. It writes to
# logs/REPEAT/FOLD/tensorboard/, in addition to the tensorboard/ directory of every run.
tensorboard:
  _target_: pytorch_lightning.loggers.TensorBoardLogger
  name: tensorboard
  default_hp_metric: false
