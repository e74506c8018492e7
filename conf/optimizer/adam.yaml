# null takes the model's setting of the same name, such as model.lr.
_target_: torch.optim.Adam
_partial_: true
lr: null
betas: null
eps: null
weight_decay: 2.0e-5  # an L2 penalty, so far smaller than AdamW's decoupled decay
