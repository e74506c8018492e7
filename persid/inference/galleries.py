"""Access to the editable galleries inside a recognizer, and the listing of their samples."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from persid.backends.gallery_recognizer import GalleryRecognizer
from persid.backends.outliers import compute_leave_one_out_similarities
from persid.calibration.fusion import Fusion
from persid.core.errors import PersidError
from persid.core.hashing import compute_file_digest
from persid.core.interfaces import Recognizer
from persid.core.names import get_natural_sort_key
from persid.core.sample import Modality
from persid.data.sample_hashes import SAMPLE_ID_LENGTH


@dataclass(frozen=True)
class EnrolledSample:
    """One face or recording in a model's gallery.

    Attributes:
        id: A stable, content-derived ID for `Model.remove`.
        person: The name under which the sample is enrolled.
        modality: `face` or `voice`.
        file: The absolute path at enrollment, or None if the sample did not come from a file.
        digest: The first 16 hexadecimal digits of that file's SHA-256 at enrollment.
        box: Left, top, width and height of the face in its photo, or None for a face crop.
        start: The start time in a recording or a video, in seconds. For one of several speakers,
            `start` and `end` give the longest excerpt of their speech.
        end: The end time in seconds.
        quality: For a face, the face quality, where 1 is the lowest usable value. For a voice, its
            seconds of speech.
        similarity: The cosine with the mean of the person's other non-suspect samples of this
            modality, or None for an only sample.
        suspect: Whether it is unused because it is an outlier among the person's samples.
    """

    id: str
    person: str
    modality: str
    file: str | None
    digest: str | None
    box: tuple[float, ...] | None
    start: float | None
    end: float | None
    quality: float | None
    similarity: float | None
    suspect: bool

    def as_dict(self) -> dict[str, Any]:
        """Return the entry that `persid samples --format json` prints."""
        return asdict(self)

    def is_file_unchanged(self) -> bool:
        """Return whether `file` still exists with the content that was enrolled."""
        if not (self.file and self.digest and Path(self.file).is_file()):
            return False
        try:
            return compute_file_digest(Path(self.file)).startswith(self.digest)
        except OSError:
            return False


def get_galleries(recognizer: Recognizer) -> dict[Modality, GalleryRecognizer]:
    """Return the parts of `recognizer` that keep their samples, by modality."""
    members = recognizer.members.values() if isinstance(recognizer, Fusion) else [recognizer]
    return {
        member.encoder.modality: member
        for member in members
        if isinstance(member, GalleryRecognizer)
    }


def require_galleries(recognizer: Recognizer, operation: str) -> dict[Modality, GalleryRecognizer]:
    """Return `get_galleries(recognizer)`, or raise an error about `operation` if there is none."""
    if galleries := get_galleries(recognizer):
        return galleries
    raise create_no_samples_error(operation)


def create_no_samples_error(operation: str) -> PersidError:
    """Return the error for an `operation` that needs samples which the model does not keep."""
    return PersidError(
        f"cannot {operation}: a model trained from scratch keeps each person's template, and not "
        "the samples that it was computed from. Remove the person and enroll the correct files, "
        "or use a model from `persid new`"
    )


def replace_galleries(
    recognizer: Recognizer, galleries: Mapping[Modality, GalleryRecognizer]
) -> Recognizer:
    """Return `recognizer` with `galleries` in place of its own galleries of those modalities."""
    if isinstance(recognizer, GalleryRecognizer):
        return galleries.get(recognizer.encoder.modality, recognizer)
    if isinstance(recognizer, Fusion):
        members = {
            name: replace_galleries(member, galleries)
            for name, member in recognizer.members.items()
        }
        return replace(recognizer, members=members)
    return recognizer


def format_sample_id(sample_id: int) -> str:
    """Return the text form of `sample_id`, an entry of `SampleTable.sample_ids`."""
    return f"{sample_id:0{SAMPLE_ID_LENGTH}x}"


def list_enrolled_samples(
    recognizer: Recognizer, person: str | None = None
) -> list[EnrolledSample]:
    """Return the samples of `person` or of all people, by person, modality and file."""
    samples = [
        sample
        for gallery in require_galleries(recognizer, "list the samples").values()
        for name in (gallery.samples.names if person is None else [person])
        for sample in _describe_samples(gallery, name)
    ]
    return sorted(
        samples,
        key=lambda sample: (
            get_natural_sort_key(sample.person),
            sample.modality,
            sample.file or "",
        ),
    )


def format_suspect_warnings(
    previous_recognizer: Recognizer, recognizer: Recognizer
) -> Iterator[str]:
    """Yield a warning for each sample that has become suspect since `previous_recognizer`."""
    previous_galleries = get_galleries(previous_recognizer)
    for modality, gallery in get_galleries(recognizer).items():
        table, previous_table = gallery.samples, previous_galleries[modality].samples
        previous_suspect_ids = previous_table.sample_ids[previous_table.suspect]
        for row in np.flatnonzero(
            table.suspect & ~np.isin(table.sample_ids, previous_suspect_ids)
        ).tolist():
            person = table.names[table.person_indices[row]]
            sample_id = format_sample_id(int(table.sample_ids[row]))
            consequence_text = "is not used"
            if table.suspect[table.slices[person]].all():
                consequence_text = (
                    f"{person} cannot be identified by {modality} until that is resolved"
                )
            yield (
                f"{table.files[row] or f'Sample {sample_id}'} does not match the other {modality} "
                f"samples of {person}, so it is marked suspect and {consequence_text}. If it is "
                f"{person}, enroll it again with --confirm. If not, delete it with "
                f"`persid remove MODEL NAME --sample {sample_id}`."
            )


def _describe_samples(gallery: GalleryRecognizer, person: str) -> Iterator[EnrolledSample]:
    table = gallery.samples
    if not (rows := table.slices.get(person)):
        return
    embeddings, is_suspect = table.embeddings[rows].astype(np.float32), table.suspect[rows]
    similarities = compute_leave_one_out_similarities(embeddings, ~is_suspect)
    # If all of the person's other samples are suspect, they are the references.
    fallback_similarities = compute_leave_one_out_similarities(embeddings, np.ones_like(is_suspect))
    similarities = np.where(np.isnan(similarities), fallback_similarities, similarities)
    for row, similarity in enumerate(similarities.tolist(), rows.start):
        box, digest = table.boxes[row].tolist(), int(table.file_digests[row])
        start, end = (_round_finite_value(time, 3) for time in table.spans[row].tolist())
        yield EnrolledSample(
            id=format_sample_id(int(table.sample_ids[row])),
            person=person,
            modality=str(gallery.encoder.modality),
            file=table.files[row] or None,
            digest=f"{digest:016x}" if digest else None,
            box=None if np.isnan(box[0]) else tuple(round(coordinate, 2) for coordinate in box),
            start=start,
            end=end,
            quality=_round_finite_value(float(table.qualities[row]), 2),
            similarity=_round_finite_value(similarity, 4),
            suspect=bool(table.suspect[row]),
        )


def _round_finite_value(value: float, digit_count: int) -> float | None:
    return round(value, digit_count) if np.isfinite(value) else None
