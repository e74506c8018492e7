# Gain ratio.
_target_: persid.models.feature_selection.FeatureSelectionTrainer
_partial_: true
selector:
  _target_: persid.selection.filters.GainRatio
search: full  # full, forward or bidirectional, on validation data; none keeps the best half
count: null  # keep this many of the best, with no search
max_share: 0.67  # of the features, the most that a search may keep; 1 lets it keep them all
metric: eer  # what the search lowers: eer, min_dcf or min_cllr
tolerance: 0.05  # keep the fewest features whose metric is within this share of the lowest
step: 1  # features added or dropped at a time
max_frames: 100000  # the selector sees this many at most, shared out among the people
