"""Training throughput of ECAPA-TDNN with augmentation, beside SpeechBrain's modules.

    python scripts/performance/ecapa_training.py [--baseline-python PYTHON] [--steps 12]

Both train 512 channels on 2 s crops of the same synthetic files, with speed perturbation, noise and
reverberation. PYTHON is an interpreter that has SpeechBrain. The metric is samples for each CPU
second, over all steps but the first two.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from persid.core.context import Logger, RunContext
from persid.core.sample import SAMPLE_RATE, Sample
from persid.data.demo import Demo
from persid.launch.api import build_trainer
from persid.media.audio import index_audio_file

BASELINE_SCRIPT = Path(__file__).parent / "baselines/speechbrain_ecapa.py"
WARMUP_STEP_COUNT = 2


class StepTimer(Logger):
    """Records the process's CPU time whenever the loss is logged."""

    def __init__(self):
        self.timestamps = [time.process_time()]

    def log_scalar(self, name, value, step):
        """Record the end of a step if `name` is the loss."""
        if name.endswith("/loss"):
            self.timestamps.append(time.process_time())


def write_recordings(directory):
    """Write speech, noise and impulse responses under `directory`."""
    generator = np.random.default_rng(0)
    waveforms = {
        f"speech/{sample.person}/{index}": sample.voice.array
        for index, sample in enumerate(Demo(8, 2, 2, 6, faces=False).generate_samples())
    }
    for index in range(8):
        waveforms[f"noise/{index}"] = generator.normal(0, 0.1, 5 * SAMPLE_RATE)
        waveforms[f"rir/{index}"] = generator.normal(0, 0.2, 8000) * np.logspace(0, -3, 8000)
    for name, waveform in waveforms.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(directory / f"{name}.wav", waveform, SAMPLE_RATE)


def time_persid_steps(directory, step_count, batch_size):
    """Return the CPU seconds of `step_count` steps of `model=voice_ecapa`."""
    trainer = build_trainer(
        *("model=voice_ecapa", "calibration=none", "model.epochs=1"),
        *(f"model.epoch_steps={step_count}", f"model.batch_size={batch_size}"),
        f"model.augmentation.noise_directory={directory / 'noise'}",
        f"model.augmentation.rir_directory={directory / 'rir'}",
    )
    context = RunContext(logger=StepTimer(), lightning_options={"log_every_n_steps": 1})
    samples = [
        Sample(path.stem, path.parent.name, voice=index_audio_file(path, context.cache))
        for path in sorted(directory.glob("speech/*/*.wav"))
    ]
    trainer.fit_encoder(samples, context)
    return np.diff(context.logger.timestamps)


def main():
    """Print the throughput of both, and its ratio."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--baseline-python", default=sys.executable)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--batch-size", type=int, default=32)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        write_recordings(Path(directory))
        persid_seconds = time_persid_steps(Path(directory), args.steps, args.batch_size)
        command = [args.baseline_python, BASELINE_SCRIPT, directory, args.steps, args.batch_size]
        baseline_seconds = json.loads(subprocess.check_output(list(map(str, command))))
    persid_rate, baseline_rate = (
        args.batch_size / np.mean(seconds[WARMUP_STEP_COUNT:])
        for seconds in (persid_seconds, baseline_seconds)
    )
    print(f"persid {persid_rate:.2f}, SpeechBrain {baseline_rate:.2f} samples per CPU second")
    print(f"ratio {persid_rate / baseline_rate:.2f}")


if __name__ == "__main__":
    main()
