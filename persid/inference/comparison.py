"""One-to-one comparison of two samples, without a gallery."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from persid.calibration.pair_scorer import create_pair_scorer
from persid.core.errors import PersidError, UnreadableFileError
from persid.core.sample import SAMPLE_RATE, Sample
from persid.data.discovery import make_names_unique
from persid.encoders.face_quality import format_low_quality_note
from persid.formats.embeddings import EmbeddingTable
from persid.inference.context import InferenceContext
from persid.inference.embedding import Embedder, SampleEmbeddings
from persid.inference.inputs import create_samples, list_input_files, select_modalities
from persid.media.file_checks import read_header
from persid.media.media_type import detect_modality


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. It is truthy only for the same person.

    Attributes:
        same: Whether `score` reaches `threshold`.
        score: The cosine between the two embeddings.
        threshold: The score that the target fraction of impostor pairs reaches.
        modality: "face" or "voice". If both were compared, the one with the weaker match.
        notes: Messages about a face or a voice that could not be compared.
    """

    same: bool
    score: float
    threshold: float
    modality: str
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.same

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `--format json` prints."""
        return {key: value for key, value in vars(self).items() if value or key != "notes"}


def compare_samples(
    context: InferenceContext,
    first_input: Any,
    second_input: Any,
    *,
    only: str | None = None,
    claim_rate: float | None = None,
    detect: bool | None = None,
    sample_rate: int = SAMPLE_RATE,
) -> Comparison:
    """Compare the dominant faces and voices of `first_input` and `second_input`."""
    embedder = Embedder.from_context(
        context.with_face_detection(detect), only, for_verification=True
    )
    scorers = {
        modality: create_pair_scorer(context.recognizer, modality) for modality in embedder.encoders
    }
    thresholds = {
        modality: scorer.compute_threshold(claim_rate) for modality, scorer in scorers.items()
    }
    samples = make_names_unique(
        [
            _create_single_sample(input_value, sample_rate)
            for input_value in (first_input, second_input)
        ]
    )
    modalities = frozenset(
        modality for modality in scorers if all(sample.has_modality(modality) for sample in samples)
    )
    if not modalities:
        expected_text = " or ".join(f"two {modality}s" for modality in scorers)
        media_descriptions = " and ".join(map(_describe_media_type, samples))
        raise PersidError(f"compare requires {expected_text}, but {media_descriptions}")
    results = list(
        embedder.iterate_sample_embeddings(
            [select_modalities(sample, modalities) for sample in samples]
        )
    )
    if errors := [error for result in results for error in result.errors]:
        raise PersidError("; ".join(errors))

    notes = tuple(note for result in results for note in list_verification_notes(result))
    scores = {}
    for modality, scorer in scorers.items():
        rows = [row for result in results for row in result.rows if row.modality is modality]
        if len(rows) == 2 and all(row.clear for row in rows):
            table = EmbeddingTable.from_rows(rows)
            vectors = scorer.standardize_embeddings(table.vectors)
            scores[modality] = min(1.0, float(vectors[0] @ vectors[1]))
            row_thresholds = scorer.compute_narrowband_thresholds(
                table.narrowband_seconds, claim_rate
            )
            thresholds[modality] = float(
                np.fmax(thresholds[modality], row_thresholds.prod() ** 0.5)
            )
    if not scores:
        raise PersidError(f"cannot compare the samples: {'; '.join(notes)}")
    weakest_modality = min(
        scores,
        key=lambda modality: (
            (scores[modality] - thresholds[modality]) / scorers[modality].impostor_std
        ),
    )
    score, threshold = scores[weakest_modality], thresholds[weakest_modality]
    return Comparison(score >= threshold, score, threshold, str(weakest_modality), notes)


def list_verification_notes(result: SampleEmbeddings) -> Iterator[str]:
    """Yield the notes of `result`, and one for each face that is not scored for its quality."""
    yield from result.notes
    for row in result.rows:
        if not row.clear:
            yield format_low_quality_note(row.file or row.sample)


def _create_single_sample(input_value: Any, sample_rate: int) -> Sample:
    sample, *other_samples = create_samples([input_value], sample_rate)
    if other_samples:
        raise PersidError(
            f"compare takes one sample on each side, got {len(other_samples) + 1}; "
            "use `persid cluster` to group many"
        )
    return sample


def _describe_media_type(sample: Sample) -> str:
    """Return a clause that states the media type of `sample`, or raise if it is not media."""
    name = (*list_input_files([sample]), sample.name)[0]
    if sample.voice and sample.voice.path and not detect_modality(sample.voice.path):
        read_header(sample.voice.path)  # This call raises a more specific error for a missing file.
        raise UnreadableFileError(name, "not an image or a recording")
    return f"{name} is {'an image' if sample.face else 'a recording'}"
