# Silero VAD, which separates speech from music, tones and noise. It is installed with persid.
_target_: persid.detection.silero_vad.Silero
