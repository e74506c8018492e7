"""Score calibration, multimodal fusion and decision thresholds for any recognizer."""
