defaults:
  - /front_end: robust
  - _self_

_target_: persid.models.own_network.OwnVoiceNetwork
network:
  _target_: voice_gru.VoiceGRU
  _partial_: true
  width: 64
stacking:
  _target_: persid.models.frame_windows.Stacking
  frames: 5
epochs: 4
batch_size: 64
augmentation:
  _target_: persid.augment.audio.AudioAugment
  copies: 1
  noise: 1.0
