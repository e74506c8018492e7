# A linear warm-up to the learning rate, then a cosine decay to 0.
_target_: persid.training.schedulers.create_cosine_scheduler
_partial_: true
warmup_fraction: 0.15  # fraction of the steps
