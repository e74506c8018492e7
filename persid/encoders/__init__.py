"""Encoders, which map faces and voices to embeddings."""
