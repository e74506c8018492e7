"""Detection of enrollment samples that belong to another enrolled person."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from persid.backends.base import l2_normalize
from persid.backends.sample_table import SampleTable
from persid.calibration.llr import compute_llr_threshold
from persid.core.context import RunContext
from persid.core.interfaces import Recognizer
from persid.core.sample import Modality, Sample
from persid.core.scores import Floats
from persid.inference.galleries import get_galleries

# These are target rates of false matches. Each new person is one trial, but each of their later
# samples is another, and the outlier check protects those too.
_TEMPLATE_REFUSAL_RATE = 0.01
_TEMPLATE_WARNING_RATE = 0.04
_SAMPLE_REFUSAL_RATE = 0.001

Conflicts = dict[Sample, str]
"""For each conflicting sample, the other person whom it matches."""


class GalleryMatches(NamedTuple):
    """The newly enrolled samples that are identified as another person."""

    conflicts: Conflicts  # Matches that are confident, or of a sample that is suspect too.
    weak_matches: Conflicts  # The other matches.


class _Match(NamedTuple):
    """A new `sample` that matches `other_person`, alone or as part of its person's template."""

    sample: Sample
    other_person: str
    is_conflict: bool


def get_modality(sample: Sample) -> Modality:
    """Return the modality of a `sample` that has exactly one."""
    return Modality.FACE if sample.face else Modality.VOICE


def find_conflicts_by_scoring(
    recognizer: Recognizer, samples: Sequence[Sample], context: RunContext
) -> Conflicts:
    """Return the `samples` that `recognizer`, which has not enrolled them, identifies as others."""
    if not (samples and recognizer.calibrated and recognizer.people):
        return {}
    strict_recognizer = recognizer.with_target_rates(_SAMPLE_REFUSAL_RATE, None)
    columns = strict_recognizer.score(samples, context).get_identified_indices()
    return {
        sample: recognizer.people[column]
        for sample, column in zip(samples, columns, strict=True)
        if column >= 0 and recognizer.people[column] != sample.person
    }


def find_gallery_matches(recognizer: Recognizer, rows: Mapping[Sample, int]) -> GalleryMatches:
    """Return the samples that match another person, in a `recognizer` that has enrolled them.

    Checking after enrollment finds conflicts within the batch too, with one pass over the scores.
    A sample's own row does not distort the result: a suspect row is part of no template, and
    near-duplicate templates do not cancel each other.

    Args:
        recognizer: A recognizer whose galleries hold the samples as their latest batch.
        rows: The row of each sample, which has one modality, in its gallery.
    """
    matches = GalleryMatches({}, {})
    if not recognizer.calibrated or len(recognizer.people) < 2:
        return matches
    samples_by_person: dict[str, dict[Modality, list[Sample]]] = defaultdict(dict)
    for sample in rows:
        if not sample.background:
            samples_by_person[str(sample.person)].setdefault(get_modality(sample), []).append(
                sample
            )
    gallery_checker = _GalleryChecker(recognizer, rows)
    for person, samples in samples_by_person.items():
        for sample, other_person, is_conflict in gallery_checker.find_matches(person, samples):
            if is_conflict:
                matches.conflicts.setdefault(sample, other_person)
                matches.weak_matches.pop(sample, None)
            elif sample not in matches.conflicts:
                matches.weak_matches[sample] = other_person
    return matches


