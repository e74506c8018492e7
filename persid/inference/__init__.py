"""`Model`, and one module for each task that uses a fitted model."""
