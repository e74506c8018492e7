# Writes logs/REPEAT/FOLD/checkpoints/, in addition to the last.ckpt and best.ckpt of every run.
model_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  filename: epoch_{epoch:03d}
  auto_insert_metric_name: false
  monitor: null  # To keep only the best, set a metric such as val_loss, and save_top_k.
  mode: min
  save_top_k: -1  # -1 keeps every checkpoint.
  every_n_epochs: 1
