# Sends curves and model settings to MLflow. It requires the mlflow package.
mlflow:
  _target_: pytorch_lightning.loggers.MLFlowLogger
  experiment_name: persid
  tracking_uri: sqlite:///mlflow.db  # One store for all runs.
