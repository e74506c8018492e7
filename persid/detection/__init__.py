"""Face detection, face tracking and voice activity detection."""
