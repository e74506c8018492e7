_target_: persid.models.face_svm.FaceSvm
descriptor: fisher  # fisher, hog or pixels
size: 80  # width and height of a face crop, in pixels
align: true  # align each face to the mean training face by a similarity transform
mirror: true  # average the descriptors of a face and of its horizontal flip
gradients:  # used by descriptor=fisher and descriptor=hog
  _target_: persid.features.gradients.Gradients
  cells: [3]  # cell sizes in pixels
  stride: 2  # pixels between patches
  colours: [0.8, 0.2, 0.0]  # RGB weights; skin is brightest and least specular in red
  denoise: 30  # blur σ in pixels per unit of estimated noise σ
  shading: 4  # σ in pixels of the illumination estimate that is subtracted
hog_cell: 4  # cell size in pixels, for hog
dimensions: 80  # size of a patch descriptor after PCA, for fisher
components: 128  # size of the GMM codebook, for fisher

kernel: linear  # linear, rbf, poly or sigmoid
loss: auto  # squared, hinge or squared_hinge; auto is squared if linear, else hinge
ridge: 0.05  # the penalty under the squared loss
C: 10.0  # this setting and the next four apply to the hinge losses
gamma: 0.5
degree: 3
tol: 0.01
max_iter: 1500
search:  # a grid over any of these, selected by cross-validation
  kernel: []
  C: []
  gamma: []
  ridge: []

augmentation:
  _target_: persid.augment.images.ImageAugment
  copies: 4
  rotation: 15
  shift_x: 0.05
  shift_y: 0.05
  zoom: 0.1
  lighting: 0.5
  damage: 0.4
  noise: 0.18
  blur: 0.03
copy_weight: 0.01  # weight of an augmented copy; the original has weight 1
