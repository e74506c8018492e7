"""The user's confirmations and rejections of collection faces, saved beside the index.

Names always come from the model. An entry refers to its person through some of their sample IDs,
which no edit changes, so it follows a rename or a merge even if the command line makes it.
"""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from persid.core.errors import PersidError
from persid.core.filesystem import read_json, write_json
from persid.inference.model import Model
from persid.service.shared_model import group_samples_by_person, index_samples_by_id

_ANCHOR_COUNT = 8


@dataclass
class PersonReview:
    """The faces that the user has confirmed as one person, or rejected as that person."""

    sample_ids: list[str] = field(default_factory=list)
    confirmed: set[str] = field(default_factory=set)
    rejected: set[str] = field(default_factory=set)


@dataclass
class ReviewLog:
    """The reviews by person, and the faces that the user has removed from their clusters."""

    people: dict[str, PersonReview] = field(default_factory=dict)
    ungrouped: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, path: Path) -> ReviewLog:
        """Read `path`, or return an empty log if it does not exist."""
        try:
            return _ADAPTER.validate_python(read_json(path))
        except ValidationError as error:
            raise PersidError(
                f"{path} is corrupt; restore it, or delete it to reset the reviews"
            ) from error

    def write(self, path: Path) -> None:
        """Replace `path` atomically."""
        write_json(path, _ADAPTER.dump_python(self, mode="json"), indent=None)

    def resolve_people(self, model: Model) -> ReviewLog:
        """Return a copy under the current names of `model`, without people who were removed."""
        samples_by_person, samples_by_id = (
            group_samples_by_person(model),
            index_samples_by_id(model),
        )
        people: dict[str, PersonReview] = {}
        for saved_name, saved_review in self.people.items():
            anchors = filter(None, map(samples_by_id.get, saved_review.sample_ids))
            name = next((sample.person for sample in anchors), saved_name)
            if name in samples_by_person:
                sample_ids = sorted(
                    sample.id for sample in samples_by_person[name][-_ANCHOR_COUNT:]
                )
                person_review = people.setdefault(name, PersonReview(sample_ids))
                person_review.confirmed |= saved_review.confirmed
                person_review.rejected |= saved_review.rejected
        return ReviewLog(people, set(self.ungrouped))

    def index_confirmed_faces(self) -> dict[str, str]:
        """Return the person of each confirmed face ID, unless a rejection overrides it."""
        return {
            face_id: name
            for name, person_review in self.people.items()
            for face_id in person_review.confirmed - person_review.rejected
        }


_ADAPTER = TypeAdapter(ReviewLog)
