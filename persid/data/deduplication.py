"""Removing duplicate content, so that no protocol puts it on both sides of a split."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persid.core.cache import Cache
from persid.core.errors import UnreadableFileError
from persid.core.sample import SAMPLE_RATE, AudioSource, ImageSource, Sample
from persid.data.splits import group_by_person
from persid.media.audio import load_audio
from persid.media.face_crops import load_faces

Source = ImageSource | AudioSource

_SPLIT_PRIORITIES = {"dev": 1, "test": 2}  # The copy with the lowest priority value is kept.
# Each source is compared with this many neighbors in brightness or duration, so the cost is linear.
_MAX_NEIGHBORS = 200

_THUMBNAIL_SIZE = 20
_MAX_BRIGHTNESS_DIFFERENCE = 4
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# The largest difference between two thumbnails, in standard deviations of their pixels. A photo's
# tolerance is higher because its detected box moves slightly when it is re-encoded.
_CROP_TOLERANCE, _PHOTO_TOLERANCE = 0.18, 0.35

_EXCERPT_SECONDS = 4
_MAX_CODEC_PADDING_SECONDS = 0.25
_MIN_SECONDS = 1.0  # Two shorter recordings of one vowel can have the same fine spectrum.
_MIN_SPECTRUM_CORRELATION = 0.6  # The correlation of different recordings is near 0.


class DuplicateError(UnreadableFileError):
    """A redundant copy of one person's file, which is skipped without losing data."""


def remove_duplicates(
    samples: Sequence[Sample], cache: Cache
) -> tuple[list[Sample], list[UnreadableFileError]]:
    """Return `samples` without duplicate sources, and an error for each removed source.

    One copy is kept, in the training split if it has one. Content that is labeled as two people is
    removed from both.
    """
    ordered_samples = sorted(
        samples, key=lambda sample: _SPLIT_PRIORITIES.get(sample.split or "", 0)
    )
    duplicates = dict(_find_exact_duplicates(ordered_samples))
    for person_samples in group_by_person(ordered_samples).values():
        faces = [sample.face for sample in person_samples if sample.face]
        voices = [sample.voice for sample in person_samples if sample.voice]
        for sources, find_pairs in ((faces, _find_matching_faces), (voices, _find_matching_audio)):
            remaining_sources = [source for source in sources if source not in duplicates]
            duplicates.update(_find_near_duplicates(remaining_sources, find_pairs, cache))

    def drop_removed_sources(sample: Sample) -> Sample:
        if sample.face in duplicates:
            sample = replace(sample, face=None)
        return replace(sample, voice=None) if sample.voice in duplicates else sample

    unique_samples = [
        sample for sample in map(drop_removed_sources, samples) if sample.face or sample.voice
    ]
    return unique_samples, list(duplicates.values())


def _find_exact_duplicates(
    samples: Sequence[Sample],
) -> Iterator[tuple[Source, UnreadableFileError]]:
    copies_by_key: dict[tuple[str, str | None], list[tuple[str | None, Source]]] = defaultdict(list)
    for sample in samples:
        for source in (source for source in (sample.face, sample.voice) if source):
            # A group photo may belong to several people, each of whom gets one of its faces.
            is_group_photo = isinstance(source, ImageSource) and source.other_faces
            key = source.key, sample.person if is_group_photo else None
            copies_by_key[key].append((sample.person, source))
    for copies in copies_by_key.values():
        for index, (person, source) in enumerate(copies):
            other_person = next((name for name, _ in copies if name != person), None)
            if other_person is not None:
                cause = f"the same content is under both {person} and {other_person}"
                yield source, UnreadableFileError(str(source.path), cause)
            elif index:
                yield source, _create_duplicate_error(copies[0][1], source)


