_target_: persid.models.own_network.OwnFaceNetwork
network:
  _target_: small_cnn.SmallCNN
  _partial_: true
  width: 16
size: 40
epochs: 4
augmentation:
  _target_: persid.augment.images.ImageAugment
  copies: 8
  rotation: 10
  zoom: 0.1
  lighting: 0.4
