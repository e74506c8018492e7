# Additive angular margin softmax (ArcFace).
_target_: persid.training.losses.AAMSoftmaxLoss
_partial_: true
margin: 0.2  # added to the target angle, in radians
scale: 32.0
warmup_fraction: 0.3  # fraction of the steps during which the margin rises from 0
label_smoothing: null  # null takes model.label_smoothing
