"""Identification and verification metrics, with confidence intervals."""
