# @package _global_
# The Brno report's second finding: the sensitivity of the GMM to these three parameters.
defaults:
  - override /experiment: brno_gmm

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.components: 1,6,16
      model.iterations: 1,5,30
      model.front_end.energy_level: 0,15,60
