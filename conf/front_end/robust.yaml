# The features of voice_gmm and voice_mlp: 32 cepstra, 8 deltas, log F0 and voicing.
_target_: persid.features.frontend.FrontEnd
rate: 16000
trim: 0.0
level: rms
window: 800
hop: 320
fft: 1024
taper: hann
spectrum: power
bands: 44
low: 50
high: 7400  # codecs and resamplers attenuate higher frequencies
knee: 2500
snap: false
smooth: 1
floor_db: 45
empty_db: 55
cepstra: 32
deltas: 8
double_deltas: 0
pitch: true
voicing: true
speech: snr
energy_level: 15
snr_db: 4
normalise: none
