"""Scoring a trial list, and computing its verification metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from persid.backends.verification import (
    fit_trial_scorer,
    requires_training_data,
    validate_scoring_options,
)
from persid.calibration.pair_scorer import create_pair_scorer
from persid.core.errors import PersidError
from persid.core.interfaces import Vectors
from persid.core.names import format_name_list
from persid.core.sample import Box, Modality, Sample
from persid.core.scores import Floats
from persid.data import sample_hashes
from persid.data.dataset_factory import open_dataset
from persid.data.discovery import make_names_unique
from persid.data.subgroups import list_name_keys, read_subgroups
from persid.data.trial_lists import TrialList, read_trial_list, resolve_trial_samples
from persid.inference.comparison import list_verification_notes
from persid.inference.context import InferenceContext
from persid.inference.embedding import Embedder
from persid.metrics.breakdowns import Breakdown, compute_trial_breakdowns
from persid.metrics.summary import Metrics
from persid.metrics.trial_metrics import compute_trial_metrics


@dataclass(frozen=True)
class TrialResults:
    """The result of `compare_trials`.

    Attributes:
        metrics: Each metric's "mean" and its 95% confidence interval, "ci95".
        trials: The parsed trial list.
        scores: Each trial's score, in the list's order. It is NaN if a sample has no embedding.
        errors: A message for each file that could not be read.
        notes: Messages about unscored trials, and about overlap with training data.
        breakdowns: The miss and false accept rates of each subgroup, at the list's EER threshold.
    """

    metrics: Metrics
    trials: TrialList = field(repr=False)
    scores: Floats = field(repr=False)
    errors: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    breakdowns: tuple[Breakdown, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `--format json` prints."""
        trial_counts = {
            "trials": len(self.scores),
            "targets": int(self.trials.targets.sum()),
            "unscored": int(np.isnan(self.scores).sum()),
            "samples": len(self.trials.names),
        }
        subgroups = [
            {"by": group.by, "value": group.value, "samples": group.sample_count, **group.metrics}
            for group in self.breakdowns
        ]
        optional_fields = {"subgroups": subgroups, "errors": self.errors, "notes": self.notes}
        return (
            trial_counts
            | self.metrics
            | {key: value for key, value in optional_fields.items() if value}
        )


class _EmbeddedSamples(NamedTuple):
    vectors: Vectors  # Normalized, with a row of NaN for a sample that has no embedding.
    durations: Floats  # Seconds of speech; 0 for a face.
    sample_hashes: list[set[str]]
    boxes: list[Box | None]  # The face box of each sample.
    errors: list[str]
    notes: list[str]


def score_trial_list(
    context: InferenceContext,
    trials: str | Path,
    root: str | Path | None = None,
    *,
    only: str | None = None,
    detect: bool | None = None,
    cohort: str | Path | None = None,
    backend: str = "cosine",
    score_norm: str = "none",
    subgroups: str | Path | None = None,
) -> TrialResults:
    """Score the trial list at `trials`. See `Model.compare_trials`."""
    _validate_cohort_options(cohort, backend, score_norm)
    embedder = Embedder.from_context(
        context.with_face_detection(detect), only, for_verification=True
    )
    path = Path(trials).expanduser()
    trial_list = read_trial_list(path)
    directory = path.parent if root is None else Path(root).expanduser()
    modality, samples, sample_indices = resolve_trial_samples(
        trial_list.names, directory, embedder.encoders.keys()
    )
    names = [sample.name for sample in samples]
    conditions = {} if subgroups is None else read_subgroups(Path(subgroups).expanduser(), names)
    cohort_samples = [] if cohort is None else _list_cohort_samples(cohort, modality)

    embedded_samples = _embed_samples(embedder, samples, modality)
    errors, notes = embedded_samples.errors, embedded_samples.notes
    cohort_vectors, cohort_labels, cohort_durations = _embed_cohort(
        embedder, cohort_samples, modality, names, embedded_samples
    )
    scorer = fit_trial_scorer(
        cohort_vectors, cohort_labels, backend, score_norm, durations=cohort_durations
    )
    pairs = sample_indices[trial_list.pairs]
    scores = scorer.score_pairs(embedded_samples.vectors, pairs, embedded_samples.durations)

    if unscored_count := int(np.isnan(scores).sum()):
        notes.append(f"{unscored_count} trials could not be scored, and count as rejections")
    training_hashes = sample_hashes.SampleHashIndex(
        context.metadata.get(sample_hashes.SAMPLE_HASHES_KEY, {})
    )
    if leaked_names := [
        name
        for name, hashes, box in zip(
            names, embedded_samples.sample_hashes, embedded_samples.boxes, strict=True
        )
        if any(training_hashes.find_person(sample_hash, box) for sample_hash in hashes)
    ]:
        notes.append(sample_hashes.format_leakage_warning(leaked_names, len(samples)))
    targets = trial_list.targets
    return TrialResults(
        compute_trial_metrics(scores, targets, pairs, trial_list.fold_count),
        trial_list,
        scores,
        tuple(errors),
        tuple(notes),
        tuple(compute_trial_breakdowns(scores, targets, pairs, conditions) if conditions else ()),
    )


