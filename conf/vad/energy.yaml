# Treats any signal above the noise floor as speech, as the published systems do.
_target_: persid.detection.energy_vad.Energy
