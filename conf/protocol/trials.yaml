# Trains on some people, and scores pairs of samples of other people.
_target_: persid.data.trial_protocol.Trials
trials: null  # A trial list in VoxCeleb, Kaldi or LFW format. Its people are never trained on.
root: null  # The directory of the list's files; by default the directory of the list.
test_people: null  # Or a file that lists the people to hold out, one on each line.
test_fraction: 0.25  # Or else this fraction of the people is held out by the seed.
validation_fraction: 0.1  # The fraction of the remaining people held out for val_eer; 0 for none.
max_trials: 1000000  # If the held-out samples form more pairs, a fixed random subset is scored.
backend: cosine  # Or wccn or plda, fitted on the people who are not tested.
score_norm: none  # Or as_norm, with the same people as the cohort.
cohort_size: null  # The number of closest cohort people in as_norm; null scales with the cohort.
