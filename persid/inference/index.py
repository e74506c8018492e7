"""Writing and incrementally updating an embeddings file, which is a collection's index."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, Modality, Sample
from persid.data.discovery import make_names_unique
from persid.formats.embeddings import (
    Embedding,
    Embeddings,
    SourceFile,
    read_embeddings,
    validate_embeddings_path,
    validate_updatable_index,
    write_npz,
)
from persid.inference.cluster import record_groups
from persid.inference.context import InferenceContext
from persid.inference.embedding import (
    Embedder,
    SampleEmbeddings,
    hash_file,
    iterate_sources,
    read_file_status,
)
from persid.inference.inputs import create_samples, list_input_files, select_modalities
from persid.inference.stored_embeddings import (
    create_source_sample,
    find_matching_row,
    validate_encoder_id,
)

_MIN_CHECKPOINT_SECONDS = 2.0
_CHECKPOINT_COST_RATIO = 50  # The time between checkpoints, over the time that one takes to write.

_SourceKey = tuple[str, Modality]
"""An absolute path and the modality that is read from it."""


class IndexUpdate(NamedTuple):
    """The updated index, and the number of files that were treated in each way."""

    embeddings: Embeddings
    embedded_count: int
    reused_count: int
    moved_count: int
    dropped_count: int

    def format_summary(self) -> str:
        """Return the counts as a message."""
        return (
            f"{self.embedded_count:,} files embedded, {self.reused_count:,} unchanged, "
            f"{self.moved_count:,} moved or copied, {self.dropped_count:,} dropped"
        )


def embed_to_file(
    context: InferenceContext,
    *inputs: Any,
    output: str | Path | None,
    update: bool = False,
    only: str | None = None,
    detect: bool | None = None,
    sample_rate: int = SAMPLE_RATE,
) -> Embeddings:
    """Embed `inputs` and write or update the file `output`. See `Model.embed`."""
    if output is None:
        raise PersidError("update=True requires output, the path of an .npz file")
    validate_embeddings_path(path := Path(output).expanduser())
    embedder = Embedder.from_context(context.with_face_detection(detect), only)
    samples = create_samples(inputs, sample_rate)
    if update:
        return update_index(embedder, samples, path).embeddings
    embeddings = embedder.collect_embeddings(samples)
    embeddings.save(path)
    return embeddings


def update_index(embedder: Embedder, samples: Sequence[Sample], path: Path) -> IndexUpdate:
    """Add `samples` to the index at `path`, embedding only the files whose content is new.

    Indexed files that are not among `samples` stay for as long as they exist. The index is
    rewritten atomically at intervals, so an interrupted update resumes from its last checkpoint.
    A file lock serializes concurrent updates of one index.
    """
    _validate_update(samples, path)
    with _lock_index(path, embedder.context.log):
        return _update_locked_index(embedder, samples, path)


@contextmanager
def _lock_index(path: Path, logger: Logger) -> Iterator[None]:
    """Wait for any other update of the index at `path`, whose rows this one would overwrite."""
    from filelock import FileLock, Timeout  # filelock imports asyncio, which readers do not need.

    resolved_path = path.resolve()
    lock = FileLock(resolved_path.with_name(f".{resolved_path.name}.lock"))
    with ExitStack() as stack:
        try:
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                logger.warn(f"Waiting for another update of {path} to finish.")
                stack.enter_context(lock)
        except OSError as error:
            raise PersidError(f"cannot write {path}: {error.strerror or error}") from error
        try:
            yield
        finally:
            # A waiting process then locks a new file. On Windows, the release deletes the file.
            with suppress(OSError):
                Path(lock.lock_file).unlink()


def _update_locked_index(embedder: Embedder, samples: Sequence[Sample], path: Path) -> IndexUpdate:
    index = read_embeddings(path) if path.exists() else Embeddings(())
    if path.exists():
        validate_updatable_index(path)
    for modality, encoder_id in {(row.modality, row.encoder) for row in index.rows}:
        if modality in embedder.encoders:
            validate_encoder_id(embedder, modality, encoder_id, path)
    builder = _IndexBuilder(embedder, index, samples)
    checkpoint_time = time.monotonic() + _MIN_CHECKPOINT_SECONDS

    def write_checkpoint() -> None:
        nonlocal checkpoint_time
        if builder.pending_count and (start_time := time.monotonic()) > checkpoint_time:
            write_npz(path, builder.build_index())
            interval = _CHECKPOINT_COST_RATIO * (time.monotonic() - start_time)
            checkpoint_time = time.monotonic() + max(_MIN_CHECKPOINT_SECONDS, interval)

    try:
        for sample_embeddings in embedder.iterate_sample_embeddings(
            builder.pending_samples, after_batch=write_checkpoint
        ):
            builder.add_result(sample_embeddings)
    except BaseException:
        if builder.pending_count < len(builder.pending_samples):
            write_npz(path, builder.build_index())
        raise
    index_update = builder.summarize_update()
    if builder.is_changed:
        embeddings = record_groups(embedder.context, index_update.embeddings)
        index_update = index_update._replace(embeddings=embeddings)
        write_npz(path, index_update.embeddings)
    return index_update


class _IndexBuilder:
    """The next version of `index`: its reusable rows, and the results for `pending_samples`."""

    def __init__(self, embedder: Embedder, index: Embeddings, samples: Sequence[Sample]) -> None:
        modalities = frozenset(embedder.encoders)
        self._detectors_id = embedder.detectors_id
        self._old_files = _list_indexed_files(index)
        samples = [select_modalities(sample, modalities) for sample in samples]
        other_samples = _list_other_samples(self._old_files, samples, modalities)
        samples = make_names_unique([*samples, *other_samples])
        self._sources = _list_sources(samples)

        # Rows from other detector settings would differ, so none of them is reused.
        reusable_files = self._old_files if index.detectors == self._detectors_id else {}
        matches = dict(_match_files(self._sources, reusable_files))
        for key, file in self._old_files.items():
            if file.modality not in modalities and os.path.isfile(file.path):  # noqa: PTH113
                matches[key] = file, key
        self._files = {key: file for key, (file, _) in matches.items()}
        self._old_keys = {key: old_key for key, (_, old_key) in matches.items()}
        samples = [_drop_matched_sources(sample, self._files) for sample in samples]
        self.pending_samples = [sample for sample in samples if sample.face or sample.voice]
        self.pending_count = len(self.pending_samples)
        self.is_changed = self._files != self._old_files or bool(
            self.pending_count or index.pending_count
        )

        # Only an index that `embed` wrote without an update has no record of its groups.
        requires_groups = (
            self.is_changed
            and not index.pending_count
            and any(row.previous_group is None for row in index.rows)
        )
        self._old_index = record_groups(embedder.context, index) if requires_groups else index
        self._old_rows = _group_rows_by_source(self._old_index.rows)
        self._rows = {
            key: [_rename_row(row, file) for row in self._old_rows[old_key]]
            for key, (file, old_key) in matches.items()
        }
        self._errors: list[str] = []
        self._notes: list[str] = []

    def add_result(self, result: SampleEmbeddings) -> None:
        """Add `result`, which belongs to one of `pending_samples`."""
        self._errors += result.errors
        self._notes += result.notes
        for modality, file in result.source_files.items():
            key = _create_key(file.path, modality)
            rows = [row for row in result.rows if row.modality is modality]
            self._rows[key], self._files[key] = _inherit_groups(rows, self._old_rows[key]), file
        self.pending_count -= 1

    def build_index(self) -> Embeddings:
        """Return the index with the results so far, in input order."""
        keys = [key for key in dict.fromkeys([*self._sources, *self._files]) if key in self._files]
        rows_without_file = (row for row in self._old_index.rows if not row.file)
        return Embeddings(
            (*(row for key in keys for row in self._rows[key]), *rows_without_file),
            tuple(self._errors),
            tuple(self._notes),
            tuple(self._files[key] for key in keys),
            self._detectors_id,
            self._old_index.group_count,
            self.pending_count,
        )

    def summarize_update(self) -> IndexUpdate:
        """Return the index with the counts of files."""
        moved_keys = {key: old_key for key, old_key in self._old_keys.items() if key != old_key}
        dropped_keys = self._old_files.keys() - self._files.keys() - set(moved_keys.values())
        return IndexUpdate(
            self.build_index(),
            embedded_count=_count_paths(self._files.keys() - self._old_keys.keys()),
            reused_count=_count_paths(self._old_keys.keys() - moved_keys.keys()),
            moved_count=_count_paths(set(moved_keys)),
            dropped_count=_count_paths(dropped_keys),
        )


def _validate_update(samples: Sequence[Sample], path: Path) -> None:
    if path.suffix.lower() != ".npz":
        raise PersidError(f"cannot update {path}: only an .npz file can be updated")
    for sample in samples:
        if not (files := list_input_files([sample])):
            raise PersidError(f"cannot index {sample.name}: an update requires named files")
        # A mistyped or unmounted directory must not be treated as a deleted collection.
        if missing_files := [file for file in files if not os.path.lexists(file)]:
            raise PersidError(
                f"{missing_files[0]}: no such file or directory; {path} was not changed"
            )


def _create_key(path: str | Path, modality: Modality) -> _SourceKey:
    return os.path.abspath(path), modality  # noqa: PTH100 (Path.resolve would merge links)


def _count_paths(keys: set[_SourceKey]) -> int:
    return len({path for path, _ in keys})


def _list_indexed_files(index: Embeddings) -> dict[_SourceKey, SourceFile]:
    """Return the files of `index`. Those of an index from persid 0.2 have an empty digest."""
    files = index.source_files or [
        SourceFile(row.file, row.modality, row.sample, "", (0, 0, 0))
        for row in index.rows
        if row.file
    ]
    return {_create_key(file.path, file.modality): file for file in files}


def _list_sources(samples: Sequence[Sample]) -> dict[_SourceKey, tuple[str, Path]]:
    """Return the sample name and the path of each file and modality in `samples`."""
    return {
        _create_key(source.path, modality): (sample.name, source.path)
        for sample in samples
        for modality, source in iterate_sources(sample)
        if source.path
    }


def _list_other_samples(
    indexed_files: dict[_SourceKey, SourceFile],
    samples: Sequence[Sample],
    modalities: frozenset[Modality],
) -> list[Sample]:
    """Return samples for the indexed files of `modalities` that exist but are not in `samples`."""
    listed_keys = _list_sources(samples)
    other_samples: dict[str, Sample] = {}
    for key, file in indexed_files.items():
        if key not in listed_keys and file.modality in modalities and os.path.isfile(file.path):  # noqa: PTH113
            sample = create_source_sample(file.sample, Path(file.path), file.modality)
            if paired_sample := other_samples.get(file.sample):
                face, voice = sample.face or paired_sample.face, sample.voice or paired_sample.voice
                sample = replace(sample, face=face, voice=voice)
            other_samples[file.sample] = sample
    return list(other_samples.values())


def _match_files(
    sources: dict[_SourceKey, tuple[str, Path]], indexed_files: dict[_SourceKey, SourceFile]
) -> Iterator[tuple[_SourceKey, tuple[SourceFile, _SourceKey]]]:
    """Yield each of `sources` whose content is indexed, with its new record and its old key.

    A file is hashed only if its status has changed and an indexed file has its size.
    """
    keys_by_digest = {(file.digest, file.modality): key for key, file in indexed_files.items()}
    indexed_sizes = {file.status[0] for file in indexed_files.values()}
    for key, (sample_name, path) in sources.items():
        modality, indexed_file = key[1], indexed_files.get(key)
        try:
            status = read_file_status(path)
        except OSError:  # Embedding reports the file.
            continue
        if indexed_file and indexed_file.status == status:
            digest = indexed_file.digest
        elif status[0] in indexed_sizes and (digest_and_status := hash_file(path)):
            digest, status = digest_and_status
        else:
            continue
        is_unchanged = indexed_file and indexed_file.digest == digest
        if old_key := key if is_unchanged else keys_by_digest.get((digest, modality)):
            yield key, (SourceFile(str(path), modality, sample_name, digest, status), old_key)


def _drop_matched_sources(sample: Sample, files: dict[_SourceKey, SourceFile]) -> Sample:
    unmatched_modalities = frozenset(
        modality
        for modality, source in iterate_sources(sample)
        if source.path and _create_key(source.path, modality) not in files
    )
    return select_modalities(sample, unmatched_modalities)


def _group_rows_by_source(rows: Sequence[Embedding]) -> dict[_SourceKey, list[Embedding]]:
    rows_by_source = defaultdict(list)
    for row in rows:
        if row.file:
            rows_by_source[_create_key(row.file, row.modality)].append(row)
    return rows_by_source


def _rename_row(row: Embedding, file: SourceFile) -> Embedding:
    if (row.sample, row.file) == (file.sample, file.path):
        return row
    return replace(row, sample=file.sample, file=file.path)


def _inherit_groups(rows: Sequence[Embedding], old_rows: Sequence[Embedding]) -> list[Embedding]:
    """Assign each of a file's new `rows` the group number of the old row that it matches."""
    return [
        replace(row, previous_group=old_row.previous_group or None)
        if (old_row := find_matching_row(row, old_rows))
        else row
        for row in rows
    ]
