# The features of voice_pnn: the Patras study's 33, on all speech frames at 16 kHz.
defaults:
  - robust
  - _self_

cepstra: 32
c0: false
deltas: 0
voicing: false
energy: true
