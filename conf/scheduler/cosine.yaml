# A cosine decay from the learning rate to 0.
_target_: persid.training.schedulers.create_cosine_scheduler
_partial_: true
warmup_fraction: 0.0  # fraction of the steps
