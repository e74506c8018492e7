# @package _global_
# The usual VoxCeleb recipe for ECAPA-TDNN with 512 channels. It needs GPUs. Add:
#   dataset.root=VOXCELEB2_DEV protocol.trials=FILE protocol.root=VOXCELEB1
#   augmentation.audio.noise_directory=MUSAN augmentation.audio.rir_directory=RIRS
#   trainer=gpu, or trainer=ddp
defaults:
  - override /dataset: folder
  - override /model: voice_ecapa
  - override /protocol: trials
  - override /optimizer: sgd
  - override /scheduler: exponential
  - override /calibration: none
  - override /vad: energy

report_media: false

protocol:
  validation_fraction: 0.01

scheduler:
  warmup_fraction: 0.04
  final_factor: 5.0e-4

model:
  width: 512
  crop: 2.0
  floor_db: null
  epochs: 150
  epoch_steps: 4300  # about one crop from each of VoxCeleb2's 1.09 million utterances
  batch_size: 256
  workers: 8
  lr: 0.1
  loss:
    margin: 0.2
    scale: 32.0
    warmup_fraction: 0.27
  augmentation:
    copies: 2  # with 2, about 60% of the crops get noise, reverberation or both
    noise: 0.7
    reverb: 0.6
    snr_low: 0
    snr_high: 20
    channel_db: 0
    speed_classes: [0.9, 1.1]
