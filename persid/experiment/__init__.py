"""Run the folds and repeats of an experiment, and write its run directory."""
