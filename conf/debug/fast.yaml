# @package _global_
# Runs one training batch and one validation batch, to check the code path.
trainer:
  fast_dev_run: true
