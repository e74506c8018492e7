_target_: persid.training.losses.CrossEntropyLoss
_partial_: true
label_smoothing: null  # null takes model.label_smoothing
