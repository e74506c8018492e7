_target_: persid.training.schedulers.create_inverse_time_scheduler
_partial_: true
decay: 0.0  # above 0, the learning rate is divided by 1 + decay * step
