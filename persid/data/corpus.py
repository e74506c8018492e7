"""A loaded dataset: preprocessed, deduplicated, and with usable files for every person."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Protocol

from persid.core.cache import Cache
from persid.core.errors import PersidError, UnreadableFileError
from persid.core.hashing import compute_file_digest, compute_fingerprint
from persid.core.names import format_name_list
from persid.core.parallel import thread_map
from persid.core.sample import AudioSource, ImageSource, Sample, list_people
from persid.data.deduplication import DuplicateError, remove_duplicates
from persid.data.discovery import make_names_unique
from persid.detection.detectors import DEFAULT_DETECTORS, Detectors
from persid.detection.preprocessing import NoFaceError, preprocess_samples
from persid.media.file_checks import read_header
from persid.media.media_type import describe_unused_audio_tracks

BACKGROUND_LABEL = "_background"
SPLIT_ALIASES = {
    "train": "train",
    "training": "train",
    "dev": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
    "test": "test",
    "testing": "test",
}

_BATCH_SIZE = 1024  # The number of files per `thread_map` call, which bounds the task queue.


@dataclass(frozen=True)
class Corpus:
    """The labeled samples of a dataset, with what was skipped while loading them.

    Attributes:
        samples: The preprocessed samples.
        file_errors: An error for each unreadable or duplicate file.
        notes: Messages for the user about how the dataset was interpreted.
        synthetic: Whether the samples are generated.
        target: The only enrolled person of a target/non-target task.
        unread_samples: Samples that have only a modality with no detector.
        listed_samples: The samples as the dataset listed them, before any file was read.
    """

    samples: Sequence[Sample]
    file_errors: Sequence[UnreadableFileError] = ()
    notes: Sequence[str] = ()
    synthetic: bool = False
    target: str | None = None
    unread_samples: Sequence[Sample] = ()
    listed_samples: Sequence[Sample] = ()

    @property
    def unreadable_file_errors(self) -> list[UnreadableFileError]:
        """The errors of the skipped files, except those of redundant copies."""
        return [error for error in self.file_errors if not isinstance(error, DuplicateError)]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, names, labels, sessions, splits and conditions.

        The root directory, the detectors and the modalities that were read do not affect it.
        """
        batches = batched(self.listed_samples or self.samples, _BATCH_SIZE, strict=False)
        rows = (row for batch in batches for row in thread_map(_describe_sample, batch))
        return compute_fingerprint(self.target, *rows)


def _describe_sample(sample: Sample) -> tuple[tuple[object, ...], list[str | None]]:
    labels = sample.name, sample.person, sample.background, sample.session, sample.split
    content_hashes = [_hash_content(sample.face), _hash_content(sample.voice)]
    return (*labels, sorted(sample.conditions.items())), content_hashes


def _hash_content(source: ImageSource | AudioSource | None) -> str | None:
    if source is None or source.path is None:
        return source.key if source else None
    try:
        read_header(source.path)  # This call raises for a pipe, on which hashing would block.
        return compute_fingerprint(compute_file_digest(source.path), source.key)
    except UnreadableFileError, OSError:
        return None


class Dataset(Protocol):
    """The settings of a `dataset=` choice."""

    def load(self, cache: Cache, detectors: Detectors = DEFAULT_DETECTORS) -> Corpus:
        """Read the dataset's files, run `detectors` on them and return the corpus."""
        ...


