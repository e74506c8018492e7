# If the run has no validation data, some training samples are held out for this callback.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val_loss  # Or val_eer under protocol=trials, or val_accuracy with mode: max.
  mode: min
  patience: 3  # Epochs without an improvement.
  min_delta: 0.0
