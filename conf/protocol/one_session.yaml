# Trains on each recording session in turn, and tests on the others.
_target_: persid.data.protocols.OneSession
max_folds: 5  # Additional sessions are assigned to these folds round-robin.
