"""The settings and the trainer of each choice of `model=`."""
