# Like cross_session or kfold, with some people excluded from each fold's training as unknown.
_target_: persid.data.protocols.OpenSet
max_folds: 5  # Additional sessions are assigned to these folds round-robin.
