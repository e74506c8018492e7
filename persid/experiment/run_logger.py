"""The logger that receives a run's curves, images, records and warnings."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from persid.core.console import ProgressReporter
from persid.core.context import Logger
from persid.experiment.fold_results import FitLog
from persid.experiment.tensorboard_writer import TensorBoardWriter


class RunLogger(Logger):
    """Sends what each fit logs to a `FitLog`, to TensorBoard and to the terminal.

    Args:
        progress: Shows progress and warnings.
        allow_media: Whether images of faces may be written.
    """

    def __init__(self, progress: ProgressReporter, allow_media: bool = True) -> None:
        self._progress = progress
        self._allow_media = allow_media
        self._fit_log = FitLog()
        self._writer: TensorBoardWriter | None = None
        self._prefix = ""
        self._printed_warnings: set[str] = set()
        self._image_tags: set[str] = set()

    def __reduce__(self) -> tuple[type[Logger], tuple[()]]:
        """Pickle as a null logger, because the files and the terminal belong to this process."""
        return Logger, ()

    @contextmanager
    def record_fit(self, writer: TensorBoardWriter, prefix: str) -> Iterator[FitLog]:
        """Yield the log of one fit, and close `writer` afterwards.

        TensorBoard tags omit the fit's `prefix`, so that the curves of all fits overlay.
        """
        self._fit_log, self._writer, self._prefix = FitLog(), writer, prefix
        with closing(writer):
            yield self._fit_log
        self._writer = None

    @override
    def log_scalar(self, name: str, value: float, step: int) -> None:
        if self._writer:
            self._writer.add_scalar(name.removeprefix(self._prefix), float(value), int(step))
        if math.isfinite(value):
            self._fit_log.curves.setdefault(name, []).append((int(step), float(value)))
        if name.endswith("/loss"):
            self._progress.set_postfix(f"loss {value:.3f}")

    @override
    def log_images(self, name: str, images: NDArray[np.uint8]) -> None:
        # Only the first fit writes each tag, because the others would show nearly the same images.
        tag = name.removeprefix(self._prefix)
        if self._writer and self._allow_media and len(images) and tag not in self._image_tags:
            self._image_tags.add(tag)
            self._writer.add_image_grid(tag, images)

    @override
    def log_record(self, name: str, value: Any) -> None:
        # The JSON round trip makes a new fold's records equal to those of a resumed one.
        text = json.dumps(value, default=lambda array: array.tolist())
        self._fit_log.records[name] = json.loads(text, parse_constant=lambda _: None)

    @override
    def warn(self, message: str) -> None:
        if message not in self._fit_log.warnings:
            self._fit_log.warnings.append(message)
        if message not in self._printed_warnings:
            self._printed_warnings.add(message)
            self._progress.print_status(f"warning: {message}")

    @override
    def track_progress[T](
        self, items: Iterable[T], description: str, total: int | None
    ) -> Iterator[T]:
        return self._progress.track(items, description, total)
