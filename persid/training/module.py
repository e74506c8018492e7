"""The LightningModule that trains an embedding network, and the base of every built-in one."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pytorch_lightning as pl
import torch
from hydra.utils import get_object
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from persid.core.errors import PersidError
from persid.core.registry import SERIALIZABLE_TYPES
from persid.training.datasets import Batch

ComponentConfig = Mapping[str, Any]
"""An import path under `_target_`, and keyword arguments. Checkpoints hold it without pickle."""


class EmbeddingModule(pl.LightningModule):
    """Trains a network to classify its training people. `forward` returns the embeddings.

    A subclass takes the network's plain arguments and calls `save_hyperparameters`, so that
    `load_from_checkpoint` needs only a path.

    Args:
        network_factory: The network's class with its arguments.
        input_shape: Shape of one input, without the batch dimension.
        class_count: Number of training classes.
        loss: A module that takes `embedding_size` and `class_count`, and maps embeddings and
            labels to the loss and the logits, if it has any.
        optimizer: A torch optimizer. Its `weight_decay` skips biases and normalization layers.
        scheduler: A learning rate scheduler, which is stepped after every optimizer step. It is
            given `total_steps` if it has that parameter.
    """

    def __init__(
        self,
        network_factory: partial[Any],
        *,
        input_shape: Sequence[int],
        class_count: int,
        loss: ComponentConfig,
        optimizer: ComponentConfig,
        scheduler: ComponentConfig,
    ) -> None:
        super().__init__()
        self.network, embedding_size = build_network(network_factory, input_shape)
        _validate_target("loss", loss, nn.Module)
        _validate_target("optimizer", optimizer, Optimizer)
        _validate_target("scheduler", scheduler, LRScheduler)
        self.loss = create_factory(loss)(embedding_size=embedding_size, class_count=class_count)
        self.optimizer_config, self.scheduler_config = optimizer, scheduler
        self._unlogged_metrics: list[dict[str, Tensor]] = []

    def __setattr__(self, name: str, value: Any) -> None:
        """Bypass `nn.Module`'s type checks for the hook name, which is set 46 times in a step."""
        if name == "_current_fx_name":
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the embeddings of `inputs`, shaped (batch, dimensions)."""
        return self.network(inputs).flatten(1)

    def training_step(self, batch: Batch) -> Tensor:
        """Return the loss of `batch`, and log the mean metrics since the previous logging step."""
        if hasattr(self.loss, "set_progress"):
            self.loss.set_progress(self.global_step / max(1, self._total_steps))
        loss, metrics = self._evaluate_batch(batch)
        self._unlogged_metrics.append(metrics)
        # Calling `log` at every step would slow a small network down by a tenth.
        if is_logging_step(self.trainer) or self.trainer.is_last_batch:
            steps, self._unlogged_metrics = self._unlogged_metrics, []
            for name in metrics:
                mean = torch.stack([step[name] for step in steps]).float().mean()
                self.log(name, mean, prog_bar=True, sync_dist=True)
        return loss

    def validation_step(self, batch: Batch) -> None:
        """Log `val_loss` and, for a loss with logits, `val_accuracy` of `batch`."""
        for name, value in self._evaluate_batch(batch)[1].items():
            self.log(f"val_{name}", value, batch_size=len(batch[1]), sync_dist=True)

    def on_validation_start(self) -> None:
        """Use the final margin, so that `val_loss` is comparable between epochs."""
        if hasattr(self.loss, "set_progress"):
            self.loss.set_progress(1.0)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Create the optimizer and the scheduler from their configs."""
        self._total_steps = self.trainer.estimated_stepping_batches
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        parameter_groups = [
            {"params": [parameter for parameter in parameters if parameter.ndim > 1]},
            {
                "params": [parameter for parameter in parameters if parameter.ndim <= 1],
                "weight_decay": 0.0,
            },
        ]
        # Lightning does not clip gradients for a fused optimizer.
        is_fused = not self.trainer.gradient_clip_val
        optimizer = create_factory(self.optimizer_config, fused=is_fused)(parameter_groups)
        scheduler = create_factory(self.scheduler_config, total_steps=self._total_steps)(optimizer)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        """Move `batch` to `device`, without Lightning's slower traversal of any collection."""
        inputs, labels = batch
        return inputs.to(device), labels.to(device)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Optimizer) -> None:
        """Clear the gradients without the profiler and compiler wrappers of `zero_grad`."""
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def _evaluate_batch(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        inputs, labels = batch
        loss, logits = self.loss(self(inputs), labels)
        metrics = {"loss": loss.detach()}
        if logits is not None:
            metrics["accuracy"] = (logits.argmax(1) == labels).float().mean()
        return loss, metrics


class RegisteredNetworkModule(EmbeddingModule):
    """Trains any class that is decorated with `@network`: a standard backbone or a custom one.

    Args:
        network_name: The name that was given to `@network`. Its module must have been imported.
        network_arguments: Keyword arguments of the class.
        **training_arguments: The keyword arguments of `EmbeddingModule`.
    """

    def __init__(
        self, network_name: str, network_arguments: Mapping[str, Any], **training_arguments: Any
    ) -> None:
        if network_name not in SERIALIZABLE_TYPES:
            raise PersidError(f"import the module that defines @network({network_name!r}) first")
        network_class = vars(SERIALIZABLE_TYPES[network_name])["architecture"]
        super().__init__(partial(network_class, **network_arguments), **training_arguments)
        self.save_hyperparameters(logger=False)


def build_network(
    network_factory: partial[Any], input_shape: Sequence[int]
) -> tuple[nn.Module, int]:
    """Return a new network in training mode, and its embedding size for `input_shape`."""
    class_name = network_factory.func.__name__
    try:
        network = network_factory()
    except PersidError:
        raise
    except Exception as error:
        raise PersidError(f"cannot create {class_name}: {' '.join(str(error).split())}") from error
    try:
        with torch.no_grad():  # This also initializes lazy layers.
            embedding_size = network.eval()(torch.zeros(2, *input_shape)).shape[1:].numel()
    except (RuntimeError, TypeError, ValueError, AttributeError) as error:
        shape = ", ".join(map(str, input_shape))
        raise PersidError(
            f"{class_name} cannot embed a batch of shape (batch, {shape}): {error}"
        ) from error
    return network.train(), embedding_size


def create_factory(config: ComponentConfig, **optional_arguments: Any) -> partial[Any]:
    """Bind the target of `config` to its arguments and to the `optional_arguments` it accepts."""
    arguments = dict(config)
    target = get_object(arguments.pop("_target_"))
    accepted_names = inspect.signature(target).parameters.keys() & optional_arguments.keys()
    return partial(
        target, **{name: optional_arguments[name] for name in accepted_names} | arguments
    )


def _validate_target(group: str, config: ComponentConfig, base_class: type) -> None:
    """Require a subclass of `base_class`, or a function that is annotated to return one.

    The import path may come from a checkpoint, which must not be able to call arbitrary code.
    """
    target = get_object(config["_target_"])
    result_class = target.__annotations__.get("return") if inspect.isfunction(target) else target
    if not (inspect.isclass(result_class) and issubclass(result_class, base_class)):
        raise PersidError(
            f"{group}._target_ must be a subclass of {base_class.__name__}, or a function "
            f"annotated to return one, got {config['_target_']}"
        )


def is_logging_step(trainer: pl.Trainer) -> bool:
    """Return whether `trainer` passes the metrics of the current batch to the loggers."""
    interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
    return bool(interval) and (trainer.global_step + 1) % interval == 0
