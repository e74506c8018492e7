# @package _global_
# Times one epoch, and writes logs/REPEAT/FOLD/fit-profile.txt in the run directory.
trainer:
  max_epochs: 1
  profiler:
    _target_: pytorch_lightning.profilers.SimpleProfiler
    filename: profile
