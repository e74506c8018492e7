# Sends curves and model settings to Weights & Biases. It requires the wandb package.
wandb:
  _target_: pytorch_lightning.loggers.WandbLogger
  project: persid
  offline: false
  reinit: create_new  # One W&B run for each fit.
  settings: {console: "off"}  # persid's messages may contain the names of people and files.
