# Trains on every sample and tests nothing, for a model to deploy.
_target_: persid.data.protocols.All
