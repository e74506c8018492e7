"""Embedding networks as plain torch modules, one file for each architecture."""
