"""Stored embeddings as inputs: loading them, and relating them to their source files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from persid.backends.base import l2_normalize
from persid.core.cache import Cache
from persid.core.errors import PersidError, UnreadableFileError
from persid.core.sample import AudioSource, ImageSource, Modality, Sample
from persid.data.discovery import deduplicate_names
from persid.formats.embeddings import (
    EMBEDDING_FILE_SUFFIXES,
    Embedding,
    Embeddings,
    read_embeddings,
)
from persid.inference.embedding import THUMBNAIL_SIZE, Embedder, hash_file
from persid.inference.inputs import is_path
from persid.media.face_crops import Pixels, load_faces
from persid.media.sources import SpooledPath

# Another CPU changes an int8 embedding slightly; another photo of the same person scores far lower.
_MIN_UNCHANGED_COSINE = 0.98
# Another version of the detector aligns a face differently, which changes its embedding more.
_MIN_REDETECTED_COSINE = 0.8


def partition_inputs(inputs: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    """Return the `inputs` that are stored embeddings, and the other inputs."""
    flat_inputs: list[Any] = []
    for input_value in inputs:
        is_container = isinstance(input_value, list | tuple) and any(
            map(_is_stored_input, input_value)
        )
        flat_inputs += input_value if is_container else [input_value]
    return list(filter(_is_stored_input, flat_inputs)), [
        input_value for input_value in flat_inputs if not _is_stored_input(input_value)
    ]


def _is_stored_input(input_value: Any) -> bool:
    # An uploaded index must not be able to name local files.
    if isinstance(input_value, SpooledPath):
        return False
    if is_path(input_value):
        return (
            Path(input_value).suffix.lower() in EMBEDDING_FILE_SUFFIXES
            and not Path(input_value).is_dir()
        )
    return isinstance(input_value, Embeddings)


def load_stored_embeddings(stored_inputs: Sequence[Any], embedder: Embedder) -> list[Embeddings]:
    """Read `stored_inputs` (`Embeddings` or their files), keeping the modalities of `embedder`."""
    embedding_sets = []
    for input_value in stored_inputs:
        embedding_set = (
            read_embeddings(Path(input_value).expanduser()) if is_path(input_value) else input_value
        )
        rows = tuple(row for row in embedding_set.rows if row.modality in embedder.encoders)
        for modality, encoder_id in {(row.modality, row.encoder) for row in rows}:
            validate_encoder_id(embedder, modality, encoder_id, input_value)
        source_files = tuple(
            file for file in embedding_set.source_files if file.modality in embedder.encoders
        )
        notes = tuple(list_interruption_notes(input_value, embedding_set.pending_count))
        embedding_sets.append(
            replace(embedding_set, rows=rows, errors=(), notes=notes, source_files=source_files)
        )
    if embedding_sets and not any(
        embedding_set.rows or embedding_set.source_files for embedding_set in embedding_sets
    ):
        raise PersidError(f"the inputs contain no {' or '.join(embedder.encoders)} embeddings")
    return embedding_sets


def validate_encoder_id(
    embedder: Embedder, modality: Modality, encoder_id: str, input_value: Any
) -> None:
    """Raise unless `input_value` was made by the encoder that `embedder` has for `modality`."""
    if encoder_id != embedder.encoder_ids[modality]:
        raise PersidError(
            f"{_describe_input(input_value)} was made by another {modality} encoder ({encoder_id}, "
            f"expected {embedder.encoder_ids[modality]}). Use the same model as for `embed`"
        )


def list_interruption_notes(input_value: Any, pending_count: int) -> Iterator[str]:
    """Yield a note if the index `input_value` lacks `pending_count` samples."""
    if pending_count:
        yield (
            f"{_describe_input(input_value)} lacks {pending_count:,} samples, because its "
            "update was interrupted; run `persid embed --update` again"
        )


def _describe_input(input_value: Any) -> str:
    return str(input_value) if is_path(input_value) else "an input"


def merge_embeddings(embedding_sets: Sequence[Embeddings]) -> Embeddings:
    """Concatenate `embedding_sets`, dropping repeated rows and making sample names unique.

    Only the first set keeps its group numbers, because each index numbers its own groups.
    """
    if len(embedding_sets) == 1:
        return embedding_sets[0]
    seen_keys: set[int] = set()
    samples: list[list[Embedding]] = []
    for set_index, embedding_set in enumerate(embedding_sets):
        keys = [
            hash((row.file or row.sample, row.box, row.vector.tobytes()))
            for row in embedding_set.rows
        ]
        rows_by_sample = defaultdict(list)
        for row, key in zip(embedding_set.rows, keys, strict=True):
            if key not in seen_keys:
                row = replace(row, previous_group=None) if set_index else row
                rows_by_sample[row.sample].append(row)
        samples += rows_by_sample.values()
        seen_keys.update(keys)
    names = deduplicate_names([rows[0].sample for rows in samples])
    return Embeddings(
        tuple(
            row if row.sample == name else replace(row, sample=name)
            for rows, name in zip(samples, names, strict=True)
            for row in rows
        ),
        tuple(error for embedding_set in embedding_sets for error in embedding_set.errors),
        tuple(note for embedding_set in embedding_sets for note in embedding_set.notes),
        group_count=embedding_sets[0].group_count,
    )


def find_stale_files(rows: Iterable[Embedding], embedder: Embedder) -> list[UnreadableFileError]:
    """Return an error for each file of `rows` that no longer has the content that was embedded.

    A row without a digest, from a CSV file or from persid 0.2, is checked by embedding it again.
    """
    stale_files, rows_without_digest, digests_by_file = set(), [], defaultdict(set)
    for row in rows:
        if row.file and row.digest:
            digests_by_file[row.file].add(row.digest)
        elif row.file:
            rows_without_digest.append(row)
    for file, digests in digests_by_file.items():
        if (current_hash := hash_file(Path(file))) is None or digests != {current_hash[0]}:
            stale_files.add(file)
    matches = _recompute_embeddings(rows_without_digest, embedder)
    stale_files.update(row.file for row in rows_without_digest if row.file and row not in matches)
    return [_create_stale_error(file) for file in sorted(stale_files)]


def _create_stale_error(file: str) -> UnreadableFileError:
    return UnreadableFileError(
        file, "skipped, because it was changed or removed after `persid embed`; embed it again"
    )


def _recompute_embeddings(
    rows: Sequence[Embedding], embedder: Embedder
) -> dict[Embedding, Embedding]:
    """Embed the files of `rows`, and map each row to the new row that matches it, if any."""
    sources = list(dict.fromkeys((row.file, row.modality) for row in rows if row.file))
    samples = [
        create_source_sample(str(index), Path(file), modality)
        for index, (file, modality) in enumerate(sources)
    ]
    results = dict(zip(sources, embedder.iterate_sample_embeddings(samples), strict=True))
    return {
        row: match
        for row in rows
        if row.file and (match := find_matching_row(row, results[row.file, row.modality].rows))
    }


def find_matching_row(row: Embedding, candidates: Sequence[Embedding]) -> Embedding | None:
    """Return the face or voice of `row` among `candidates`, from another pass over its file."""
    if box := row.box:
        candidates = [
            candidate
            for candidate in candidates
            if candidate.box and box.is_centered_near(*candidate.box.center)
        ]
    if not candidates:
        return None
    vectors = l2_normalize(np.array([candidate.vector for candidate in candidates]))
    cosines = vectors @ l2_normalize(row.vector)
    is_detected = row.box is not None or row.time is not None
    min_cosine = _MIN_REDETECTED_COSINE if is_detected else _MIN_UNCHANGED_COSINE
    return candidates[int(cosines.argmax())] if cosines.max() >= min_cosine else None


def create_source_sample(name: str, path: Path, modality: Modality) -> Sample:
    """Return an undecoded sample with only the `modality` of the file at `path`."""
    if modality is Modality.FACE:
        return Sample(name, face=ImageSource("", path))
    return Sample(name, voice=AudioSource("", 0.0, path))


def check_file_unchanged(row: Embedding) -> Path:
    """Return the path of the file of `row`, or raise if it has none or its digest has changed."""
    if row.file is None:
        raise PersidError(f"{row.sample} was not read from a file")
    if row.digest and (
        (current_hash := hash_file(Path(row.file))) is None or current_hash[0] != row.digest
    ):
        raise _create_stale_error(row.file)
    return Path(row.file)


def load_face_thumbnails(
    rows: Sequence[Embedding], size: int = THUMBNAIL_SIZE, embedder: Embedder | None = None
) -> Pixels:
    """Return the faces of `rows`, which come from one file, shaped (rows, 3, size, size).

    A stored row of a video has no box, so its face is found by embedding the video again with
    `embedder`. Raises `PersidError` if the file has changed or the faces cannot be recovered.
    """
    rows_without_source = [row for row in rows if row.source is None]
    path = check_file_unchanged(rows_without_source[0]) if rows_without_source else None
    video_rows = [row for row in rows_without_source if row.time is not None]
    matches = _recompute_embeddings(video_rows, embedder) if embedder else {}

    def get_source(row: Embedding) -> ImageSource:
        if isinstance(source := matches.get(row, row).source, ImageSource):
            return source
        if row.time is not None:
            raise PersidError(f"{row.file}: the face at {row.time:.1f} s has no stored position")
        return ImageSource(str(path), path, box=row.box)

    return load_faces([get_source(row) for row in rows], size, Cache())
