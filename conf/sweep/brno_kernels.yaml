# @package _global_
# The Brno report's first finding: a comparison of SVM kernels, each at three values of C.
defaults:
  - override /experiment: brno_svm

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.kernel: linear,rbf,poly,sigmoid
      model.C: 0.01,1,100
