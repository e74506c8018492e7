_target_: persid.models.own_network.OwnAlignedFaceNetwork
network:
  _target_: resnet_faces.ResNetFaces
  _partial_: true
size: 112
epochs: 4
epoch_steps: 25
lr: 0.002
