"""Speaker-attributed speech recognition with Whisper."""
