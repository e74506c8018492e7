defaults:
  - /front_end: robust
  - _self_

_target_: persid.models.voice_mlp.VoiceMLP
front_end:
  normalise: mean
stacking:
  _target_: persid.models.frame_windows.Stacking
  frames: 1  # frames per window
  spacing: 1  # hops between the frames of a window
  stride: 1  # hops between windows

layers: 2
frame_layers: 0  # layers that are applied to each frame, before the mean over the window
width: 192
last_width: 2048  # the embedding size; null uses width
threshold: 0.8  # initial activation threshold of a unit, in standard deviations
momentum: 0.9  # batch normalization momentum, in Keras's convention

epochs: 6
epoch_steps: 80  # random batches per epoch; null makes an epoch one pass over the windows
batch_size: 512
workers: 0  # DataLoader processes; with 0, the training process loads the batches
lr: 0.004
schedule: one_cycle  # one_cycle, or inverse for lr / (1 + lr_decay × step)
lr_decay: 0.0
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 0.05  # decoupled weight decay, as in AdamW
l2: 0.0  # an alternative to weight_decay: l2 × Σ weight² / windows
label_smoothing: 0.1
input_noise: 0.2  # standard deviation of Gaussian noise on the standardized features
patience: null  # epochs without a better validation metric before stopping
min_delta: 0.0

scoring: head  # a ridge classifier on the mean embedding; or softmax, the network's output layer
ridge: 0.1  # penalty of the ridge classifier
rank: 1024  # directions of within-person scatter that the classifier keeps, over all people
piece: 10.0  # seconds of speech in one enrollment embedding
enroll_stride: 1  # hops between windows at enrollment

augmentation:
  _target_: persid.augment.audio.AudioAugment
  copies: 2
  noise: 0.7
  reverb: 0.3
  channel_db: 4
  speed: 0.02
