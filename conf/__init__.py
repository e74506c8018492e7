"""The Hydra configs, installed as `persid.conf`."""
