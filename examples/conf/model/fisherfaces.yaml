_target_: persid.models.own_estimator.OwnFaceEstimator
estimator:
  _target_: fisherfaces.fisherfaces
  variance: 0.95
size: 32
augmentation:
  _target_: persid.augment.images.ImageAugment
  copies: 12
  rotation: 10
  shift_x: 0.05
  shift_y: 0.05
  zoom: 0.1
  lighting: 0.6
