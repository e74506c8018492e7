_target_: torch.optim.SGD
_partial_: true
lr: null  # null takes model.lr, which is tuned for Adam; SGD usually needs 10 to 50 times that
momentum: 0.9
nesterov: true
weight_decay: 1.0e-4
