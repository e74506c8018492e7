# Writes logs/REPEAT/FOLD/csv/version_0/metrics.csv in the run directory.
csv:
  _target_: pytorch_lightning.loggers.CSVLogger
  name: csv
