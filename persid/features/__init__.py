"""Acoustic features, Gaussian mixtures, face alignment and image descriptors."""
