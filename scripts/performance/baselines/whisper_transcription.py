"""Speech recognition with faster-whisper's defaults.

Usage: whisper_transcription.py MODEL_DIRECTORY RECORDING.wav
"""

import sys

import soundfile
from faster_whisper import WhisperModel

model_directory, recording = sys.argv[1:]
model = WhisperModel(model_directory, device="cpu", compute_type="int8")
segments, _ = model.transcribe(soundfile.read(recording, dtype="float32")[0])
for segment in segments:
    print(segment.text)
