"""Searching a collection or its index for one person, by name or by example."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persid.calibration.pair_scorer import create_pair_scorer
from persid.clustering.identity_clustering import compute_member_similarities
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, Modality
from persid.core.scores import Floats
from persid.formats.embeddings import (
    Embedding,
    Embeddings,
    EmbeddingTable,
    create_tables,
    read_embedding_tables,
)
from persid.inference.cluster_results import EmbeddingResult
from persid.inference.comparison import list_verification_notes
from persid.inference.context import InferenceContext
from persid.inference.embedding import Embedder
from persid.inference.inputs import create_samples, is_path
from persid.inference.stored_embeddings import (
    list_interruption_notes,
    partition_inputs,
    validate_encoder_id,
)

_BATCH_SIZE = 4096
_MAX_SCORE_COUNT = 1 << 21  # The product of rows and people that is scored at a time.
_DEFAULT_TARGET_FPIR = 0.01

_TableScorer = Callable[[EmbeddingTable], tuple[Floats, NDArray[np.bool_]]]
"""Returns the score of each row of a table, and whether the row is a match."""


@dataclass(frozen=True, slots=True)
class SearchMatch(EmbeddingResult):
    """One face or one recording that matches a search.

    Attributes:
        score: The log-likelihood ratio in a search by name, or the cosine in a search by example.
    """

    score: float

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `--format json` prints."""
        values = {key: getattr(self, key) for key in ("sample", "files", "box", "score")}
        return values | {"modality": str(self.embedding.modality), "time": self.embedding.time}


@dataclass(frozen=True)
class SearchResults(Sequence[SearchMatch]):
    """A sequence of matches in descending order of score.

    Attributes:
        matches: The matching faces and recordings.
        searched_count: The number of faces and recordings that were scored.
        errors: A message for each file that could not be read.
        notes: Messages about readable files, such as those without a usable face or speech.
    """

    matches: tuple[SearchMatch, ...] = field(repr=False)
    searched_count: int = 0
    errors: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.matches)

    def __getitem__(self, index: Any) -> Any:
        return self.matches[index]


def search_samples(
    context: InferenceContext,
    *inputs: Any,
    like: Any = None,
    person: str | None = None,
    only: str | None = None,
    stranger_rate: float | None = None,
    detect: bool | None = None,
    sample_rate: int = SAMPLE_RATE,
) -> SearchResults:
    """Return the faces and recordings of one person in `inputs`. See `Model.search`."""
    if (like is None) == (person is None):
        raise PersidError(
            "specify exactly one of like (--like FILE) and person (--person NAME), got "
            + ("neither" if like is None else "both")
        )
    context = context.with_face_detection(detect)
    embedder = Embedder.from_context(context, only)
    notes: list[str] = []
    if person is None:
        examples = _embed_examples(context, like, only, sample_rate, notes)
        score_table = _create_example_scorer(context, examples, stranger_rate, notes)
        encoders = {modality: embedder.encoders[modality] for modality in examples}
        embedder = Embedder(context, encoders)
    else:
        score_table = _create_person_scorer(context.with_error_rates(stranger_rate), person)

    stored_inputs, media_inputs = partition_inputs(inputs)
    tables = [
        table
        for stored_input in stored_inputs
        for table in _load_tables(stored_input, embedder, notes)
    ]
    new_embeddings = Embeddings(())
    if media_inputs or not stored_inputs:
        new_embeddings = embedder.collect_embeddings(create_samples(media_inputs, sample_rate))
        tables += create_tables(new_embeddings.rows)
    elif not tables:
        notes.append(f"the inputs contain no {' or '.join(embedder.encoders)} embeddings")

    matches: dict[object, SearchMatch] = {}
    for table in tables:
        scores, is_match = score_table(table)
        indices = np.flatnonzero(is_match & table.is_high_quality)
        for row, score in zip(table.create_rows(indices), scores[indices].tolist(), strict=True):
            matches.setdefault(_get_row_key(row), SearchMatch(row, score))
    notes += new_embeddings.notes
    quality_masks = list(_generate_distinct_quality_masks(tables))
    if low_quality_count := sum(int((~is_high_quality).sum()) for is_high_quality in quality_masks):
        notes.append(f"faces whose quality is too low to identify: {low_quality_count:,}")
    return SearchResults(
        tuple(sorted(matches.values(), key=lambda match: -match.score)),
        sum(int(is_high_quality.sum()) for is_high_quality in quality_masks),
        new_embeddings.errors,
        tuple(notes),
    )


