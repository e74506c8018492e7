"""Selection of the labeled person's face in a photo or a video that shows several people."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from persid.core.cache import Cache
from persid.core.interfaces import Vectors
from persid.core.sample import Box, ImageSource, Sample
from persid.data.face_hints import read_face_hint
from persid.onnx_models.sface import MIN_MATCH_COSINE, embed_faces

FaceIdentifier = Callable[[Sequence[Sample]], Sequence[str | None]]
"""Returns the person whom a model identifies in each sample, or None."""

Selections = dict[ImageSource, ImageSource]
"""The selected face of each photo, which is represented by its dominant face."""

_MIN_SUPPORT_RATIO = 1.25  # The ratio to the runner-up's similarity to the person's other photos.
_MIN_PROMINENCE_RATIO = 1.5  # The ratio to the runner-up's prominence.
_MAX_REFERENCE_COUNT = 64  # Limiting a person's reference photos keeps the cost linear.
_MAX_CENTER_OFFSET = 0.25  # The distance between two detections of one face, in box widths.


class FaceSelection(NamedTuple):
    """The result of `select_labeled_faces`."""

    # The samples in their original order, except those with no remaining source.
    samples: list[Sample]
    # One note for each photo that was skipped, or whose face was selected only by dominance.
    notes: list[str]


def select_labeled_faces(
    samples: Sequence[Sample], cache: Cache, identify_faces: FaceIdentifier | None = None
) -> FaceSelection:
    """Reduce each photo of preprocessed `samples` to the face of the sample's person.

    The order of preference is the face that `cluster --copy-to` recorded, the face that
    `identify_faces` identifies as the person, the face that matches the person's other photos,
    and the dominant face. The selection uses the labels, so `samples` must not be test samples.
    """
    photos_by_person: dict[str | None, list[ImageSource]] = defaultdict(list)
    for sample in samples:
        if sample.face and not sample.face.empty:
            photos_by_person[sample.person].append(sample.face)
    matched_faces: Selections = {}
    for person, photos in photos_by_person.items():
        if group_photos := [photo for photo in photos if photo.other_faces]:
            known_faces = _find_known_faces(group_photos, person, identify_faces)
            matched_faces |= _find_matching_faces(photos, known_faces, cache)

    labeled_photos = [
        (sample.person, sample.face)
        for sample in samples
        if sample.face and sample.face.other_faces
    ]
    selections = {photo: photo for _, photo in labeled_photos if _is_dominant(photo)}
    selections |= matched_faces
    # One photo may be in several people's directories. A face that is selected for two people with
    # equal evidence is assigned to neither.
    people_by_content: dict[tuple[str, bool], set[str | None]] = defaultdict(set)
    for person, photo in labeled_photos:
        if photo in selections:
            people_by_content[selections[photo].key, photo in matched_faces].add(person)

    selected_samples, notes = [], []
    for sample in samples:
        if sample.face and sample.face.other_faces:
            face, label = selections.get(sample.face), sample.face.path or sample.name
            people = face and (
                people_by_content[face.key, True] or people_by_content[face.key, False]
            )
            if people != {sample.person}:
                face = None
                notes.append(_format_ambiguity_note(sample.face, str(label), sample.person))
            elif sample.face not in matched_faces:
                face_count = 1 + len(sample.face.other_faces)
                notes.append(f"{label}: {face_count} faces detected; selected the dominant one")
            sample = replace(sample, face=face and replace(face, other_faces=()))
        if sample.face or sample.voice:
            selected_samples.append(sample)
    return FaceSelection(selected_samples, notes)


def find_face_at_box(photo: ImageSource, box: Box) -> ImageSource | None:
    """Return the face of `photo` that was detected at `box`, without the other faces."""
    for face in (photo, *photo.other_faces):
        if face.box and np.hypot(*np.subtract(face.box.center, box.center)) < (
            _MAX_CENTER_OFFSET * box.width
        ):
            return replace(face, other_faces=())
    return None


def _format_ambiguity_note(photo: ImageSource, label: str, person: str | None) -> str:
    remedy = "Add a photo of them alone"
    if photo.span is None:
        remedy += ", or select one with `persid enroll --face N`"
    face_count = 1 + len(photo.other_faces)
    return f"Skipped {label}: {face_count} faces detected, and none matches {person}. {remedy}."


def _is_dominant(photo: ImageSource) -> bool:
    return photo.prominence >= _MIN_PROMINENCE_RATIO * photo.other_faces[0].prominence


def _find_known_faces(
    group_photos: Sequence[ImageSource], person: str | None, identify_faces: FaceIdentifier | None
) -> Selections:
    """Select the face of `person` in each of `group_photos` where a hint or the model gives one."""
    selections = {}
    for photo in group_photos:
        hint_boxes = read_face_hint(photo.path) if photo.path and not photo.span else ()
        faces = [face for box in hint_boxes if (face := find_face_at_box(photo, box))]
        if len(faces) != 1 and identify_faces:
            candidates = (photo, *photo.other_faces)
            names = identify_faces([Sample("face", face=face) for face in candidates])
            faces = [face for face, name in zip(candidates, names, strict=True) if name == person]
        if len(faces) == 1:
            selections[photo] = faces[0]
    return selections


def _find_matching_faces(
    photos: Sequence[ImageSource], known_faces: Selections, cache: Cache
) -> Selections:
    """Extend `known_faces` with the faces that match them and the single-face photos.

    Each face that is selected becomes a reference for the second pass.
    """
    if len(photos) < 2 or any(photo.landmarks is None for photo in photos):
        return known_faces  # With the cascade detector, no pretrained network is loaded.
    embeddings_by_photo = {
        photo: embed_faces([photo, *photo.other_faces], cache)
        for photo in photos
        if photo.other_faces and photo not in known_faces
    }
    if not embeddings_by_photo:
        return known_faces
    reference_faces = [*known_faces.values(), *(photo for photo in photos if not photo.other_faces)]
    if reference_faces:
        references = embed_faces(reference_faces[:_MAX_REFERENCE_COUNT], cache)
    else:
        references = _find_most_frequent_face(list(embeddings_by_photo.values()))
    selections = dict(known_faces)
    for _ in range(2):
        extended_references = [references]
        for photo, embeddings in embeddings_by_photo.items():
            cosines = embeddings @ references.T
            index = _find_dominant_index(np.where(cosines > MIN_MATCH_COSINE, cosines, 0).sum(1))
            if photo not in selections and index is not None:
                selections[photo] = (photo, *photo.other_faces)[index]
                extended_references.append(embeddings[index, None])
        references = np.concatenate(extended_references)[:_MAX_REFERENCE_COUNT]
    return selections


def _find_most_frequent_face(photos: Sequence[Vectors]) -> Vectors:
    """Return the embedding that recurs in the most `photos`, or no rows if there is a tie."""
    photos = photos[:: 1 + len(photos) // _MAX_REFERENCE_COUNT]
    match_counts = [np.zeros(len(embeddings)) for embeddings in photos]
    for embeddings, photo_match_counts in zip(photos, match_counts, strict=True):
        for other_embeddings in photos:
            if other_embeddings is not embeddings:
                photo_match_counts += (embeddings @ other_embeddings.T > MIN_MATCH_COSINE).any(
                    axis=1
                )
    photo_index = int(np.argmax([photo_match_counts.max() for photo_match_counts in match_counts]))
    face_index = _find_dominant_index(match_counts[photo_index])
    return photos[photo_index][[] if face_index is None else [face_index]]


def _find_dominant_index(similarity_sums: NDArray[np.floating]) -> int | None:
    second_index, top_index = np.argsort(similarity_sums)[-2:]
    is_dominant = similarity_sums[top_index] > _MIN_SUPPORT_RATIO * similarity_sums[second_index]
    return int(top_index) if is_dominant else None
