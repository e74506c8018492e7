"""Hydra config composition, job execution, sweeps and hyperparameter searches."""
