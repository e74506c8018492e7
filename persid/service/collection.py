"""The labeling state of a collection: which faces are named, suggested or unnamed.

Clusters and identifications come from the Python API. This module only combines them with the
user's decisions.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from persid.core.names import normalize_name
from persid.core.sample import Box
from persid.formats.embeddings import Embedding
from persid.inference.errors import NotFoundError
from persid.inference.galleries import EnrolledSample
from persid.inference.model import Model
from persid.inference.search import identify_table
from persid.service.collection_index import CollectionIndexer, IndexedFaces
from persid.service.review_log import PersonReview, ReviewLog
from persid.service.shared_model import SharedModel, index_samples_by_id

MAX_ENROLLED_PER_EDIT = 10
"""The number of faces that one confirmation enrolls. The review log holds the others."""


@dataclass(frozen=True)
class CollectionState:
    """An immutable view of the collection, whose lists hold face IDs."""

    model: Model
    faces: IndexedFaces
    enrolled_samples: dict[str, EnrolledSample]  # The keys are face IDs.
    named_faces: dict[str, list[str]]  # The keys are people.
    # The keys are people, and each list is sorted by descending score.
    suggested_faces: dict[str, list[str]]
    unnamed_groups: dict[str, list[str]]  # The keys are group IDs, sorted by descending group size.

    def get_row(self, face_id: str) -> Embedding:
        """Return the embedding of the face `face_id`."""
        if face_id not in self.faces.rows:
            raise NotFoundError(f"no face in the collection has the ID {face_id!r:.60}")
        return self.faces.rows[face_id]

    def get_group(self, group_id: str) -> list[str]:
        """Return the faces of the unnamed group `group_id`."""
        if group_id not in self.unnamed_groups:
            raise NotFoundError(
                f"no unnamed group has the ID {group_id!r:.60}; it may have been named since"
            )
        return self.unnamed_groups[group_id]

    def resolve_name(self, name: str) -> str:
        """Return `name` as the model spells it."""
        if (name := normalize_name(name)) not in self.model.people:
            raise NotFoundError(f"{name!r} is not enrolled")
        return name


class Collection:
    """A directory of photos that is being labeled. Its files are only ever read."""

    def __init__(self, shared_model: SharedModel, directory: Path, index_path: Path) -> None:
        """Open the review log beside `index_path`. `indexer.start()` begins indexing."""
        self.indexer = CollectionIndexer(shared_model, directory, index_path)
        self._shared_model = shared_model
        self._review_path = index_path.with_suffix(".review.json")
        self._review_log = ReviewLog.read(self._review_path)
        self._state: CollectionState | None = None
        self._lock = threading.RLock()

    def get_state(self) -> CollectionState:
        """Return the state for the current model, index and review log."""
        with self._lock:
            model, faces, state = (
                self._shared_model.get_current_model(),
                self.indexer.faces,
                self._state,
            )
            if state is None or state.model is not model or state.faces is not faces:
                self._save_review_log(self._review_log.resolve_people(model))
                state = self._state = _compute_state(model, faces, self._review_log)
            return state

    def confirm_faces(self, name: str, face_ids: Sequence[str], force: bool) -> list[str]:
        """Assign `name` to the faces, enroll a subsample, and return the model's notes."""
        name, notes = normalize_name(name), list[str]()
        with self._lock:
            state = self.get_state()
            rows = _select_enrollment_rows(list(map(state.get_row, face_ids)))
            if rows or name not in state.model.people:
                with self._shared_model.edit(notes) as model:
                    model.enroll(
                        name, *rows, force=force, on_error=lambda error: notes.append(str(error))
                    )
            enrolled_ids = _match_enrolled_samples(
                self._shared_model.get_current_model(), state.faces
            )
            with self._edit_review_log() as review_log:
                for person_review in review_log.people.values():
                    person_review.confirmed.difference_update(face_ids)
                person_review = review_log.people.setdefault(name, PersonReview())
                person_review.rejected.difference_update(face_ids)
                # An enrolled face's name comes from the model, and is removed with its sample.
                person_review.confirmed.update(set(face_ids) - enrolled_ids.keys())
        return notes

    def reject_faces(self, name: str, face_ids: Sequence[str], undo: bool) -> None:
        """Record that the faces are not `name`, and remove those that are enrolled as `name`."""
        with self._lock:
            state = self.get_state()
            name = state.resolve_name(name)
            for face_id in face_ids:
                state.get_row(face_id)
            samples = filter(None, map(state.enrolled_samples.get, face_ids))
            if not undo and (
                sample_ids := [sample.id for sample in samples if sample.person == name]
            ):
                with self._shared_model.edit() as model:
                    model.remove(name, sample=sample_ids)
            with self._edit_review_log() as review_log:
                rejected_faces = review_log.people.setdefault(name, PersonReview()).rejected
                (rejected_faces.difference_update if undo else rejected_faces.update)(face_ids)

    def ungroup_faces(self, face_ids: Sequence[str], undo: bool) -> None:
        """Remove `face_ids` from their clusters, making each a group, or restore them if `undo`."""
        with self._lock:
            state = self.get_state()
            for face_id in face_ids:
                state.get_row(face_id)
            with self._edit_review_log() as review_log:
                ungrouped_faces = review_log.ungrouped
                (ungrouped_faces.difference_update if undo else ungrouped_faces.update)(face_ids)

    @contextmanager
    def _edit_review_log(self) -> Iterator[ReviewLog]:
        model = self._shared_model.get_current_model()
        yield (draft_log := self._review_log.resolve_people(model))
        self._save_review_log(draft_log.resolve_people(model))

    def _save_review_log(self, review_log: ReviewLog) -> None:
        if review_log != self._review_log:
            review_log.write(self._review_path)
            self._review_log, self._state = review_log, None


