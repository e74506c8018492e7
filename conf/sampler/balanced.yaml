# Each batch has P people with K examples each, where P is model.batch_size / K.
_target_: persid.training.samplers.BalancedSampler
samples_per_person: 4  # K
