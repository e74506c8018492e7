# The x-vector TDNN (Snyder et al., 2018), trained from scratch.
defaults:
  - /loss: aam_softmax
  - _self_

_target_: persid.models.backbone_trainers.VoiceXVector
width: 512  # channels of the frame-level layers
embedding_size: 512
crop: 2.0  # seconds in a training example
piece: 20.0  # longest chunk that is embedded at once after training, in seconds
floor_db: 35.0  # filter bank floor below the mean energy; null is Kaldi's fixed floor

epochs: 10
epoch_steps: 100  # random batches per epoch; null makes an epoch one pass over the examples and their copies
batch_size: 32
workers: 0  # DataLoader processes; with 0, the training process loads the batches
lr: 0.002  # learning rate of AdamW
schedule: one_cycle
weight_decay: 0.05
label_smoothing: 0.0
patience: null  # epochs without a better validation metric before stopping

ridge: 0.3  # penalty of the ridge classifier that scores enrolled people
rank: 1024  # directions of within-person scatter that the classifier keeps, over all people

augmentation:
  _target_: persid.augment.audio.AudioAugment
  copies: 2  # with 2, two thirds of the crops are augmented
  noise: 0.7
  reverb: 0.4
  channel_db: 4
  spec_augment: false
  speed_classes: [0.9, 1.1]  # each speaker is a new class at each of these speeds
  noise_directory: null  # null uses synthetic colored noise
  rir_directory: null  # null uses synthetic rooms
