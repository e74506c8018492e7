"""The results of identification and verification."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

_OMITTED_IF_EMPTY = ("faces", "members", "tracks", "errors", "notes")


class _LazyMappingField:
    """A dataclass field that takes a mapping, or a function that builds it on first access."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: Any) -> None:
        vars(instance)[self._name] = {} if value is self else value

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        if callable(value := vars(instance)[self._name]):
            value = vars(instance)[self._name] = value()
        return value


def _create_lazy_field() -> Any:
    return field(default=_LazyMappingField(), repr=False)


@dataclass(frozen=True)
class FacePrediction:
    """The identification of one face of a photo, independent of the photo's other faces.

    Attributes:
        box: Left, top, width and height in pixels.
        tilt: The in-plane rotation in degrees.
        best: The top candidate, or None if nothing could be scored.
        person: The identified person, or None if they are unknown.
        score: The top candidate's score, if there is one.
    """

    box: tuple[float, float, float, float]
    tilt: float
    best: str | None
    person: str | None
    score: float | None


@dataclass(frozen=True)
class MemberPrediction:
    """The identification by one member of a fusion, such as `face` or `voice`.

    Attributes:
        best: The top candidate, or None if nothing could be scored.
        person: The identified person, or None if they are unknown.
        score: The top candidate's score, if there is one.
    """

    best: str | None
    person: str | None
    score: float | None


@dataclass(frozen=True)
class TrackPrediction:
    """The identification of a face track or a speaker turn.

    Attributes:
        start: The start time in seconds.
        end: The end time in seconds.
        modality: `face` or `voice`.
        person: The identified person, or None if they are unknown.
        score: The top candidate's score, if there is one.
    """

    start: float
    end: float
    modality: str
    person: str | None
    score: float | None


@dataclass(frozen=True)
class Prediction:
    """The identification of one sample.

    Attributes:
        sample: The sample's name: its path below the given directory, without the extension.
        files: The sample's files.
        best: The top candidate, or None if nothing could be scored.
        person: `best`, or None if the sample is unknown or has a conflict.
        score: The score of `best`: a natural log-likelihood ratio if the model is calibrated.
        scores: The score of each person who has one.
        threshold: The value that `score` had to reach.
        closed_set: Whether `best` was accepted without a threshold.
        faces: The faces of a whole photo, the dominant one first.
        errors: A message for each file that could not be read.
        notes: Messages about readable files, such as those without a usable face or speech.
        people: Every person who is identified anywhere in the sample.
        conflict: Whether the face and the voice belong to different people.
        members: The identification by each member of a fusion.
        tracks: The face tracks and speaker turns of a video, or the turns of a recording in which
            several people speak.
    """

    sample: str
    files: tuple[str, ...]
    best: str | None = None
    person: str | None = None
    score: float | None = None
    # Lazy, because for a large gallery this mapping costs as much as the rest of the prediction.
    scores: Mapping[str, float] = _create_lazy_field()
    threshold: float | None = None
    closed_set: bool = False
    faces: tuple[FacePrediction, ...] = ()
    errors: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    people: tuple[str, ...] = ()
    conflict: bool = False
    members: Mapping[str, MemberPrediction] = field(default_factory=dict)
    tracks: tuple[TrackPrediction, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """Return the entry that `persid predict --format json` prints."""
        return _convert_to_dict(self)


@dataclass(frozen=True)
class Claim:
    """The verification of one sample. It is true if the claim is accepted.

    Attributes:
        sample: The sample's name.
        files: The sample's files.
        person: The claimed identity.
        accepted: Whether the sample is accepted as `person`.
        score: The sample's score against `person`, or None if nothing could be scored.
        threshold: The value that `score` had to reach.
        errors: A message for each file that could not be read.
        notes: Messages about readable files, such as those without a usable face or speech.
        conflict: Whether the face and the voice belong to different people.
        members: The identification by each member of a fusion.
    """

    sample: str
    files: tuple[str, ...]
    person: str
    accepted: bool
    score: float | None
    threshold: float | None
    errors: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    conflict: bool = False
    members: Mapping[str, MemberPrediction] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.accepted

    def as_dict(self) -> dict[str, Any]:
        """Return the entry that `persid verify --format json` prints."""
        return _convert_to_dict(self)


@dataclass(frozen=True)
class Verification:
    """The verification of several samples. Its truth value is `accepted`.

    Attributes:
        claims: One claim for each sample.
    """

    claims: tuple[Claim, ...]

    @property
    def accepted(self) -> bool:
        """Whether there is a sample, and every sample was read and accepted."""
        return bool(self.claims) and all(claim and not claim.errors for claim in self.claims)

    def __bool__(self) -> bool:
        return self.accepted


def _convert_to_dict(result: Prediction | Claim) -> dict[str, Any]:
    values = {
        dataclass_field.name: getattr(result, dataclass_field.name)
        for dataclass_field in fields(result)
    }
    values |= {key: tuple(map(asdict, values.get(key, ()))) for key in ("faces", "tracks")}
    values["members"] = {name: asdict(member) for name, member in result.members.items()}
    return {key: value for key, value in values.items() if value or key not in _OMITTED_IF_EMPTY}
