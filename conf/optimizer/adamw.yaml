# null takes the model's setting of the same name, such as model.lr.
_target_: torch.optim.AdamW
_partial_: true
lr: null
betas: null
eps: null
weight_decay: null
