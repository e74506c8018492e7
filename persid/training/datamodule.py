"""The LightningDataModule of every network.

Batches depend only on the seed and the epoch, so a resumed fit gets the same ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, Sampler

from persid.augment.rng import create_generator
from persid.core.errors import PersidError
from persid.core.hashing import derive_seed
from persid.training.datasets import Batch, BatchRequest, TrainingDataset
from persid.training.samplers import ExampleSampler, RandomSampler, count_batches

_VALIDATION_BATCH_SIZE = 256


class EmbeddingDataModule(pl.LightningDataModule):
    """Provides the training and validation loaders.

    Args:
        train_dataset: The examples to train on.
        validation_dataset: Held-out examples of the same classes, if there are any.
        batch_size: Examples in one step, summed over all devices.
        epoch_steps: Batches in one epoch; None makes it one pass over `train_dataset`.
        sampler: Selects the examples of each batch; None samples uniformly.
        worker_count: DataLoader processes for each device.
        max_validation_size: Size of the fixed random subset to validate on; None uses all.
        repeat_first_epoch: Whether every epoch has the same batches, to test overfitting.
        seed: Seed of the example order and of the augmentation.
    """

    def __init__(
        self,
        train_dataset: TrainingDataset,
        validation_dataset: TrainingDataset | None = None,
        *,
        batch_size: int = 32,
        epoch_steps: int | None = None,
        sampler: ExampleSampler | None = None,
        worker_count: int = 0,
        max_validation_size: int | None = None,
        repeat_first_epoch: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.train_dataset, self.validation_dataset = train_dataset, validation_dataset
        self.batch_size, self.epoch_steps = batch_size, epoch_steps
        self.sampler = sampler or RandomSampler()
        self.worker_count, self.max_validation_size = worker_count, max_validation_size
        self.repeat_first_epoch, self.seed = repeat_first_epoch, seed
        self._first_epoch = 0

    def validate_world_size(self, world_size: int) -> None:
        """Raise `PersidError` if a batch split `world_size` ways is too small for batch norm."""
        if self.batch_size < 2 * world_size:
            raise PersidError(
                f"batch_size must be at least {2 * world_size} for {world_size} devices, "
                f"got {self.batch_size}"
            )

    def train_dataloader(self) -> DataLoader[Batch]:
        """Return the loader of this process's shard of each batch."""
        requests = BatchRequestSampler(self)
        if trainer := self.trainer:
            requests.rank, requests.world_size = trainer.global_rank, trainer.world_size
        # On resuming, Lightning starts the workers before it calls `set_epoch`.
        requests.set_epoch(self._first_epoch)
        return self._create_loader(self.train_dataset, requests, self.worker_count)

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        """Return a loader that has the same shuffled examples in every epoch and process."""
        if not (dataset := self.validation_dataset):
            return []
        indices = torch.randperm(len(dataset), generator=create_generator("validation"))
        indices = indices[: self.max_validation_size].clone()
        batches = indices.tensor_split(-(-len(indices) // _VALIDATION_BATCH_SIZE))
        return self._create_loader(dataset, list(map(BatchRequest, batches)))

    def state_dict(self) -> dict[str, Any]:
        """Return the epoch at which a fit continues from the checkpoint."""
        assert self.trainer is not None
        progress = self.trainer.fit_loop.epoch_progress.state_dict()
        return {"next_epoch": progress["current"]["processed"]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Start at the epoch in `state_dict`."""
        self._first_epoch = state_dict["next_epoch"]

    @staticmethod
    def _create_loader(
        dataset: TrainingDataset, requests: Any, worker_count: int = 0
    ) -> DataLoader[Batch]:
        return DataLoader(
            dataset,
            batch_size=None,  # The dataset reads and augments whole batches.
            sampler=requests,
            num_workers=worker_count,
            persistent_workers=worker_count > 0,
            collate_fn=tuple,
            generator=torch.Generator(),  # The loader must not advance dropout's random state.
        )


@dataclass
class BatchRequestSampler(Sampler[BatchRequest]):
    """Yields one process's shard of each batch, so the recipe is the same on any device count."""

    datamodule: EmbeddingDataModule
    rank: int = 0
    world_size: int = 1
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        """Select the batches of `epoch`. Lightning calls this before each epoch."""
        self.epoch = 0 if self.datamodule.repeat_first_epoch else epoch

    def __len__(self) -> int:
        datamodule = self.datamodule
        return count_batches(
            datamodule.train_dataset, datamodule.batch_size, datamodule.epoch_steps
        )

    def __iter__(self) -> Iterator[BatchRequest]:
        datamodule, epoch = self.datamodule, self.epoch
        generator = create_generator(datamodule.seed, "order", epoch)
        batches = datamodule.sampler.sample_batches(
            datamodule.train_dataset, datamodule.batch_size, datamodule.epoch_steps, generator
        )
        for step, indices in enumerate(batches):
            # Contiguous shards keep together the examples of a class in a balanced batch.
            shard = indices.tensor_split(self.world_size)[self.rank].clone()
            yield BatchRequest(
                shard, derive_seed(datamodule.seed, "changes", epoch, step, self.rank)
            )
