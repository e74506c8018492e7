# Information gain.
_target_: persid.models.feature_selection.FeatureSelectionTrainer
_partial_: true
selector:
  _target_: persid.selection.filters.InformationGain
search: full  # full, forward or bidirectional, on validation data; none keeps the best half
count: null  # number of top-ranked features to keep without a search
max_share: 0.67  # maximum fraction of the features that a search may keep
metric: eer  # the cost to minimize: eer, min_dcf or min_cllr
tolerance: 0.05  # keep the fewest features whose metric is within this fraction of the minimum
step: 1  # features added or dropped at a time
max_frames: 100000  # maximum number of frames for the selector, divided equally among the people
