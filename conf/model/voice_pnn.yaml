defaults:
  - /front_end: patras_wideband
  - _self_

_target_: persid.models.voice_pnn.VoicePNN
inertia: 2.0  # seconds of speech at which half of the recording mean is subtracted; null: none
whiten: true  # decorrelate the features (ZCA)
codebook: 128  # kernels per person
background_codebook: 128  # kernels of the background model
width: 0.8  # kernel bandwidth, for features of unit variance
relevance: 4.0  # MAP relevance factor; null fits each person's codebook by k-means instead
iterations: 6  # number of k-means iterations
# share: the fraction of frames in which the person outscores the background model
# mean: the mean log-likelihood ratio to the background model
# posterior: the mean log posterior among all people and the background model
decision: posterior
augmentation:
  _target_: persid.augment.audio.AudioAugment
  copies: 0