def build_corpus(
    listed_samples: Sequence[Sample],
    cache: Cache,
    detectors: Detectors,
    notes: Sequence[str] = (),
    target: str | None = None,
) -> Corpus:
    """Preprocess and deduplicate `listed_samples`, and raise if a person has no usable file."""
    listed_samples = make_names_unique(listed_samples)
    readable_samples, unread_samples = partition_by_detectors(detectors, listed_samples)
    preprocessing_result = preprocess_samples(
        readable_samples, cache, detectors, keep_faceless=True
    )
    samples, duplicate_errors = remove_duplicates(preprocessing_result.samples, cache)
    errors = [*preprocessing_result.errors, *duplicate_errors]
    faceless_paths = {error.name for error in errors if isinstance(error, NoFaceError)}
    usable_samples = [
        sample
        for sample in samples
        if sample.voice or (sample.face and str(sample.face.path) not in faceless_paths)
    ]
    _check_every_person_has_files(readable_samples, usable_samples, errors)
    return Corpus(
        samples,
        file_errors=[error for error in errors if not isinstance(error, NoFaceError)],
        notes=[
            *notes,
            *_list_face_notes(samples),
            *_list_audio_track_notes(samples),
            *_list_label_notes(samples),
        ],
        target=target,
        unread_samples=unread_samples,
        listed_samples=listed_samples,
    )


def partition_by_detectors(
    detectors: Detectors, samples: Iterable[Sample]
) -> tuple[list[Sample], list[Sample]]:
    """Return the samples with a modality that `detectors` covers, and the other samples."""
    readable_samples, unread_samples = [], []
    for sample in samples:
        if (sample.face and detectors.face) or (sample.voice and detectors.speech):
            readable_samples.append(sample)
        else:
            unread_samples.append(sample)
    return readable_samples, unread_samples


def _list_face_notes(samples: Sequence[Sample]) -> Iterator[str]:
    faces = {sample.name: sample.face for sample in samples if sample.face}
    if names := [name for name, face in faces.items() if face.other_faces]:
        yield (
            "several faces were detected; training uses the one that matches the label, and "
            f"testing the dominant one: {format_name_list(names)}"
        )
    if names := [name for name, face in faces.items() if face.empty]:
        yield (
            "no face was found, so training skips the image and testing counts it as a miss: "
            f"{format_name_list(names)}"
        )
    names = [name for name, face in faces.items() if face.unconfirmed]
    # In a corpus of face crops, a missing detection is expected.
    if names and any(face.box for face in faces.values()):
        yield f"no face was found, so the whole image is used as a crop: {format_name_list(names)}"


def _list_audio_track_notes(samples: Sequence[Sample]) -> Iterator[str]:
    paths = dict.fromkeys(sample.voice.path for sample in samples if sample.voice)
    for batch in batched(filter(None, paths), _BATCH_SIZE, strict=False):
        yield from filter(None, thread_map(describe_unused_audio_tracks, batch))


def _list_label_notes(samples: Sequence[Sample]) -> Iterator[str]:
    people = list_people(samples)
    if any(sample.split == "train" for sample in samples):
        trained_people = set(
            list_people(sample for sample in samples if sample.split in ("train", None))
        )
        if untrained_people := [person for person in people if person not in trained_people]:
            yield (
                "not in the train split, so unknown under protocol=holdout: "
                f"{format_name_list(untrained_people)}"
            )
    spellings = defaultdict(list)
    for person in people:
        spellings[person.casefold()].append(person)
    for names in spellings.values():
        if len(names) > 1:
            yield f"{' and '.join(names)} differ only in case, and are treated as different people"


def _check_every_person_has_files(
    listed_samples: Sequence[Sample],
    usable_samples: Sequence[Sample],
    errors: Sequence[UnreadableFileError],
) -> None:
    for splits, file_noun in (
        ((None, "train", "dev", "test"), "file"),
        ((None, "train"), "training file"),
    ):
        covered_people = set(
            list_people(sample for sample in usable_samples if sample.split in splits)
        )
        split_samples = [sample for sample in listed_samples if sample.split in splits]
        if missing_people := [
            person for person in list_people(split_samples) if person not in covered_people
        ]:
            paths = {
                str(source.path)
                for sample in split_samples
                if sample.person == missing_people[0]
                for source in (sample.face, sample.voice)
                if source
            }
            first_error = next(error for error in errors if error.name in paths)
            raise PersidError(
                f"no usable {file_noun} is left for {format_name_list(missing_people)}. "
                f"{first_error}"
            )
