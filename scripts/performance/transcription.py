"""Measures the speed and the peak memory of `persid transcribe`.

    python scripts/performance/transcription.py CORPORA speed --released CHECKOUT
    python scripts/performance/transcription.py CORPORA memory

speed   Beside faster-whisper with its defaults, followed by `diarize` of the persid 0.2.0 in
        CHECKOUT, on `--minutes` of the calls corpus in mono.
memory  On ten times `--minutes` of the same calls, beside `--minutes`.
"""

import argparse
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import soundfile
from timing import PERSID_COMMAND, run_timed_command, select_median_run

from persid.core.context import Logger
from persid.core.sample import SAMPLE_RATE
from persid.inference.transcription.model_files import resolve_model_directory
from persid.media.audio import stream_audio

BASELINE_SCRIPT = Path(__file__).resolve().parent / "baselines" / "whisper_transcription.py"


def write_calls(corpora, minutes, path):
    """Write `minutes` of concatenated calls to `path`, repeating the corpus if necessary."""
    remaining_samples = round(minutes * 60 * SAMPLE_RATE)
    calls = cycle(sorted((corpora / "calls").glob("*.opus")))
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        while remaining_samples:
            for block in stream_audio(next(calls)):
                file.write(block[:remaining_samples])
                remaining_samples = max(0, remaining_samples - len(block))


def measure_command(name, repeat_count, *command, cwd=None):
    """Print and return the median of `repeat_count` runs of `command`."""
    run = select_median_run([run_timed_command(*command, cwd=cwd) for _ in range(repeat_count)])
    print(f"{name}: {run.seconds:.1f} s, {run.cpu_seconds:.1f} CPU s, {run.peak_megabytes:.0f} MB")
    return run


def main():
    """Run the measurement that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path)
    parser.add_argument("measurement", choices=["speed", "memory"])
    parser.add_argument("--released", type=Path, help="a checkout of persid 0.2.0, for `speed`")
    parser.add_argument("--minutes", type=float, default=12)
    parser.add_argument("--repeats", type=int, default=3, help="the number of runs of `speed`")
    parser.add_argument("--asr", default="openai/whisper-base", help="the Whisper model")
    args = parser.parse_args()
    if args.measurement == "speed" and not args.released:
        parser.error("speed requires --released")
    # The conversion runs here if it is needed, and raises the floor of the reported memory.
    model_directory = resolve_model_directory(args.asr, Logger())
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "calls.wav")
        command = *PERSID_COMMAND, "transcribe", path, "--asr", model_directory
        write_calls(args.corpora, args.minutes, path)
        if args.measurement == "memory":
            short_run = measure_command(f"{args.minutes:g} minutes", 1, *command)
            write_calls(args.corpora, 10 * args.minutes, path)
            long_run = measure_command(f"{10 * args.minutes:g} minutes", 1, *command)
            print(f"memory ratio: {long_run.peak_megabytes / short_run.peak_megabytes:.2f}")
            return
        run = measure_command("transcribe", args.repeats, *command)
        recognition = measure_command(
            "faster-whisper", args.repeats, sys.executable, BASELINE_SCRIPT, model_directory, path
        )
        diarization = measure_command(
            "diarize 0.2.0", args.repeats, *PERSID_COMMAND, "diarize", path, cwd=args.released
        )
    speedup = (recognition.seconds + diarization.seconds) / run.seconds
    cpu_speedup = (recognition.cpu_seconds + diarization.cpu_seconds) / run.cpu_seconds
    print(f"speedup: {speedup:.2f} in wall time, {cpu_speedup:.2f} in CPU time")


if __name__ == "__main__":
    main()
