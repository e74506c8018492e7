# Tests on each recording session in turn.
_target_: persid.data.protocols.CrossSession
max_folds: 5  # Additional sessions are assigned to these folds round-robin.
