"""Speaker diarization, offline and streaming, with any model that has a voice input."""
