defaults:
  - /front_end: robust
  - _self_

_target_: persid.models.voice_gmm.VoiceGmm
inertia: 1.0  # seconds of speech at which half of the recording mean is subtracted; null: none
adaptation: map  # MAP adaptation of a UBM; none fits each person's mixture by EM
components: 128
covariance: diagonal  # diagonal or full
iterations: 12  # number of EM iterations
relevance: 8.0  # MAP relevance factor
sharpness: 0.7  # logit scale of the component posteriors; below 1 flattens them
augmentation:
  _target_: persid.augment.audio.AudioAugment
  copies: 0