def _compute_state(model: Model, faces: IndexedFaces, review_log: ReviewLog) -> CollectionState:
    enrolled_samples = _match_enrolled_samples(model, faces)
    names = review_log.index_confirmed_faces()
    names |= {face_id: sample.person for face_id, sample in enrolled_samples.items()}
    identifications = _identify_faces(model, faces)

    def is_allowed(name: str, face_id: str) -> bool:
        return name not in review_log.people or face_id not in review_log.people[name].rejected

    named_faces, suggested_faces, unnamed_groups = defaultdict(list), defaultdict(list), {}
    for group_id, face_ids in _split_clusters(faces, review_log.ungrouped):
        candidates = {
            face_id: name
            for face_id in face_ids
            if (name := names.get(face_id) or identifications[face_id][0])
            and (face_id in names or is_allowed(name, face_id))
        }
        # An unidentified low-quality face is suggested with its cluster's majority.
        votes = Counter(candidates.values())
        majority_name = next((name for name in votes if 2 * votes[name] > len(face_ids)), None)
        remaining_ids = []
        for face_id in face_ids:
            if face_id in names:
                named_faces[names[face_id]].append(face_id)
            elif (name := candidates.get(face_id, majority_name)) and is_allowed(name, face_id):
                suggested_faces[name].append(face_id)
            else:
                remaining_ids.append(face_id)
        # A group with only low-quality faces cannot be enrolled.
        if any(faces.rows[face_id].clear for face_id in remaining_ids):
            unnamed_groups[group_id] = remaining_ids
    for face_ids in suggested_faces.values():
        face_ids.sort(key=lambda face_id: -identifications[face_id][1])
    return CollectionState(
        model,
        faces,
        enrolled_samples,
        dict(named_faces),
        {name: suggested_faces[name] for name in model.people if name in suggested_faces},
        dict(sorted(unnamed_groups.items(), key=lambda group_entry: -len(group_entry[1]))),
    )


def _split_clusters(
    faces: IndexedFaces, ungrouped_ids: set[str]
) -> Iterator[tuple[str, list[str]]]:
    """Yield the ID and the faces of each cluster, and each of `ungrouped_ids` as a singleton."""
    for cluster in filter(None, faces.clusters):
        yield (
            f"cluster-{min(cluster)}",
            [face_id for face_id in cluster if face_id not in ungrouped_ids],
        )
        yield from (
            (f"face-{face_id}", [face_id]) for face_id in cluster if face_id in ungrouped_ids
        )


@lru_cache(maxsize=1)
def _identify_faces(model: Model, faces: IndexedFaces) -> dict[str, tuple[str | None, float]]:
    """Return the person, or None, of each of `faces`, and its score, which is -inf for None."""
    if faces.table is None:
        return {}
    person_indices, scores = identify_table(model.inference_context, faces.table)
    people = model.people
    return {
        face_id: (people[index], score) if index >= 0 else (None, -float("inf"))
        for face_id, index, score in zip(
            faces.rows, person_indices.tolist(), scores.tolist(), strict=True
        )
    }


def _match_enrolled_samples(model: Model, faces: IndexedFaces) -> dict[str, EnrolledSample]:
    """Return the enrolled sample of each of `faces` that has one, however it was enrolled."""
    return {
        face_id: sample
        for sample in index_samples_by_id(model).values()
        if sample.modality == "face" and sample.digest
        for face_id in faces.list_file_faces(sample.digest)
        if _is_same_face(sample, faces.rows[face_id])
    }


def _is_same_face(sample: EnrolledSample, row: Embedding) -> bool:
    """Return whether `sample` and `row`, which come from one file, are at the same position."""
    if sample.box is None or row.box is None:  # A face crop has no box, and neither has a video.
        return sample.box is None and row.box is None and row.time is None
    return Box(*sample.box).is_centered_near(*row.box.center)


def _select_enrollment_rows(rows: Sequence[Embedding]) -> list[Embedding]:
    """Return a uniform subsample of the usable `rows`.

    Enrolling from a video decodes all of it, so one is used only if there is no photo.
    """
    high_quality_rows = [row for row in rows if row.clear]
    candidates = [row for row in high_quality_rows if row.time is None] or high_quality_rows[:1]
    selected_count = min(len(candidates), MAX_ENROLLED_PER_EDIT)
    return [
        candidates[index * len(candidates) // selected_count] for index in range(selected_count)
    ]