def identify_table(context: InferenceContext, table: EmbeddingTable) -> tuple[NDArray[Any], Floats]:
    """Identify each row of `table` on its own, at the model's target rate.

    Returns each row's index into the model's people, or -1 if it is unknown or its quality is too
    low, and the score of its top candidate.
    """
    recognizer, row_count = context.recognizer, len(table.vectors)
    if not recognizer.calibrated:
        raise PersidError(
            "this model is not calibrated, so it cannot reject unknown people; train it with "
            "calibration=default"
        )
    person_indices, top_scores = np.full(row_count, -1), np.full(row_count, np.nan)
    if not recognizer.people:
        return person_indices, top_scores
    batch_size = max(1, min(_BATCH_SIZE, _MAX_SCORE_COUNT // len(recognizer.people)))
    for rows in _generate_batches(row_count, batch_size):
        seconds = None if table.seconds is None else table.seconds[rows]
        scores = recognizer.score_embeddings(table.modality, table.vectors[rows], seconds)
        person_indices[rows] = scores.get_identified_indices()
        top_scores[rows] = np.fmax.reduce(scores.values, axis=1)
    person_indices[~table.is_high_quality], top_scores[~table.is_high_quality] = -1, np.nan
    return person_indices, top_scores


def _get_row_key(row: Embedding) -> object:
    """Return a key that is equal for the face or voice `row` in overlapping indexes."""
    # In-memory inputs of separate calls have the same names, such as `image-1`.
    source = row.file or (row.sample, row.vector.tobytes())
    return source, row.modality, row.box, row.time


def _generate_distinct_quality_masks(
    tables: Sequence[EmbeddingTable],
) -> Iterator[NDArray[np.bool_]]:
    """Yield `is_high_quality` of each of `tables`, without the rows that an earlier table has."""
    for modality in Modality:
        modality_tables = [table for table in tables if table.modality is modality]
        if len(modality_tables) == 1:  # Creating every row would take longer than the search.
            yield modality_tables[0].is_high_quality
            continue
        seen_keys: set[object] = set()
        for table in modality_tables:
            keys = list(map(_get_row_key, table.create_rows()))
            yield table.is_high_quality[np.array([key not in seen_keys for key in keys], bool)]
            seen_keys.update(keys)


def _generate_batches(row_count: int, batch_size: int) -> Iterator[slice]:
    return (slice(start, start + batch_size) for start in range(0, row_count, batch_size))


def _create_person_scorer(context: InferenceContext, person: str) -> _TableScorer:
    person_index = context.recognizer.people.index(context.resolve_person_name(person))

    def score_table(table: EmbeddingTable) -> tuple[Floats, NDArray[np.bool_]]:
        person_indices, scores = identify_table(context, table)
        return scores, person_indices == person_index

    return score_table


def _embed_examples(
    context: InferenceContext, like: Any, only: str | None, sample_rate: int, notes: list[str]
) -> dict[Modality, list[Embedding]]:
    """Return the embeddings of the examples `like` by modality, and add to `notes`."""
    embedder = Embedder.from_context(context, only, for_verification=True)
    examples: dict[Modality, list[Embedding]] = {}
    for sample_embeddings in embedder.iterate_sample_embeddings(
        create_samples([like], sample_rate)
    ):
        if sample_embeddings.errors:
            raise PersidError("; ".join(sample_embeddings.errors))
        notes += list_verification_notes(sample_embeddings)
        # The speaker in a video may be behind the camera, so only its face is an example.
        track_rows = [row for row in sample_embeddings.rows if row.time is not None]
        for row in track_rows or sample_embeddings.rows:
            if row.clear:
                examples.setdefault(row.modality, []).append(row)
    if not examples:
        raise PersidError(f"the search has no usable example: {'; '.join(notes)}")
    return examples


def _create_example_scorer(
    context: InferenceContext,
    examples: dict[Modality, list[Embedding]],
    stranger_rate: float | None,
    notes: list[str],
) -> _TableScorer:
    """Return a scorer by the mean cosine with `examples`, and add to `notes` if two mismatch."""
    if stranger_rate is None:
        target_rates = context.recognizer.describe_thresholds().get("aims", {})
        stranger_rate = target_rates.get("strangers_named", _DEFAULT_TARGET_FPIR)
    scorers = {modality: create_pair_scorer(context.recognizer, modality) for modality in examples}
    thresholds = {
        modality: scorer.compute_threshold(stranger_rate, "stranger_rate")
        for modality, scorer in scorers.items()
    }
    queries, query_thresholds = {}, {}
    for modality, scorer in scorers.items():
        example_table = EmbeddingTable.from_rows(examples[modality])
        query_thresholds[modality] = np.fmax.reduce(
            scorer.compute_narrowband_thresholds(example_table.narrowband_seconds, stranger_rate)
        )
        vectors = scorer.standardize_embeddings(example_table.vectors)
        queries[modality] = vectors.mean(axis=0)
        similarities = compute_member_similarities(vectors, np.zeros(len(vectors), np.intp))
        if (similarities < scorer.compute_threshold()).any():  # A single example has NaN.
            notes.append(
                f"the {len(vectors)} {modality} examples do not all match each other, so matches "
                "may be missed or mixed; use examples of one person"
            )

    def score_table(table: EmbeddingTable) -> tuple[Floats, NDArray[np.bool_]]:
        scorer, scores = scorers[table.modality], np.empty(len(table.vectors))
        query = queries[table.modality]
        for rows in _generate_batches(len(scores), _BATCH_SIZE):
            scores[rows] = scorer.standardize_embeddings(table.vectors[rows]) @ query
        row_thresholds = scorer.compute_narrowband_thresholds(
            table.narrowband_seconds, stranger_rate
        )
        pair_thresholds = np.sqrt(row_thresholds * query_thresholds[table.modality])
        return scores.clip(max=1), scores >= np.fmax(pair_thresholds, thresholds[table.modality])

    return score_table


def _load_tables(input_value: Any, embedder: Embedder, notes: list[str]) -> list[EmbeddingTable]:
    """Return the tables of a stored `input_value` that `embedder` covers, and add to `notes`."""
    if is_path(input_value):
        tables, pending_count = read_embedding_tables(Path(input_value).expanduser())
    else:
        tables, pending_count = create_tables(input_value.rows), input_value.pending_count
    notes += list_interruption_notes(input_value, pending_count)
    tables = [table for table in tables if table.modality in embedder.encoders]
    for table in tables:
        validate_encoder_id(embedder, table.modality, table.encoder, input_value)
    return tables
