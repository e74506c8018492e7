"""The last and the best checkpoint of a fit, and starting a fit from a checkpoint."""

import pickle
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.filesystem import replace_atomically
from persid.training.module import EmbeddingModule

LAST_CHECKPOINT_NAME = "last.ckpt"
BEST_CHECKPOINT_NAME = "best.ckpt"

_IDENTITY_KEY = "persid_fit"
_STOPPED_KEY = "persid_stopped_early"


@dataclass(frozen=True)
class FitIdentity:
    """Fingerprints that determine whether a checkpoint continues a fit. They reveal no name."""

    classes: str  # The fingerprint of the training people, in class order.
    settings: str  # The fingerprint of every setting except the number of epochs.


class AtomicCheckpointIO(TorchCheckpointIO):
    """Keeps the previous checkpoint if a write is interrupted, and runs no code on reading."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        """Write `checkpoint` to a temporary file, and rename it to `path`."""
        with (
            replace_atomically(Path(path), durable=False) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Return the checkpoint at `path`."""
        return torch.load(path, map_location="cpu", weights_only=True)


class LastCheckpoint(ModelCheckpoint):
    """Writes last.ckpt after each epoch. A fit that had stopped early stays stopped on resuming."""

    def __init__(self, directory: Path, identity: FitIdentity) -> None:
        super().__init__(
            directory,
            Path(LAST_CHECKPOINT_NAME).stem,
            enable_version_counter=False,
            save_on_train_epoch_end=True,
        )
        self.identity = identity

    def on_save_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        """Add to `checkpoint` the identity of the fit, and whether it has stopped early."""
        checkpoint[_IDENTITY_KEY] = asdict(self.identity)
        checkpoint[_STOPPED_KEY] = trainer.should_stop

    def on_load_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        """Restore early stopping, unless `checkpoint` is another run's `ckpt_path`."""
        is_same_fit = Path(trainer.ckpt_path or "").resolve().parent == Path(self.dirpath or "")
        trainer.should_stop = is_same_fit and checkpoint.get(_STOPPED_KEY, False)


class BestCheckpoint(ModelCheckpoint):
    """Writes best.ckpt after each epoch in which the metric `monitor` is at its lowest."""

    def __init__(self, directory: Path, monitor: str) -> None:
        super().__init__(
            directory,
            Path(BEST_CHECKPOINT_NAME).stem,
            monitor,
            enable_version_counter=False,
            save_on_train_epoch_end=True,
        )

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Save the checkpoint if the metric exists. A user's `module` need not log it."""
        if self.monitor in trainer.callback_metrics:
            super().on_train_epoch_end(trainer, module)

    def check_monitor_top_k(self, trainer: pl.Trainer, current: Tensor | None = None) -> bool:
        """Prefer the later epoch if `current` ties: a small validation set often saturates."""
        best_score = self.best_model_score
        is_tie = current is not None and best_score is not None and bool(current == best_score)
        return super().check_monitor_top_k(trainer, current) or is_tie


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the Lightning checkpoint at `path`, without running any code from the file.

    Raises:
        PersidError: If the file is missing, corrupt or not a checkpoint of plain values.
    """
    try:
        with path.open("rb") as file:
            try:
                checkpoint = torch.load(file, map_location="cpu", weights_only=True)
            except OSError, EOFError, RuntimeError, LookupError, ValueError, pickle.PickleError:
                checkpoint = None
    except OSError as error:
        raise PersidError(f"cannot read the checkpoint {path}: {error.strerror}") from error
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("state_dict"), Mapping):
        raise PersidError(f"{path} is corrupt, or is not a Lightning checkpoint of plain values")
    return checkpoint


def restore_fit(
    module: pl.LightningModule, identity: FitIdentity, max_epochs: int | None, context: RunContext
) -> Path | None:
    """Return the checkpoint from which Lightning should resume, if there is one.

    The fit's own last.ckpt comes first. `context.ckpt_path` is resumed if it has the same
    `identity`; otherwise only its weights are loaded into `module`, for fine-tuning.
    """
    if (directory := context.checkpoint_directory) and (directory / LAST_CHECKPOINT_NAME).exists():
        try:
            read_checkpoint(directory / LAST_CHECKPOINT_NAME)
        except PersidError as error:
            context.logger.warn(f"{error}, so this network is trained from the start")
        else:
            return directory / LAST_CHECKPOINT_NAME
    if context.ckpt_path is None:
        return None
    path, checkpoint = _select_initial_checkpoint(context.ckpt_path, identity)
    if checkpoint.get(_IDENTITY_KEY) != asdict(identity):
        _load_weights(module, checkpoint, _has_same_classes(checkpoint, identity), path)
        return None
    completed_epochs = checkpoint["epoch"] + 1
    if max_epochs is not None and 0 <= max_epochs < completed_epochs:
        raise PersidError(
            f"ckpt_path has completed {completed_epochs} epochs, so model.epochs must be at least "
            f"that, got {max_epochs}"
        )
    if max_epochs == completed_epochs:
        context.logger.warn(
            f"ckpt_path has completed all {max_epochs} epochs and is not trained further; "
            "raise model.epochs to train longer"
        )
    return path


def _select_initial_checkpoint(path: Path, identity: FitIdentity) -> tuple[Path, dict[str, Any]]:
    """Return `path`, or the checkpoint of a child fit beside it that has this fit's classes.

    Calibration trains a second network without some people, who then serve as impostors. It must
    not start from the main network, which was trained on them.
    """
    checkpoint = read_checkpoint(path)
    if not _has_same_classes(checkpoint, identity):
        for child_path in sorted(path.parent.glob(f"*/{LAST_CHECKPOINT_NAME}")):
            if _has_same_classes(child_checkpoint := read_checkpoint(child_path), identity):
                return child_path, child_checkpoint
    return path, checkpoint


def _has_same_classes(checkpoint: Mapping[str, Any], identity: FitIdentity) -> bool:
    return bool(checkpoint.get(_IDENTITY_KEY, {}).get("classes") == identity.classes)


def _load_weights(
    module: pl.LightningModule, checkpoint: Mapping[str, Any], same_classes: bool, path: Path
) -> None:
    """Load the network's weights from `checkpoint`, and the class weights if they still apply."""
    saved_weights, current_weights = checkpoint["state_dict"], module.state_dict()
    shapes = {name: getattr(tensor, "shape", None) for name, tensor in saved_weights.items()}
    matching_names = {
        name for name, tensor in current_weights.items() if shapes.get(name) == tensor.shape
    }
    if isinstance(module, EmbeddingModule):
        required_names = {
            name
            for name in current_weights.keys() | saved_weights.keys()
            if name.startswith("network.")
        }
        matching_names = matching_names if same_classes else matching_names & required_names
    else:  # A user's LightningModule: only an output layer may differ, and only in its shape.
        required_names = (
            current_weights.keys() - saved_weights.keys()
            if not same_classes
            else set(current_weights)
        )
    if mismatches := sorted(required_names - matching_names):
        raise PersidError(
            f"ckpt_path {path} contains another network: {len(mismatches)} tensors are missing or "
            f"differ in shape, such as {mismatches[0]}; use the model settings of its run"
        )
    module.load_state_dict({name: saved_weights[name] for name in matching_names}, strict=False)
