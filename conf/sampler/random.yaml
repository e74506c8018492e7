# Every example is equally likely, so people with more data are seen more often.
_target_: persid.training.samplers.RandomSampler
