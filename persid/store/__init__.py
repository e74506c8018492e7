"""Saving and loading of models: serialization, format migrations and the model directory."""
