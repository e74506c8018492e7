"""Lightning callbacks, and the logger that forwards training curves to the run."""

import math
import multiprocessing
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import count
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from persid.backends.base import l2_normalize
from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.hashing import derive_seed
from persid.core.interfaces import Encoder
from persid.core.sample import Sample
from persid.metrics.detection import eer
from persid.training.datasets import TrainingDataset
from persid.training.losses import MarginSoftmaxLoss
from persid.training.module import EmbeddingModule, is_logging_step

CurvePoint = tuple[int, dict[str, float]]
"""The number of completed steps and the metrics. Empty metrics mark the end of an epoch."""

DIVERGENCE_MESSAGE = "training diverged: the loss is not finite; lower the learning rate (lr)"

_CURVE_POINT_COUNT = 100
_IMPRINT_EXAMPLES_PER_CLASS, _IMPRINT_BATCH_SIZE = 4, 32


class CurveLogger(Logger):
    """Passes everything that a module or a callback logs to `send_point`, and keeps a history."""

    name = version = ""

    send_point: Callable[[CurvePoint], None]  # `forward_curves` sets this attribute.

    def __init__(self) -> None:
        super().__init__()
        self.points: list[CurvePoint] = []

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Ignore the hyperparameters, which run.json already holds."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Record `metrics` at `step`, which Lightning counts from 0."""
        if values := {name: float(value) for name, value in metrics.items() if name != "epoch"}:
            self.add_point(((step or 0) + 1, values))

    @rank_zero_only
    def add_point(self, point: CurvePoint) -> None:
        """Append `point` to the history and send it."""
        self.points.append(point)
        self.send_point(point)


class TrainingMonitor(pl.Callback):
    """Logs the learning rate, stops on divergence, and checkpoints the curves of `curve_logger`.

    With `auto_log_interval` it sets `log_every_n_steps`, to log about 100 points.
    """

    def __init__(
        self, curve_logger: CurveLogger, hyperparameters: dict[str, Any], auto_log_interval: bool
    ) -> None:
        self.curve_logger, self.hyperparameters = curve_logger, hyperparameters
        self.auto_log_interval = auto_log_interval
        self._is_logging_step = False

    def on_fit_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Replay a checkpoint's curves, and log the hyperparameters to `trainer.loggers`."""
        restored_points, self.curve_logger.points = self.curve_logger.points, []
        for point in restored_points:
            self.curve_logger.add_point(point)
        for logger in trainer.loggers:
            logger.log_hyperparams(self.hyperparameters)

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Set `trainer.log_every_n_steps`, now that the number of steps is known."""
        total_steps = trainer.estimated_stepping_batches
        if self.auto_log_interval and 0 < total_steps < math.inf:
            trainer.log_every_n_steps = max(1, int(total_steps) // _CURVE_POINT_COUNT)  # type: ignore[attr-defined]

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any
    ) -> None:
        """Log the learning rate of `trainer` before the scheduler changes it."""
        self._is_logging_step = is_logging_step(trainer)
        if self._is_logging_step and trainer.optimizers:
            module.log("learning_rate", float(trainer.optimizers[0].param_groups[0]["lr"]))

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, *_: Any
    ) -> None:
        """Check the loss in `outputs`, and log it for a user's `module`, which need not do so."""
        if self._is_logging_step and outputs and "loss" in outputs:
            loss = trainer.strategy.reduce(outputs["loss"] * trainer.accumulate_grad_batches)
            if not loss.isfinite().all():
                raise PersidError(DIVERGENCE_MESSAGE)
            if not isinstance(module, EmbeddingModule):
                module.log("loss", loss)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Advance the progress bar to `trainer.global_step`."""
        self.curve_logger.add_point((trainer.global_step, {}))

    def state_dict(self) -> dict[str, Any]:
        """Return the curves, for the checkpoint."""
        return {"points": self.curve_logger.points}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the curves from `state_dict`."""
        self.curve_logger.points = state_dict["points"]


