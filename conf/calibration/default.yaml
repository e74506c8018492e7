# Scores are log-likelihood ratios, with thresholds for open-set identification.
_target_: persid.calibration.calibrated_trainer.CalibratedTrainer
stranger_rate: 0.01  # target false positive identification rate of `predict`
claim_rate: 0.01  # target false accept rate of `verify`