class _GalleryChecker:
    """Compares each person's newly enrolled samples with the other people's templates."""

    def __init__(self, recognizer: Recognizer, rows: Mapping[Sample, int]) -> None:
        self._recognizer = recognizer
        self._rows = rows
        self._tables = {
            modality: gallery.samples for modality, gallery in get_galleries(recognizer).items()
        }
        self._columns = {person: column for column, person in enumerate(recognizer.people)}
        # One count for both modalities prevents two new names from displacing each other.
        self._sample_counts = Counter(
            table.names[index]
            for table in self._tables.values()
            for index in table.person_indices[~table.suspect].tolist()
        )
        self._ranks = {
            modality: self._rank_people(table) for modality, table in self._tables.items()
        }

    def find_matches(
        self, person: str, samples: Mapping[Modality, list[Sample]]
    ) -> Iterator[_Match]:
        """Yield the matches of the new `samples` of `person` with other people."""
        column, template_llrs = self._columns[person], {}
        for modality, modality_samples in samples.items():
            table = self._tables[modality]
            rows = np.array([self._rows[sample] for sample in modality_samples])
            template_rows = rows[~table.suspect[rows]]
            if len(template_rows) == (~table.suspect[table.slices[person]]).sum() > 0:
                # The template consists of new samples alone, so it is checked as a whole.
                weights = table.weights[template_rows]
                template = l2_normalize(weights @ table.embeddings[template_rows])
                scores = self._recognizer.score_embeddings(
                    modality, template[None], [weights.sum()]
                )
                ranks = self._ranks[modality]
                template_llrs[modality] = np.where(ranks < ranks[column], scores.values[0], np.nan)
                modality_samples = list(compress(modality_samples, table.suspect[rows]))
            yield from self._match_samples(column, modality, modality_samples)
        if template_llrs:
            yield from self._match_templates(template_llrs, samples)

    def _match_samples(
        self, column: int, modality: Modality, samples: Sequence[Sample]
    ) -> Iterator[_Match]:
        """Yield the `samples` that are identified as another person than the one in `column`."""
        if not samples:
            return
        table, rows = self._tables[modality], [self._rows[sample] for sample in samples]
        scores = self._recognizer.score_embeddings(
            modality, table.embeddings[rows].astype(np.float32), table.weights[rows]
        )
        values = scores.values.copy()
        values[table.suspect[rows], column] = np.nan
        identified_columns = replace(scores, values=values).get_identified_indices()
        for sample, row, llrs, other_column in zip(
            samples, rows, values, identified_columns, strict=True
        ):
            if other_column not in (-1, column):
                is_confident = llrs[other_column] >= self._compute_threshold(_SAMPLE_REFUSAL_RATE)
                other_person = self._recognizer.people[other_column]
                yield _Match(sample, other_person, bool(is_confident or table.suspect[row]))

    def _match_templates(
        self, template_llrs: Mapping[Modality, Floats], samples: Mapping[Modality, list[Sample]]
    ) -> Iterator[_Match]:
        """Yield the `samples` of new templates that match a person who takes precedence.

        A face and a voice are fused, so that either can refute a moderate match of the other.
        """
        fused_llrs = np.nansum(list(template_llrs.values()), axis=0)
        # A moderate match of a face alone is more often a relative than a second name.
        has_voice = Modality.VOICE in template_llrs
        for llrs, target_rate, is_conflict in (
            *([(fused_llrs, _TEMPLATE_REFUSAL_RATE, True)] if has_voice else []),
            *((llrs, _SAMPLE_REFUSAL_RATE, True) for llrs in template_llrs.values()),
            (fused_llrs, _TEMPLATE_WARNING_RATE, False),
        ):
            other_column = np.nan_to_num(llrs).argmax()
            if not llrs[other_column] >= self._compute_threshold(target_rate):
                continue
            other_person = self._recognizer.people[other_column]
            for modality, modality_llrs in template_llrs.items():
                # Each modality belongs to that person, unless its score is evidence against that.
                if not modality_llrs[other_column] < 0:
                    for sample in samples[modality]:
                        yield _Match(sample, other_person, is_conflict)

    def _compute_threshold(self, target_rate: float) -> float:
        return compute_llr_threshold(target_rate, len(self._columns))

    def _rank_people(self, table: SampleTable) -> Floats:
        """Rank the people of `table`: enrolled earlier, then with more samples, then by name."""
        ranks = np.full(len(self._columns), np.inf)
        if len(table):
            starts = [row_slice.start for row_slice in table.slices.values()]
            batch_indices = np.where(table.suspect, len(table), table.batch_indices)
            first_batches = np.minimum.reduceat(batch_indices, starts)
            sample_counts = np.array([self._sample_counts[name] for name in table.names])
            for rank, index in enumerate(np.lexsort((-sample_counts, first_batches)).tolist()):
                if (column := self._columns.get(table.names[index])) is not None:
                    ranks[column] = rank
        return ranks
