# Searches the ranges given on the command line, for any model:
#   search=custom 'model.NAME=tag(log,interval(0.01,1))' 'model.OTHER=choice(1,2,4)'
trials: 30  # The first trial has the model's own settings.
metric: min_cllr  # Measured on validation data. Also accuracy, eer, min_dcf or cllr.
prune: true  # Stops a trial that is worse than the median after an inner fold.
space: {}
