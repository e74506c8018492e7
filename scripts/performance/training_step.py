"""CPU time of a training step under persid's Lightning fit, beside a bare torch loop.

    python scripts/performance/training_step.py [model=face_cnn experiment=stanford_mlp ...]

Both use the same network, batches, optimizer and precision, on synthetic data. persid's time
includes its curves and a checkpoint after each epoch. The two alternate by epoch, so that other
load on the machine affects both equally.
"""

import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from persid.core.context import Logger, RunContext
from persid.data.demo import Demo
from persid.data.splits import group_labeled_samples
from persid.launch.api import build_trainer
from persid.training.datamodule import EmbeddingDataModule
from persid.training.module import create_factory
from persid.training.trainer_factory import select_precision

EPOCH_COUNT = 6
# Each model's own epoch length, or a shorter one, which overstates persid's cost for each epoch.
EPOCH_STEPS = {
    "model=face_cnn": 50,
    "model=voice_mlp": 80,
    "experiment=brno_cnn": 20,
    "experiment=stanford_mlp": 400,
}


class AlternatingLogger(Logger):
    """Runs and times an epoch of the bare loop whenever an epoch of the Lightning fit ends."""

    def __init__(self, trainer, dataset):
        self.module = trainer.build_module(dataset)[1]
        create_optimizer = create_factory(self.module.optimizer_config, fused=True)
        self.optimizer = create_optimizer(self.module.parameters())
        total_steps = EPOCH_COUNT * trainer.epoch_steps
        create_scheduler = create_factory(self.module.scheduler_config, total_steps=total_steps)
        self.scheduler = create_scheduler(self.optimizer)
        self.loader = EmbeddingDataModule(
            dataset, batch_size=trainer.batch_size, epoch_steps=trainer.epoch_steps
        ).train_dataloader()
        self.lightning_seconds, self.bare_seconds = [], []

    def track_progress(self, items, description, total):
        """Time both loops around each of `items` of the fit's progress bar."""
        for item in items:
            start = time.process_time()
            yield item
            if description == "Training":
                self.lightning_seconds.append(time.process_time() - start)
                self.bare_seconds.append(self.time_bare_epoch())

    def time_bare_epoch(self):
        """Return the CPU seconds of one epoch without Lightning."""
        use_bf16, start = select_precision("cpu") == "bf16-mixed", time.process_time()
        for inputs, labels in self.loader:
            with torch.autocast("cpu", enabled=use_bf16):
                loss, _ = self.module.loss(self.module(inputs), labels)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.scheduler.step()
        return time.process_time() - start


def main():
    """Print the milliseconds of a step for each model in the arguments."""
    samples = Demo().load().samples
    print(f"{'':26}{'persid, ms':>12}{'bare, ms':>10}{'ratio':>8}")
    for override in sys.argv[1:] or EPOCH_STEPS:
        step_count = EPOCH_STEPS.get(override, 100)
        trainer = build_trainer(override, "calibration=none")
        trainer = replace(trainer, epochs=EPOCH_COUNT, epoch_steps=step_count, patience=None)
        samples_by_person = group_labeled_samples(samples, trainer.modality)
        logger = AlternatingLogger(trainer, trainer.create_dataset(samples_by_person, RunContext()))
        with tempfile.TemporaryDirectory() as directory:
            context = RunContext(logger=logger, checkpoint_directory=Path(directory))
            trainer.fit_encoder(samples, context)
        lightning_ms, bare_ms = (
            1000 * statistics.mean(seconds[1:]) / step_count  # The first epoch is a warm-up.
            for seconds in (logger.lightning_seconds, logger.bare_seconds)
        )
        ratio = lightning_ms / bare_ms
        print(f"{override:26}{lightning_ms:12.2f}{bare_ms:10.2f}{ratio:8.2f}", flush=True)


if __name__ == "__main__":
    main()
