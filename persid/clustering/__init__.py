"""Clustering of embeddings by identity."""