def _validate_cohort_options(cohort: str | Path | None, backend: str, score_norm: str) -> None:
    validate_scoring_options(backend, score_norm)
    if requires_training_data(backend, score_norm) and cohort is None:
        raise PersidError(
            f"backend={backend} with score_norm={score_norm} is fitted on other people; "
            "specify their directory with --cohort (cohort=DIR)"
        )
    if cohort is not None and not requires_training_data(backend, score_norm):
        raise PersidError(
            "cohort (--cohort) has no effect on plain cosine scoring; set backend (--backend) to "
            "wccn or plda, or score_norm (--score-norm) to as_norm"
        )


def _list_cohort_samples(cohort: str | Path, modality: Modality) -> list[Sample]:
    samples, _ = open_dataset(cohort).list_samples()
    samples = [sample for sample in samples if sample.has_modality(modality)]
    if not samples:
        raise PersidError(f"the cohort {cohort} contains no {modality}s")
    return make_names_unique([sample.select_modality(modality) for sample in samples])


def _embed_samples(
    embedder: Embedder, samples: Sequence[Sample], modality: Modality
) -> _EmbeddedSamples:
    pair_scorer = create_pair_scorer(embedder.context.recognizer, modality)
    vectors = np.full((len(samples), 1), np.nan, np.float32)
    embedded_samples = _EmbeddedSamples(vectors, np.zeros(len(samples)), [], [], [], [])
    for index, sample_embeddings in enumerate(embedder.iterate_sample_embeddings(samples)):
        embedded_samples.sample_hashes.append(sample_embeddings.sample_hashes)
        embedded_samples.boxes.append(next((row.box for row in sample_embeddings.rows), None))
        embedded_samples.errors.extend(sample_embeddings.errors)
        embedded_samples.notes.extend(list_verification_notes(sample_embeddings))
        for row in (row for row in sample_embeddings.rows if row.clear):
            # The first row determines the width.
            if embedded_samples.vectors.shape[1] != len(row.vector):
                embedded_samples = embedded_samples._replace(
                    vectors=embedded_samples.vectors.repeat(len(row.vector), 1)
                )
            embedded_samples.vectors[index] = pair_scorer.standardize_embeddings(row.vector)
            embedded_samples.durations[index] = row.seconds or 0
    return embedded_samples


def _embed_cohort(
    embedder: Embedder,
    samples: Sequence[Sample],
    modality: Modality,
    trial_names: Sequence[str],
    trial_samples: _EmbeddedSamples,
) -> tuple[Vectors, list[str], Floats]:
    """Return the cohort's embeddings, labels and durations; add its messages to `trial_samples`.

    A person is excluded if the trial list names them or contains one of their samples, because
    fitting on test people would lower the error rates.
    """
    trial_keys = {key for name in trial_names for key in list_name_keys(name)}
    excluded_people: set[str | None] = {
        sample.person for sample in samples if sample.person in trial_keys
    }
    samples = [sample for sample in samples if sample.person not in excluded_people]
    embedded_samples = _embed_samples(embedder, samples, modality)
    trial_hashes = set().union(*trial_samples.sample_hashes)
    for sample, hashes in zip(samples, embedded_samples.sample_hashes, strict=True):
        if hashes & trial_hashes:
            excluded_people.add(sample.person)
    trial_samples.errors.extend(embedded_samples.errors)
    trial_samples.notes.extend(embedded_samples.notes)
    if excluded_people:
        trial_samples.notes.append(
            f"{len(excluded_people)} people were excluded from the cohort, because they are "
            f"in the trial list: {format_name_list(sorted(map(str, excluded_people)))}"
        )
    indices = [
        index for index, sample in enumerate(samples) if sample.person not in excluded_people
    ]
    if excluded_people and not indices:
        raise PersidError(
            "every cohort person is in the trial list; set cohort (--cohort) to other people"
        )
    labels = [str(samples[index].person) for index in indices]
    return embedded_samples.vectors[indices], labels, embedded_samples.durations[indices]
