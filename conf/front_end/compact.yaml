# The features of voice_svm: those of `robust` without the highest cepstra, which are noisy.
defaults:
  - robust
  - _self_

cepstra: 26