def _find_near_duplicates(
    sources: Sequence[Any],
    find_pairs: Callable[[Sequence[Any], Cache], Iterator[tuple[int, int]]],
    cache: Cache,
) -> Iterator[tuple[Source, UnreadableFileError]]:
    """Yield each of one person's `sources` that is a resized or lossy copy of an earlier one."""
    if len(sources) < 2:
        return

    def find_originals() -> dict[str, NDArray[Any]]:
        indices = np.arange(len(sources))
        for pair in find_pairs(sources, cache):
            indices[max(pair)] = min(indices[max(pair)], *pair)
        return {"original_indices": indices}

    cache_key = "original_indices", [source.key for source in sources]
    original_indices = cache.get_or_compute(cache_key, find_originals)["original_indices"]
    for source, index in zip(sources, original_indices, strict=True):
        if sources[index] is not source:
            yield source, _create_duplicate_error(sources[index], source)


def _create_duplicate_error(original: Source, copy: Source) -> DuplicateError:
    return DuplicateError(str(copy.path), f"a duplicate of {original.path}")


def _find_matching_faces(sources: Sequence[ImageSource], cache: Cache) -> Iterator[tuple[int, int]]:
    faces = load_faces(sources, _THUMBNAIL_SIZE, cache)
    thumbnails = faces.transpose(0, 2, 3, 1).reshape(len(sources), -1, 3) @ _LUMA_WEIGHTS
    factors = [_PHOTO_TOLERANCE if source.box else _CROP_TOLERANCE for source in sources]
    tolerances = thumbnails.std(axis=1) * factors
    for index, neighbors in _find_neighbors(thumbnails.mean(axis=1), _MAX_BRIGHTNESS_DIFFERENCE):
        distances = np.abs(thumbnails[neighbors] - thumbnails[index]).max(axis=1)
        yield from ((index, neighbor) for neighbor in neighbors[distances < tolerances[index]])


def _find_matching_audio(sources: Sequence[AudioSource], cache: Cache) -> Iterator[tuple[int, int]]:
    spectra: dict[int, NDArray[np.float32]] = {}
    durations = np.array([source.duration for source in sources])
    for index, neighbors in _find_neighbors(durations, _MAX_CODEC_PADDING_SECONDS):
        if durations[index] < _MIN_SECONDS:
            continue
        for missing_index in {index, *neighbors.tolist()} - spectra.keys():
            spectra[missing_index] = _compute_fine_spectrum(sources[missing_index], cache)
        for neighbor in neighbors:
            if spectra[neighbor] @ spectra[index] > _MIN_SPECTRUM_CORRELATION:
                yield index, neighbor


def _find_neighbors(
    values: NDArray[Any], max_difference: float
) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yield each index with the indices of the `values` up to `max_difference` below its own."""
    order = np.argsort(values, kind="stable")
    starts = np.searchsorted(values[order], values[order] - max_difference)
    for rank, start in enumerate(starts):
        if start < rank:
            yield int(order[rank]), order[max(start, rank - _MAX_NEIGHBORS) : rank]


def _compute_fine_spectrum(source: AudioSource, cache: Cache) -> NDArray[np.float32]:
    """Return the unit-length fine structure of the spectrum of the middle of `source`.

    It is robust to lossy coding and time shifts, and independent of the speaker and the room, so it
    is uncorrelated between two recordings of the same words.
    """
    start = max(0.0, (source.duration - _EXCERPT_SECONDS) / 2)
    waveform = load_audio(source.get_segment(start, _EXCERPT_SECONDS), cache)
    # The result is sampled at 4 kHz.
    decimated_waveform = waveform[: len(waveform) // 4 * 4].reshape(-1, 4) @ np.ones(4, np.float32)
    window = np.hanning(len(decimated_waveform)).astype(np.float32)
    spectrum = np.fft.rfft(decimated_waveform * window, _EXCERPT_SECONDS * SAMPLE_RATE // 4)
    bands = np.abs(spectrum[1200:5296:2]).reshape(64, 32)  # 300 to 1,324 Hz, in bands of 16 Hz
    band_means = bands.mean(axis=1, keepdims=True)
    deviations = ((bands - band_means) / (band_means + 1e-9)).ravel()
    return np.asarray(deviations / (np.linalg.norm(deviations) + 1e-9), np.float32)
