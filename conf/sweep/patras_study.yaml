# @package _global_
# The Patras study: all 33 features, then the best subset by each selector.
defaults:
  - override /experiment: patras_selection

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      selection: none,ig,gr,su,cfs,svm_rfe
