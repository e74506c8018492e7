# Stratified k-fold cross-validation, for data without recording sessions.
_target_: persid.data.protocols.KFold
count: 5
