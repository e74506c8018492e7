"""A recognizer that keeps every enrolled sample and derives its templates from them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.backends.base import l2_normalize
from persid.backends.cosine import CosineGallery
from persid.backends.embedding_recognizer import EncoderRecognizer
from persid.backends.outliers import find_outliers
from persid.backends.sample_table import SampleRow, SampleTable, Templates
from persid.backends.speaker_gallery import SpeakerGallery
from persid.core.context import RunContext
from persid.core.interfaces import EmbeddingStatistics, Vectors
from persid.core.parallel import thread_map
from persid.core.registry import serializable
from persid.core.sample import ImageSource, Modality, Sample
from persid.data.sample_hashes import compute_sample_id
from persid.encoders.face_quality import assess_faces
from persid.features.bandwidth import is_narrowband
from persid.media.sources import SpooledPath

_BATCH_SIZE = 64
_HALF_RELIABILITY_SECONDS = 2.0  # The speech duration at which an embedding's reliability is 0.5.


@serializable("gallery_recognizer")
@dataclass(frozen=True)
class GalleryRecognizer(EncoderRecognizer):
    """A fixed encoder with an editable gallery.

    Scores depend only on the rows of `samples`, so a corrected gallery scores exactly as one that
    was built without the mistake. Suspect samples are kept, and are not part of any template. A
    person whose samples are all suspect has no score.

    Attributes:
        backend: An empty gallery that holds the scoring settings.
        min_similarity: The cosine with their person's other samples below which a face, or a
            long recording, is suspect.
        samples: The enrolled samples.
        background_people: People who take part in score normalization and are never identified.
    """

    backend: CosineGallery | SpeakerGallery
    min_similarity: float
    samples: SampleTable = field(default_factory=SampleTable)
    background_people: frozenset[str] = frozenset()

    @cached_property
    @override
    def people(self) -> tuple[str, ...]:
        return tuple(name for name in self.samples.names if name not in self.background_people)

    @property
    @override
    def requires_negatives(self) -> bool:
        return False

    @property
    @override
    def impostor_means(self) -> Vectors | float:
        gallery = self._gallery
        return self._expand_columns(gallery.impostor_means, 0.0) if gallery.people else 0.0

    @override
    def get_embedding_statistics(self, modality: Modality) -> EmbeddingStatistics:
        return self.backend.embedding_statistics

    def enroll(self, samples: Sequence[Sample], context: RunContext) -> Self:
        """Return a copy with `samples` added as confirmed. `review_samples` can undo that."""
        modality = self.encoder.modality
        samples = [
            sample.select_modality(modality)
            for sample in samples
            if sample.person is not None and sample.has_modality(modality)
        ]
        rows: list[SampleRow] = []
        starts = range(0, len(samples), _BATCH_SIZE)
        for start in context.track_progress(starts, "Enrolling"):
            batch = samples[start : start + _BATCH_SIZE]
            rows += filter(None, thread_map(partial(self._encode_row, context=context), batch))
        people = {row.person for row in rows}
        background_people = {sample.person for sample in samples if sample.background} & people
        updated_recognizer = replace(self, background_people=self.background_people - people)
        return updated_recognizer._replace_samples(
            self.samples.append(rows), people, background_people
        )

    @override
    def remove(self, *people: str) -> Self:
        mask = np.ones(len(self.samples), bool)
        for person in people:
            mask[self.samples.slices.get(person, slice(0, 0))] = False
        return self._replace_samples(self.samples.select(mask), ())

    def rename(self, old_name: str, new_name: str) -> Self:
        """Return a copy in which `old_name`'s samples belong to `new_name`, who may exist."""
        if old_name not in self.samples.slices:
            return self
        is_background = old_name in self.background_people and new_name not in self.people
        samples = self.samples.relabel(old_name, new_name)
        return self._replace_samples(samples, [new_name], [new_name] if is_background else [])

    def remove_samples(self, rows: Collection[int]) -> Self:
        """Return a copy without these `rows` of `samples`, with suspects determined again."""
        mask = self._create_row_mask(rows)
        return self._replace_samples(self.samples.select(~mask), self._list_row_people(mask))

    def review_samples(self, rows: Collection[int], *, forced: bool = False) -> Self:
        """Return a copy in which `rows` are unconfirmed, and so may become suspect.

        `forced` records that the rows were not checked against other people.
        """
        mask, table = self._create_row_mask(rows), self.samples
        table = replace(
            table, confirmed=table.confirmed & ~mask, forced=table.forced | (mask & forced)
        )
        return self._replace_samples(table, self._list_row_people(mask))

    def confirm_samples(self, rows: Collection[int]) -> Self:
        """Return a copy in which `rows` are confirmed, and so are part of their templates.

        Their people's samples that are not suspect are confirmed too. Otherwise they would become
        suspect as outliers among `rows`.
        """
        mask, table = self._create_row_mask(rows), self.samples
        is_same_person = np.isin(table.person_indices, table.person_indices[mask])
        table = replace(table, confirmed=table.confirmed | mask | (is_same_person & ~table.suspect))
        return self._replace_samples(table, self._list_row_people(mask))

    def _score_valid_embeddings(self, vectors: Vectors, seconds: ArrayLike | None) -> Vectors:
        if not self._gallery.people:
            return np.full((len(vectors), len(self.people)), np.nan, np.float32)
        scores = self._gallery.score(self.encoder.remove_nuisance(vectors), seconds)
        return self._expand_columns(scores, np.nan)

    @cached_property
    def _gallery(self) -> CosineGallery | SpeakerGallery:
        """The templates: each person's weighted mean over the samples that are not suspect."""
        table = self.samples
        if not len(table):
            return self.backend
        weights = np.where(table.suspect, np.float32(0), table.weights)
        starts = [rows.start for rows in table.slices.values()]
        total_weights = np.add.reduceat(weights, starts)
        sums = np.array([weights[rows] @ table.embeddings[rows] for rows in table.slices.values()])
        has_template = total_weights > 0
        means = sums[has_template] / total_weights[has_template, None]
        names = np.array(table.names, object)
        narrowband_weights = np.add.reduceat(weights * table.narrowband, starts)
        templates = Templates(
            names=tuple(names[has_template]),
            # Not renormalized: a template that loses its nuisance component is less reliable.
            mean_embeddings=self.encoder.remove_nuisance(means),
            total_weights=total_weights[has_template],
            narrowband_fractions=np.divide(
                narrowband_weights[has_template], total_weights[has_template], dtype=np.float32
            ),
            background_people=self.background_people,
            secondary_people=frozenset(names[np.logical_and.reduceat(table.forced, starts)]),
        )
        return self.backend.with_templates(templates)

    def _expand_columns(self, values: Vectors | float, fill_value: float) -> Vectors:
        """Insert `fill_value` along the last axis for each person who has no template."""
        values = np.asarray(values, np.float32)
        if len(self._gallery.people) == len(self.people):
            return values
        scored_people = set(self._gallery.people)
        expanded_values = np.full((*values.shape[:-1], len(self.people)), fill_value, np.float32)
        expanded_values[..., [name in scored_people for name in self.people]] = values
        return expanded_values

    def _encode_row(self, sample: Sample, context: RunContext) -> SampleRow | None:
        """Return the row for a `sample` of one modality, or None if it has no usable embedding."""
        source = sample.face or sample.voice
        assert source is not None and sample.person is not None
        vectors, weights = self.encoder.encode_for_enrollment([sample], context)
        is_usable = np.isfinite(vectors[:, 0]) & (weights > 0)
        if not is_usable.any():
            return None
        weight = float(weights[is_usable].sum())
        embedding = weights[is_usable] @ l2_normalize(vectors[is_usable]) / weight
        file: Path | None = None if isinstance(source.path, SpooledPath) else source.path
        row = SampleRow(sample.person, compute_sample_id(source), embedding, weight, file=file)
        if not isinstance(source, ImageSource):
            # The encoder weights a recording by its seconds of speech, which is also its quality.
            span = (
                source.span
                if source.array is not None
                else (source.start, source.start + source.duration)
            )
            narrowband = is_narrowband(source, context.cache)
            return row._replace(quality=weight, span=span, narrowband=narrowband)
        _, [quality] = assess_faces(self.encoder, [sample], context)
        # The box of a face from a video refers to a crop, not to the frame.
        box = source.box[:4] if source.box and not source.span else None
        return row._replace(quality=quality, box=box, span=source.span)

    def _replace_samples(
        self,
        table: SampleTable,
        changed_people: Iterable[str],
        added_background_people: Iterable[str | None] = (),
    ) -> Self:
        """Return a copy that holds `table`, with the suspects of `changed_people` recomputed."""
        is_suspect = table.suspect.copy()
        for rows in filter(None, map(table.slices.get, changed_people)):
            is_suspect[rows] = find_outliers(
                table.embeddings[rows].astype(np.float32),
                self._compute_similarity_thresholds(table.weights[rows]),
                table.confirmed[rows],
                table.batch_indices[rows],
            )
        background_people = {*self.background_people, *added_background_people}
        return replace(
            self,
            samples=replace(table, suspect=is_suspect),
            background_people=frozenset(name for name in table.names if name in background_people),
        )

    def _compute_similarity_thresholds(self, weights: Vectors) -> Vectors:
        """Return `min_similarity` per sample, lowered for short speech (`weights`, in seconds)."""
        if self.encoder.modality is Modality.FACE:
            return np.full_like(weights, self.min_similarity)
        reliabilities = weights / (weights + _HALF_RELIABILITY_SECONDS)
        return np.asarray(self.min_similarity * np.sqrt(reliabilities), np.float32)

    def _create_row_mask(self, rows: Collection[int]) -> NDArray[np.bool_]:
        mask = np.zeros(len(self.samples), bool)
        mask[list(rows)] = True
        return mask

    def _list_row_people(self, mask: NDArray[np.bool_]) -> list[str]:
        return [self.samples.names[index] for index in np.unique(self.samples.person_indices[mask])]
