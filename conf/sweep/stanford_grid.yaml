# @package _global_
# The Stanford poster's whole grid, 480 jobs. A value given on the command
# line replaces its axis.
defaults:
  - override /experiment: stanford_mlp

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.layers: 2,4,7,10
      model.width: 10,100,390,500,1000
      model.l2: 0,0.1,0.3,0.5,0.7,1
      model.batch_size: 16,32,64,256
