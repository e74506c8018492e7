"""The seed, device, cache and logger that fitting and scoring receive."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from persid.core.cache import Cache
from persid.core.hashing import derive_seed
from persid.core.sample import Sample


class Logger:
    """The logging interface of a fit. This base class discards everything."""

    def log_scalar(self, name: str, value: float, step: int) -> None:
        """Log `value` at `step` of the curve `name`."""

    def log_images(self, name: str, images: NDArray[np.uint8]) -> None:
        """Log `images` of shape (count, channels, height, width)."""

    def log_record(self, name: str, value: Any) -> None:
        """Log `value`, a JSON-serializable result such as a selected hyperparameter, as `name`."""

    def warn(self, message: str) -> None:
        """Show `message` to the user."""

    def track_progress[T](
        self, items: Iterable[T], description: str, total: int | None
    ) -> Iterator[T]:
        """Iterate over `items` while displaying progress."""
        return iter(items)


@dataclass(frozen=True)
class RunContext:
    """The state of a run other than its training data and model settings."""

    seed: int = 0
    device: str = "cpu"
    cache: Cache = field(default_factory=Cache)
    logger: Logger = field(default_factory=Logger)
    checkpoint_directory: Path | None = None
    validation_samples: Sequence[Sample] = ()
    lightning_options: Mapping[str, Any] = field(default_factory=dict)  # The `trainer.*` settings.
    log_prefix: str = ""
    log_directory: Path | None = None  # Output of Lightning's loggers, kept after the fit.
    # Their people are in neither the training nor the test data.
    unseen_validation_samples: Sequence[Sample] = ()
    ckpt_path: Path | None = None  # The Lightning checkpoint that training starts from.

    def create_child(self, name: str) -> Self:
        """Return a context whose seed, checkpoint directory and log prefix derive from `name`."""
        directory = self.checkpoint_directory
        return replace(
            self,
            seed=derive_seed(self.seed, name),
            checkpoint_directory=directory / name if directory else None,
            log_prefix=f"{self.log_prefix}{name}/",
        )

    def log_scalar(self, name: str, value: float, step: int) -> None:
        """Call `Logger.log_scalar` with `log_prefix` prepended to `name`."""
        self.logger.log_scalar(self.log_prefix + name, value, step)

    def log_images(self, name: str, images: NDArray[np.uint8]) -> None:
        """Call `Logger.log_images` with `log_prefix` prepended to `name`."""
        self.logger.log_images(self.log_prefix + name, images)

    def log_record(self, name: str, value: Any) -> None:
        """Call `Logger.log_record` with `log_prefix` prepended to `name`."""
        self.logger.log_record(self.log_prefix + name, value)

    def track_progress[T](
        self, items: Iterable[T], description: str, total: int | None = None
    ) -> Iterator[T]:
        """Call `Logger.track_progress`; `total` defaults to the length of a sequence."""
        if total is None and isinstance(items, Sequence):
            total = len(items)
        return self.logger.track_progress(items, description, total)
