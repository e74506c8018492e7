"""Hashes of the content that a model was trained on or has enrolled.

They keep a model from being tested on its training data, and a sample from being enrolled twice.
A sample hash is a prefix of the digest of the decoded content. For a face in a whole photo, `@`
and the center of its box follow, because one photo may serve for several people.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from persid.core.hashing import compute_fingerprint
from persid.core.names import format_name_list
from persid.core.sample import AudioSource, Box, ImageSource, Sample

SAMPLE_HASHES_KEY = "trained_on"
"""The metadata key of the sample hashes. They are grouped by person, and removed with them."""

SAMPLE_ID_LENGTH = 12
_DIGEST_PREFIX_LENGTH = 12

SampleHashes = Mapping[str, Sequence[str]]


def compute_sample_hash(source: ImageSource | AudioSource) -> str:
    """Return the sample hash of a preprocessed `source`."""
    prefix = source.digest[:_DIGEST_PREFIX_LENGTH]
    if isinstance(source, ImageSource) and source.box:
        x, y = source.box.center
        return f"{prefix}@{x:.0f},{y:.0f}"
    return prefix


def derive_sample_id(sample_hash: str) -> str:
    """Return the hexadecimal ID of the sample with `sample_hash`."""
    return compute_fingerprint(sample_hash)[:SAMPLE_ID_LENGTH]


def compute_sample_id(source: ImageSource | AudioSource) -> str:
    """Return the ID of a preprocessed `source`. Segments of one recording have different IDs."""
    offset = f"+{source.start:.3f}" if isinstance(source, AudioSource) and source.start else ""
    return derive_sample_id(compute_sample_hash(source) + offset)


def collect_sample_hashes(
    samples: Iterable[Sample], existing_hashes: SampleHashes | None = None
) -> SampleHashes:
    """Return `existing_hashes` extended with the hashes of labeled `samples`."""
    hashes = dict(existing_hashes or {})
    added_hashes: dict[str, set[str]] = defaultdict(set)
    for sample in samples:
        sources = [source for source in (sample.face, sample.voice) if source]
        added_hashes[sample.person or ""].update(map(compute_sample_hash, sources))
    for person, person_hashes in added_hashes.items():
        hashes[person] = sorted(person_hashes.union(hashes.get(person, ())))
    return hashes


class SampleHashIndex:
    """A lookup from a sample hash to the person under whom the content was learned."""

    def __init__(self, hashes: SampleHashes) -> None:
        self._people_by_digest: dict[str, dict[str, str]] = defaultdict(dict)
        for person, person_hashes in hashes.items():
            for sample_hash in person_hashes:
                self.add(sample_hash, person)

    def add(self, sample_hash: str, person: str) -> None:
        """Record that `sample_hash` belongs to `person`."""
        digest, _, position = sample_hash.partition("@")
        self._people_by_digest[digest][position] = person

    def find_person(self, sample_hash: str, box: Box | None = None) -> str | None:
        """Return the person of `sample_hash`. A hash without a position covers its whole file.

        With the face's `box`, a nearby position matches too, because positions vary with the
        detector's version and device.
        """
        digest, _, position = sample_hash.partition("@")
        people = self._people_by_digest.get(digest, {})
        if not position:
            return next(iter(people.values()), None)
        nearby_positions = (
            other_position
            for other_position in filter(None, people)
            if box and box.is_centered_near(*map(float, other_position.split(",")))
        )
        return next(
            (people[key] for key in (position, *nearby_positions, "") if key in people), None
        )


def find_training_overlap(metadata: Mapping[str, Any], samples: Iterable[Sample]) -> list[str]:
    """Return the names of the `samples` whose content is recorded in a model's `metadata`."""
    index = SampleHashIndex(metadata.get(SAMPLE_HASHES_KEY, {}))
    return [
        sample.name
        for sample in samples
        if any(
            source
            and index.find_person(
                compute_sample_hash(source), sample.face.box if sample.face else None
            )
            for source in (sample.face, sample.voice)
        )
    ]


def format_leakage_warning(sample_names: Sequence[str], sample_count: int) -> str:
    """Return the note for metrics on `sample_count` samples that include `sample_names`."""
    return (
        f"{len(sample_names)} of the {sample_count} samples were in training, so these metrics "
        f"are too optimistic: {format_name_list(sample_names)}"
    )