class EpochSeeder(pl.Callback):
    """Seeds dropout from `seed` and the epoch, so that resuming does not change a fit."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        """Seed torch if `batch_idx` is 0. A resumed fit may skip `on_train_epoch_start`."""
        if batch_idx == 0:
            epoch, rank = trainer.current_epoch, trainer.global_rank
            torch.manual_seed(derive_seed(self.seed, "dropout", epoch, rank))


class ClassWeightImprinter(pl.Callback):
    """Sets each class weight of a margin loss to the class's centered mean embedding in `dataset`.

    Random class weights would give large first gradients, which degrade a pretrained network.
    """

    def __init__(self, dataset: TrainingDataset) -> None:
        self.dataset = dataset

    @torch.no_grad()
    def on_fit_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Set `module.loss.weight` from a few embeddings per class, unless the fit is resumed."""
        if trainer.ckpt_path or not isinstance(module.loss, MarginSoftmaxLoss):
            return
        dataset, labels = self.dataset, self.dataset.class_sizes.nonzero()[:, 0]
        fractions = (torch.arange(_IMPRINT_EXAMPLES_PER_CLASS) + 0.5) / _IMPRINT_EXAMPLES_PER_CLASS
        offsets = (dataset.class_sizes[labels, None] * fractions).long()
        indices = (dataset.class_ends[labels, None] - 1 - offsets).flatten()
        batches = (dataset.load_inputs(batch, None) for batch in indices.split(_IMPRINT_BATCH_SIZE))
        module.eval()
        embeddings = torch.cat([module(batch.to(module.device, module.dtype)) for batch in batches])  # type: ignore[arg-type]
        module.train()
        means = F.normalize(embeddings).unflatten(0, offsets.shape).mean(1)
        module.loss.weight[labels] = F.normalize(means - means.mean(0))


class ValidationEER(pl.Callback):
    """Logs `val_eer` after each epoch: the EER of cosine scores over all pairs of `samples`.

    `create_encoder` wraps the module's current weights as the saved model would.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        create_encoder: Callable[[pl.LightningModule], Encoder],
        cache: Cache,
    ) -> None:
        self.samples, self.create_encoder, self.cache = samples, create_encoder, cache

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Embed the samples with `module` and log their EER."""
        context = RunContext(device=str(module.device), cache=self.cache)
        embeddings = l2_normalize(self.create_encoder(module).encode(self.samples, context))
        first_indices, second_indices = np.triu_indices(len(embeddings), 1)
        scores = (embeddings @ embeddings.T)[first_indices, second_indices]
        people = np.array([sample.person for sample in self.samples])
        is_target = people[first_indices] == people[second_indices]
        validation_eer = trainer.strategy.broadcast(
            float(eer(scores[is_target], scores[~is_target]))
        )
        module.log("val_eer", validation_eer, logger=False)
        # Lightning would pass it to the loggers only after this epoch's checkpoint is written.
        for logger in trainer.loggers:
            metrics = {"val_eer": validation_eer, "epoch": trainer.current_epoch}
            logger.log_metrics(metrics, trainer.global_step - 1)


@contextmanager
def forward_curves(
    curve_logger: CurveLogger, trainer: pl.Trainer, context: RunContext
) -> Iterator[None]:
    """Connect `curve_logger` to the logger of `context`, by a queue if `trainer` spawns."""

    def track_epochs() -> Iterator[int]:
        epoch_count = None if trainer.max_epochs == -1 else trainer.max_epochs
        yield from context.track_progress(count(), "Training", epoch_count)

    with closing(track_epochs()) as progress:  # type: ignore[type-var]
        next(progress)

        def log_point(point: CurvePoint) -> None:
            step, metrics = point
            for name, value in metrics.items():
                context.log_scalar(f"network/{name}", value, step)
            if not metrics:
                next(progress)

        environment = getattr(trainer.strategy, "cluster_environment", None)
        if environment is None or environment.creates_processes_externally:
            curve_logger.send_point = log_point
            yield
            return
        queue = multiprocessing.get_context("spawn").SimpleQueue()

        def drain_queue() -> None:
            for point in iter(queue.get, None):
                log_point(point)

        listener = threading.Thread(target=drain_queue)
        listener.start()
        curve_logger.send_point = queue.put
        try:
            yield
        finally:
            queue.put(None)
            listener.join()
            queue.close()
