"""Speaker diarization with senko on the CPU.

Usage: senko_diarization.py RECORDING.wav OUT.rttm
"""

import sys

import senko

recording, output = sys.argv[1:]
diarization = senko.Diarizer(device="cpu", warmup=False).diarize(recording)
senko.save_rttm(diarization["merged_segments"], recording, output)
