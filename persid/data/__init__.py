"""Datasets, which list labeled samples, and protocols, which divide them into folds."""
