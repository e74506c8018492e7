# The pretrained SFace, fine-tuned. epochs=0 leaves it unchanged.
defaults:
  - /loss: aam_softmax
  - _self_

_target_: persid.models.backbone_trainers.FaceSFaceFineTuning
frozen_layers: []  # submodules whose parameters are not trained, such as layers.0
pretrained_fraction: 0.0  # weight of the pretrained network in an average with the fine-tuned one

epochs: 4
epoch_steps: 25  # random batches per epoch; null makes an epoch one pass over the examples and their copies
batch_size: 32
workers: 0  # DataLoader processes; with 0, the training process loads the batches
lr: 1.0e-4  # learning rate of AdamW
schedule: one_cycle
weight_decay: 0.0
label_smoothing: 0.0
patience: null  # epochs without a better validation metric before stopping

ridge: 0.3  # penalty of the ridge classifier that scores enrolled people
rank: 1024  # directions of within-person scatter that the classifier keeps, over all people

augmentation:
  _target_: persid.augment.images.ImageAugment
  copies: 8
  rotation: 5
  shift_x: 0.03
  shift_y: 0.03
  zoom: 0.05
  flip: 0.5
  brightness: 0.3
  lighting: 0.4
