# Tests on the last part of each person's audio, and validates on the part before it.
# Without audio, or with a face model, it uses their last photos.
_target_: persid.data.protocols.ByTime
validation: 0.025  # Fractions of their speech; under vad=energy, of their audio.
test: 0.025
min_seconds: 1.0  # The minimum duration of each held-out part.
