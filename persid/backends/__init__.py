"""Backends, which hold the templates of the enrolled people and score probes against them."""
