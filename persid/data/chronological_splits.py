"""Split one person's samples chronologically into training, validation and test sets."""

import math
from collections.abc import Sequence

import numpy as np

from persid.core.names import get_natural_sort_key
from persid.core.sample import Modality, Sample
from persid.data.splits import cut_sample
from persid.media.speech_segments import get_speech_spans, map_to_recording_time

Splits = tuple[list[Sample], list[Sample], list[Sample]]
"""The training, validation and test samples."""


def split_by_duration(
    samples: Sequence[Sample], validation_fraction: float, test_fraction: float, min_seconds: float
) -> Splits:
    """Split `samples` by speech duration, cutting a recording where a boundary falls inside it.

    Only detected speech is counted, because otherwise the test set could be trailing silence.
    Photos without a recording go to the training set.
    """
    total_seconds = sum(map(_get_speech_seconds, samples))
    min_seconds = min(min_seconds, total_seconds / 4)
    test_start = total_seconds - max(test_fraction * total_seconds, min_seconds)
    validation_seconds = max(validation_fraction * total_seconds, min_seconds)
    validation_start = test_start - (validation_seconds if validation_fraction else 0)
    snap_seconds = min_seconds / 4  # A boundary this close to the end of a file moves to it.
    splits: Splits = ([], [], [])
    train_samples = splits[0]
    elapsed_seconds = 0.0
    for sample in _sort_samples_by_time(samples):
        times = [
            time
            for time in sorted({validation_start - elapsed_seconds, test_start - elapsed_seconds})
            if snap_seconds < time < _get_speech_seconds(sample) - snap_seconds
        ]
        if times and (voice := sample.voice):
            times = (map_to_recording_time(np.array(times), voice) - voice.start).tolist()
        for segment in cut_sample(sample, times):
            if segment.voice is None:
                train_samples.append(segment)
                continue
            midpoint = elapsed_seconds + _get_speech_seconds(segment) / 2
            split_index = (midpoint > validation_start) + (midpoint > test_start)
            splits[split_index if elapsed_seconds else 0].append(segment)
            elapsed_seconds += _get_speech_seconds(segment)
    if not any(
        sample.face for sample in train_samples
    ):  # Every face is paired with held-out audio.
        for split in splits[1:]:
            train_samples.extend(
                sample.select_modality(Modality.FACE) for sample in split if sample.face
            )
    return splits


def split_by_count(
    samples: Sequence[Sample], validation_fraction: float, test_fraction: float
) -> Splits:
    """Split `samples` by count, rounding each fraction up but keeping one training sample."""
    ordered_samples = _sort_samples_by_time(samples)
    test_start = max(len(samples) - math.ceil(test_fraction * len(samples)), 1)
    validation_start = max(test_start - math.ceil(validation_fraction * len(samples)), 1)
    return (
        ordered_samples[:validation_start],
        ordered_samples[validation_start:test_start],
        ordered_samples[test_start:],
    )


def _get_speech_seconds(sample: Sample) -> float:
    spans = get_speech_spans(sample.voice) if sample.voice else ()
    return sum(end - start for start, end in spans)


def _sort_samples_by_time(samples: Sequence[Sample]) -> list[Sample]:
    return sorted(
        samples,
        key=lambda sample: (
            get_natural_sort_key(sample.session or ""),
            get_natural_sort_key(sample.name),
        ),
    )
