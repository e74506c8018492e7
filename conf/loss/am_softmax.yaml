# Additive margin softmax (CosFace).
_target_: persid.training.losses.AMSoftmaxLoss
_partial_: true
margin: 0.2  # subtracted from the target cosine
scale: 32.0
warmup_fraction: 0.3  # fraction of the steps during which the margin rises from 0
label_smoothing: null  # null takes model.label_smoothing
