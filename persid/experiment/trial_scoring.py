"""Embed the samples of a `protocol=trials` fold and score its pairs."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from persid.backends.verification import fit_trial_scorer, requires_training_data
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import Encoder, Vectors
from persid.core.sample import Modality, Sample
from persid.core.scores import Floats
from persid.data.trial_protocol import TrialFold, Trials, sample_trial_pairs
from persid.media.speech_segments import get_speech_duration

_BATCH_SIZE = 256
_MAX_BACKEND_SAMPLE_COUNT = 100_000
# The number of pairs from which each modality's impostor statistics are estimated.
_MAX_FUSION_PAIR_COUNT = 100_000


def encode_samples(encoder: Encoder, samples: Sequence[Sample], context: RunContext) -> Vectors:
    """Return an embedding for each sample, with NaN where it has no input for `encoder`."""
    samples = [sample.drop_empty_sources() for sample in samples]
    indices = [
        index for index, sample in enumerate(samples) if sample.has_modality(encoder.modality)
    ]
    embeddings = np.full((len(samples), 1), np.nan, np.float32)
    for start in context.track_progress(range(0, len(indices), _BATCH_SIZE), "Embedding"):
        batch_indices = indices[start : start + _BATCH_SIZE]
        batch = encoder.encode_with_augmentation(
            [samples[index] for index in batch_indices], context
        )
        if not start:
            embeddings = np.full((len(samples), batch.shape[1]), np.nan, np.float32)
        embeddings[batch_indices] = batch
    return embeddings


def score_trials(
    encoders: Collection[Encoder], fold: TrialFold, protocol: Trials, context: RunContext
) -> dict[str, Floats]:
    """Return the score of each trial of `fold` by split, with NaN for a failure to acquire.

    The backend is fitted on the people outside the scored split, and never on test people. A
    fusion's score is the sum of its modalities' scores, each standardized by training impostor
    pairs, divided by the square root of their count.
    """
    is_fusion = len(encoders) > 1
    is_fitted = is_fusion or requires_training_data(protocol.backend, protocol.score_norm)
    stride = 1 + len(fold.train) // _MAX_BACKEND_SAMPLE_COUNT
    samples = {"train": fold.train[::stride] if is_fitted else [], **fold.evaluation_splits}
    modality_scores: dict[str, list[Floats]] = {split: [] for split in fold.trials}
    for encoder in encoders:
        splits = {name: _embed_split(encoder, samples[name], context) for name in samples}
        for name, trials in fold.trials.items():
            training_splits = [
                splits[other_name] for other_name in splits if other_name not in (name, "test")
            ]
            scores = _score_pairs(splits[name], trials.pairs, training_splits, protocol, is_fusion)
            modality_scores[name].append(scores)
    return {split: _fuse_scores(np.array(scores)) for split, scores in modality_scores.items()}


class _EmbeddedSplit(NamedTuple):
    embeddings: Vectors
    labels: NDArray[np.str_]
    durations: Floats  # Seconds of speech, or 0 for a face.


def _embed_split(
    encoder: Encoder, samples: Sequence[Sample], context: RunContext
) -> _EmbeddedSplit:
    is_voice = encoder.modality is Modality.VOICE
    return _EmbeddedSplit(
        encode_samples(encoder, samples, context),
        np.array([str(sample.person) for sample in samples], np.str_),
        np.array(
            [
                get_speech_duration(sample.voice) if is_voice and sample.voice else 0.0
                for sample in samples
            ]
        ),
    )


def _score_pairs(
    split: _EmbeddedSplit,
    pairs: NDArray[np.int64],
    training_splits: Sequence[_EmbeddedSplit],
    protocol: Trials,
    standardize: bool,
) -> Floats:
    """Fit the backend on `training_splits`, and score `pairs` of the samples of `split`."""
    if not np.isfinite(split.embeddings).any():
        return np.full(len(pairs), np.nan)
    # The empty arrays give the result its shape if no training sample has an embedding.
    usable_rows = [tuple(array[:0] for array in split)]
    for training_split in training_splits:
        if (is_usable := np.isfinite(training_split.embeddings).all(axis=1)).any():
            usable_rows.append(tuple(array[is_usable] for array in training_split))
    embeddings, labels, durations = map(np.concatenate, zip(*usable_rows, strict=True))
    scorer = fit_trial_scorer(
        embeddings, labels, protocol.backend, protocol.score_norm, protocol.cohort_size, durations
    )
    scores = scorer.score_pairs(split.embeddings, pairs, split.durations)
    if not standardize:
        return scores
    if len(set(labels)) < 2:
        raise PersidError("fusing trial scores requires two training people with each modality")
    training_pairs = sample_trial_pairs(labels, _MAX_FUSION_PAIR_COUNT, seed=0)
    impostor_pairs = training_pairs[np.not_equal(*labels[training_pairs].T)]
    impostor_scores = scorer.score_pairs(embeddings, impostor_pairs, durations)
    return (scores - impostor_scores.mean()) / max(impostor_scores.std(), 1e-9)


def _fuse_scores(scores: Floats) -> Floats:
    """Combine (modalities, trials) `scores` over the modalities that each trial has."""
    modality_counts = np.isfinite(scores).sum(axis=0)
    return np.where(
        modality_counts > 0, np.nansum(scores, axis=0) / np.sqrt(modality_counts.clip(1)), np.nan
    )
