"""One call of Lightning's `Trainer.fit`, with checkpoints, curves and clear errors."""

import signal
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import Tensor, nn
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.training.callbacks import (
    DIVERGENCE_MESSAGE,
    CurveLogger,
    EpochSeeder,
    TrainingMonitor,
    forward_curves,
)
from persid.training.checkpoints import (
    BEST_CHECKPOINT_NAME,
    BestCheckpoint,
    FitIdentity,
    LastCheckpoint,
    read_checkpoint,
    restore_fit,
)
from persid.training.datamodule import EmbeddingDataModule
from persid.training.options import select_accelerator
from persid.training.trainer_factory import create_trainer


def select_training_device(context: RunContext) -> torch.device:
    """Return the device on which the networks of `context` train."""
    device = torch.device(context.device)
    accelerator = select_accelerator(context.lightning_options, device.type)
    return device if accelerator == device.type else torch.device(accelerator)


def fit_module(
    module: pl.LightningModule,
    datamodule: EmbeddingDataModule,
    trainer_arguments: Mapping[str, Any],
    context: RunContext,
    *,
    hyperparameters: Mapping[str, Any],
    identity: FitIdentity,
    monitor: str | None,
) -> None:
    """Train `module` in place, and leave it on the CPU in float32.

    Args:
        module: The module to train.
        datamodule: Its training and validation data.
        trainer_arguments: The result of `instantiate_trainer_options`.
        context: Provides the seed, the logger and the checkpoint directory.
        hyperparameters: Plain values for the user's loggers.
        identity: Decides whether `context.ckpt_path` is resumed or fine-tuned.
        monitor: The validation metric whose lowest value selects the final weights, if any.
    """
    device, curve_logger = select_training_device(context), CurveLogger()
    arguments = {**trainer_arguments, "logger": [*trainer_arguments["logger"], curve_logger]}
    arguments["callbacks"] = [
        EpochSeeder(context.seed),
        TrainingMonitor(
            curve_logger,
            {**hyperparameters, "fit": context.log_prefix.rstrip("/"), "seed": context.seed},
            auto_log_interval="log_every_n_steps" not in arguments,
        ),
        *arguments["callbacks"],
    ]
    if batch_limit := arguments.pop("overfit_batches", 0):  # Lightning would rebuild the loaders
        arguments |= {"limit_train_batches": batch_limit, "limit_val_batches": batch_limit}
        datamodule.repeat_first_epoch = True
    if not datamodule.validation_dataset:
        arguments["limit_val_batches"] = 0
    if device.type == "mps":
        force_contiguous_format(module)

    with ExitStack() as stack:
        best_path, directory = None, context.checkpoint_directory
        if arguments.get("enable_checkpointing", True):
            if monitor:
                best_directory = directory or Path(
                    stack.enter_context(tempfile.TemporaryDirectory())
                )
                best_path = best_directory / BEST_CHECKPOINT_NAME
                # It comes first, so that last.ckpt records this epoch's best score.
                arguments["callbacks"].append(BestCheckpoint(best_directory, monitor))
            if directory:
                arguments["callbacks"].append(LastCheckpoint(directory, identity))
        trainer = create_trainer(arguments, device)
        datamodule.validate_world_size(trainer.world_size)
        resume_path = restore_fit(module, identity, trainer.max_epochs, context)
        stack.enter_context(forward_curves(curve_logger, trainer, context))
        try:
            trainer.fit(module, datamodule=datamodule, ckpt_path=resume_path)
        except SystemExit:
            # Lightning handles a signal by exiting, after SIGTERM with status 0.
            if trainer.received_sigterm:
                raise SystemExit(128 + signal.SIGTERM) from None
            raise KeyboardInterrupt from None
        except MisconfigurationException as error:
            raise PersidError(f"trainer: {' '.join(str(error).split())}") from error
        except (ProcessRaisedException, ProcessExitedException) as error:
            cause = str(error).strip().splitlines()[-1]
            raise PersidError(f"a training process failed: {cause}") from error
        if best_path and best_path.exists():
            module.load_state_dict(read_checkpoint(best_path)["state_dict"])
    module.cpu().float()
    if not all(tensor.isfinite().all() for tensor in module.state_dict().values()):
        raise PersidError(DIVERGENCE_MESSAGE)


def force_contiguous_format(network: nn.Module) -> None:
    """Make the inputs and output gradients of every batch norm in `network` contiguous.

    On MPS, batch normalization has wrong gradients for channels-last tensors.
    """
    network.to(memory_format=torch.contiguous_format)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.register_forward_pre_hook(_make_input_contiguous)
            layer.register_forward_hook(_make_gradient_contiguous)


def _make_input_contiguous(layer: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0].contiguous(),)


def _make_gradient_contiguous(layer: nn.Module, inputs: Any, output: Tensor) -> None:
    if output.requires_grad:
        output.register_hook(Tensor.contiguous)
