# The pretrained CAM++, fine-tuned. epochs=0 leaves it unchanged.
defaults:
  - /loss: aam_softmax
  - _self_

_target_: persid.models.backbone_trainers.VoiceCamPlusPlusFineTuning
frozen_layers: [backbone.head]  # submodules whose parameters are not trained
pretrained_fraction: 0.5  # weight of the pretrained network in an average with the fine-tuned one
crop: 1.0  # seconds in a training example
piece: 20.0  # longest chunk that is embedded at once after training, in seconds
floor_db: 35.0  # filter bank floor below the mean energy; null is Kaldi's fixed floor

epochs: 3
epoch_steps: 70  # random batches per epoch; null makes an epoch one pass over the examples and their copies
batch_size: 32
workers: 0  # DataLoader processes; with 0, the training process loads the batches
lr: 0.001  # learning rate of AdamW
schedule: one_cycle
weight_decay: 0.0
label_smoothing: 0.0
patience: null  # epochs without a better validation metric before stopping

ridge: 0.3  # penalty of the ridge classifier that scores enrolled people
rank: 1024  # directions of within-person scatter that the classifier keeps, over all people

augmentation:
  _target_: persid.augment.audio.AudioAugment
  copies: 0  # above 0 applies the next three settings; the pretrained network is already robust
  noise: 0.7
  reverb: 0.4
  channel_db: 4
  spec_augment: false
  speed_classes: [0.9, 1.1]  # each speaker is a new class at each of these speeds
  noise_directory: null  # null uses synthetic colored noise
  rir_directory: null  # null uses synthetic rooms
