"""Write TensorBoard event files and embedding projector data.

This uses TensorBoard's own record writer, because torch's SummaryWriter imports TensorFlow where
that is installed, which takes longer than many runs.
"""

import io
import json
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from persid.core.filesystem import create_private_directory, write_text

_FLUSH_INTERVAL_SECONDS = 2.0
_MAX_PROJECTOR_DIMENSION = 128


class TensorBoardWriter:
    """Writes one TensorBoard run, replacing the events of an earlier attempt.

    A resumed fit logs its earlier points again, so appending would duplicate them.

    Args:
        root: The run's `tensorboard/` directory.
        subdirectory: The relative path of this TensorBoard run.
    """

    def __init__(self, root: Path, subdirectory: Path = Path()) -> None:
        self._directory = root / subdirectory
        for parent in reversed(subdirectory.parents):
            create_private_directory(root / parent)
        create_private_directory(self._directory)
        for stale_path in self._directory.glob("events.out.tfevents.*.persid"):
            stale_path.unlink()
        path = self._directory / f"events.out.tfevents.{time.time():.6f}.persid"
        path.touch(mode=0o600)
        self._record_writer = RecordWriter(path.open("wb"))
        self._last_flush_time = 0.0
        self._write_event(file_version="brain.Event:2")

    def add_scalar(self, tag: str, value: float, step: int = 0) -> None:
        """Add one point to the curve `tag`."""
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
        self._write_event(step=step, summary=summary)

    def add_image_grid(self, tag: str, images: NDArray[np.uint8]) -> None:
        """Add `images`, of shape (count, channels, height, width), as one tiled image."""
        image_count, _, height, width = images.shape
        column_count = math.ceil(math.sqrt(image_count))
        row_count = math.ceil(image_count / column_count)
        grid = Image.new("RGB", (column_count * width, row_count * height))
        for index, image in enumerate(images):
            tile = Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))
            grid.paste(tile, (index % column_count * width, index // column_count * height))
        png = io.BytesIO()
        grid.save(png, "PNG")
        image_summary = Summary.Image(
            height=grid.height, width=grid.width, encoded_image_string=png.getvalue()
        )
        self._write_event(summary=Summary(value=[Summary.Value(tag=tag, image=image_summary)]))

    def add_hyperparameters(self, trial_id: str, hyperparameters: Mapping[str, Any]) -> None:
        """Add `hyperparameters` as a row to the HParams tab, whose metrics are this run's scalars.

        No columns are declared: TensorBoard would apply the first run's to all the others, whereas
        without a declaration it shows every hyperparameter and metric of any run.
        """
        scalars = {
            key: value if isinstance(value, int | float | str) else json.dumps(value)
            for key, value in hyperparameters.items()
        }
        self._write_event(summary=hparams_pb(scalars, trial_id=trial_id))

    def add_embeddings(
        self, tensors: Mapping[str, tuple[NDArray[Any], Sequence[tuple[str, str]]]]
    ) -> None:
        """Write the projector's files.

        Args:
            tensors: For each tensor name, the embeddings and each row's (person, sample name).
        """
        entries = []
        for name, (embeddings, labels) in tensors.items():
            vectors = io.StringIO()
            np.savetxt(vectors, _reduce_dimension(embeddings), fmt="%.5g", delimiter="\t")
            write_text(self._directory / f"{name}_embeddings.tsv", vectors.getvalue())
            rows = ("\t".join(" ".join(cell.split()) for cell in row) for row in labels)
            text = "\n".join(["person\tsample", *rows, ""])
            write_text(
                self._directory / f"{name}_labels.tsv", text.encode(errors="replace").decode()
            )
            entries.append(
                f'embeddings {{\n  tensor_name: "{name}"\n  tensor_path: "{name}_embeddings.tsv"\n'
                f'  metadata_path: "{name}_labels.tsv"\n}}\n'
            )
        write_text(self._directory / "projector_config.pbtxt", "".join(entries))

    def close(self) -> None:
        """Flush and close the event file."""
        self._record_writer.close()

    def _write_event(self, **fields: Any) -> None:
        wall_time = time.time()
        self._record_writer.write(Event(wall_time=wall_time, **fields).SerializeToString())
        if wall_time - self._last_flush_time > _FLUSH_INTERVAL_SECONDS:
            self._record_writer.flush()
            self._last_flush_time = wall_time


def _reduce_dimension(embeddings: NDArray[Any]) -> NDArray[Any]:
    """Project long `embeddings`, such as supervectors, onto their leading singular directions."""
    if embeddings.shape[1] <= 4 * _MAX_PROJECTOR_DIMENSION:
        return embeddings
    eigenvalues, eigenvectors = np.linalg.eigh(embeddings @ embeddings.T)
    coordinates = eigenvectors * np.sqrt(eigenvalues.clip(0))
    return coordinates[:, ::-1][:, :_MAX_PROJECTOR_DIMENSION]
