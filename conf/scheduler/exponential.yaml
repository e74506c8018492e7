_target_: persid.training.schedulers.create_exponential_scheduler
_partial_: true
warmup_fraction: 0.0  # fraction of the steps
final_factor: 0.01  # the last learning rate, as a fraction of the first
