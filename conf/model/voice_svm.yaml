defaults:
  - /front_end: compact
  - _self_

_target_: persid.models.voice_svm.VoiceSvm
inertia: 1.5  # seconds of speech at which half of the recording mean is subtracted; null: none
mixtures: 4  # UBMs, each fitted on its own random subset of frames
components: 64  # components per UBM
iterations: 10  # number of EM iterations
sharpness: 0.5  # logit scale of the component posteriors; below 1 flattens them
whiten: true  # whiten the mean offsets by each component's full covariance
relevance: 3.0  # MAP relevance factor of the means
variance_relevance: 8.0  # MAP relevance factor of the variances
ridge: 0.5  # penalty of the classifier
rival_stretch: 1.12  # speed factor of the pseudo-impostor negatives; null disables them
augmentation:
  _target_: persid.augment.audio.AudioAugment
  copies: 3
  noise: 1.0
  snr_low: 8
  snr_high: 25
  reverb: 0.0
  channel_db: 0.0
  quantise: 0.333  # applies to the second copy
  telephone: 0.333  # applies to the third copy
  speed: 0.0
copy_weight: 0.03  # weight of an augmented copy; the original has weight 1
