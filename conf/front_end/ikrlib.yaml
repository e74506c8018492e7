# The Brno report's features: trimming, an energy gate and ikrlib's MFCC.
_target_: persid.features.frontend.FrontEnd
rate: 16000
trim: 2.0
level: int16
speech: energy
energy_level: 15  # percent of the mean
energy_frames: 75  # the gate keeps or drops blocks of 0.75 s
window: 400
hop: 160  # window minus noverlap (240)
fft: 512  # nfft
taper: hamming
spectrum: magnitude
bands: 23  # nbanks
low: 32
knee: 700
snap: true
cepstra: 13  # nceps
deltas: 0
normalise: none
