_target_: persid.models.face_cnn.FaceCNN
size: 80  # width and height of a face crop, in pixels
colour: false
align: true  # rotate, scale and shift each face to match the mean training face
mirror: true  # average the embeddings of a face and its horizontal flip

architecture: regions  # regions, or blocks for the CNN of the Brno report
filters: [256]  # output channels of each convolution
kernel: 4
regions: 4  # pooling regions along each axis; this and threshold apply to architecture=regions
threshold: 1.5  # standard deviations above the mean filter at which a filter is active
dense: 256  # this setting and the next three apply to architecture=blocks
dropout: 0.25
dense_dropout: 0.5
momentum: 0.99  # batch normalization momentum, in Keras's convention

epochs: 6  # 0 leaves the filters random
epoch_steps: 50  # random batches per epoch; null makes an epoch one pass over the faces and their copies
batch_size: 16
workers: 0  # DataLoader processes; with 0, the training process loads the batches
lr: 0.005
schedule: one_cycle  # one_cycle, or inverse for lr / (1 + lr_decay × step)
lr_decay: 0.0
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 0.05  # decoupled weight decay, as in AdamW
l2: 0.0  # an alternative to weight_decay: l2 × Σ weight² / examples
label_smoothing: 0.1
patience: null  # epochs without a better validation metric before stopping
min_delta: 0.0

scoring: head  # a ridge classifier on the embedding; or softmax, the network's output layer
ridge: 0.1  # penalty of the ridge classifier
rank: 1024  # directions of within-person scatter that the classifier keeps, over all people

augmentation:
  _target_: persid.augment.images.ImageAugment
  copies: 8
  rotation: 10
  shift_x: 0.06
  shift_y: 0.06
  shear: 0.06
  zoom: 0.1
  flip: 0.5
