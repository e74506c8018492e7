# @package _global_
# Trains on the same three batches in every epoch; the loss should approach its minimum.
trainer:
  max_epochs: 20
  overfit_batches: 3
