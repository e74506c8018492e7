"""The request and response schemas of the recognition and gallery routes.

The results of the commands are serialized by their own `as_dict`. Their schemas here describe them
in the OpenAPI document, and a test checks that the two agree.
"""

from typing import Annotated, Literal

from fastapi import UploadFile
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool
from pydantic.json_schema import SkipJsonSchema

from persid.core.names import MAX_NAME_LENGTH

MAX_FILE_COUNT = 200
"""The number of files in one request. Each holds two file descriptors while it is processed."""

Omitted = SkipJsonSchema[None]
"""The default of an optional form or query field. Unlike JSON, those cannot be null."""

_CONTROL_CHARACTERS = r"\x00-\x1f\x7f-\x9f\u2028\u2029"
_NAME_PATTERN = rf"^[^{_CONTROL_CHARACTERS}]*[^{_CONTROL_CHARACTERS}\s][^{_CONTROL_CHARACTERS}]*$"


def _parse_flag(value: object) -> object:
    """Convert a `value` of `true` or `false`, in any case; leave any other to be rejected."""
    return (
        {"true": True, "false": False}.get(value.lower(), value)
        if isinstance(value, str)
        else value
    )


Flag = Annotated[StrictBool, BeforeValidator(_parse_flag)]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=_NAME_PATTERN)]
Modality = Literal["face", "voice"]
Box = Annotated[list[float], Field(description="Left, top, width and height in pixels.")]
Rate = Annotated[float, Field(ge=1e-9, le=0.999)]
Count = Annotated[int, Field(ge=1, le=1000)]


class Schema(BaseModel):
    """The base of all schemas. An unknown field is an error, so a misspelled option is reported."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class UploadForm(Schema):
    """Uploaded media files."""

    files: list[UploadFile] = Field(min_length=1, max_length=MAX_FILE_COUNT)
    """Images, recordings or videos. An image and a recording with one stem form one sample."""


class DetectionForm(UploadForm):
    """Uploaded files in which faces may be detected."""

    no_detect: Flag = False
    """Skip face detection, and treat each whole image as a face crop."""

    @property
    def detect(self) -> bool | None:
        """The `detect` argument of the Python API."""
        return False if self.no_detect else None


class EmbedForm(DetectionForm):
    """The options of `persid embed`."""

    only: Modality | Omitted = None
    """Use only this modality."""


class CompareForm(EmbedForm):
    """The options of `persid compare`."""

    files: list[UploadFile] = Field(min_length=2, max_length=2)
    """The two files to compare."""
    claim_rate: Rate | Omitted = None
    """The target false accept rate; by default the model's."""


class DecisionForm(EmbedForm):
    """The options that `persid predict` and `persid verify` share."""

    together: Flag = False
    """Treat all the files as one sample."""
    closed_set: Flag = False
    """Return the top candidate without a threshold."""


class PredictForm(DecisionForm):
    """The options of `persid predict`."""

    stranger_rate: Rate | Omitted = None
    """The target false positive identification rate; by default the model's."""


class VerifyForm(DecisionForm):
    """The options of `persid verify`."""

    name: Name
    """The claimed identity."""
    claim_rate: Rate | Omitted = None
    """The target false accept rate; by default the model's."""


class SpeechForm(UploadForm):
    """The options that `persid caption` and `persid transcribe` share."""

    speakers: Count | Omitted = None
    """The number of speakers; by default it is estimated."""
    closed_set: Flag = False
    """Return each speaker's top candidate without a threshold."""
    stranger_rate: Rate | Omitted = None
    """The target false positive identification rate; by default the model's."""


class CaptionForm(SpeechForm):
    """The options of `persid caption`."""

    subtitles: UploadFile | Omitted = None
    """A subtitle file whose cues are to be labeled."""


class TranscribeForm(SpeechForm):
    """The options of `persid transcribe`."""

    language: str | Omitted = Field(None, max_length=16)
    """A language code such as `en`; by default it is detected."""
    asr: Literal["openai/whisper-tiny", "openai/whisper-base", "openai/whisper-small"] | Omitted = (
        None
    )
    """The Whisper model; by default that of `persid serve --asr`, which accepts any model."""


class EnrollForm(DetectionForm):
    """The options of `persid enroll`."""

    name: Name
    """The person's name."""
    face: Count | Omitted = None
    """The position in a prediction's `faces`, from 1, of the face to enroll."""
    speaker: str | Omitted = Field(None, max_length=MAX_NAME_LENGTH)
    """A label from `caption`, to enroll only that speaker's turns."""
    speakers: Count | Omitted = None
    """The number of speakers with which that label was computed."""
    force: Flag = False
    """Enroll samples that the model identifies as another person."""
    confirm: Flag = False
    """Use samples that are outliers among the person's samples."""
    video_voice: Flag = False
    """Enroll all the audio of each video."""


class RenameRequest(Schema):
    """Renames `name` to `new_name`."""

    name: Name
    new_name: Name


class MergeRequest(Schema):
    """Reassigns the samples of `other` to `name`."""

    name: Name
    other: Name


class RemoveRequest(Schema):
    """Removes the `samples` of `name`, or without `samples` the whole person."""

    name: Name
    samples: list[str] | None = Field(None, min_length=1)


class ConfirmSamplesRequest(Schema):
    """Declares that the suspect `samples` are of `name`, so that the model uses them."""

    name: Name
    samples: list[str] = Field(min_length=1)


class Error(Schema):
    """The body of every error response."""

    detail: str
    other_person: str | None = None
    """With status 409, the enrolled person with whom the edit conflicts."""


class Health(Schema):
    """The reply of a running service."""

    status: Literal["ok"]


class Decision(Schema):
    """An identification by one face or by one member of a fusion."""

    best: str | None
    """The top candidate."""
    person: str | None
    """`best`, or null if the score is below the threshold."""
    score: float | None


class Face(Decision):
    """One face of a photo."""

    box: Box
    tilt: float
    """The in-plane rotation in degrees."""


class Track(Schema):
    """A face track or a speaker turn, with times in seconds."""

    start: float
    end: float
    modality: Modality
    person: str | None
    score: float | None


class SampleResult(Schema):
    """The fields that predictions and claims share."""

    sample: str
    files: list[str]
    score: float | None
    """A natural log-likelihood ratio if the model is calibrated."""
    threshold: float | None
    conflict: bool
    """Whether the face and the voice belong to different people."""
    members: dict[str, Decision] = {}
    errors: list[str] = []
    """A message for each file that could not be read."""
    notes: list[str] = []


class Prediction(SampleResult):
    """An entry of `persid predict --format json`."""

    best: str | None
    """The top candidate."""
    person: str | None
    """`best`, or null if the sample is unknown."""
    people: list[str]
    """Every person who is identified anywhere in the sample."""
    scores: dict[str, float]
    closed_set: bool
    faces: list[Face] = []
    tracks: list[Track] = []


class Claim(SampleResult):
    """An entry of `persid verify --format json`."""

    person: str
    accepted: bool


class Comparison(Schema):
    """The result of `persid compare --format json`."""

    same: bool
    score: float
    threshold: float
    modality: Modality
    notes: list[str] = []


class Embedding(Schema):
    """A row of `persid embed`."""

    sample: str
    modality: Modality
    encoder: str
    """Embeddings are comparable only if their encoders are equal."""
    box: Box | None
    time: float | None
    """Seconds into a video at which the face appears."""
    seconds: float | None
    """The duration of the speech."""
    clear: bool
    """False for a face whose quality is too low to identify."""
    vector: list[float]


class Person(Schema):
    """An enrolled person. The counts are 0 for a model that keeps no samples."""

    name: str
    sample_count: int
    suspect_count: int
    portrait: str | None
    """The ID of the most typical face sample that has a file."""


class EditResult(Person):
    """The person after an edit. `sample_count` is 0 if the edit removed them."""

    notes: list[str]
    """A message for each sample that was skipped or marked suspect."""


class Sample(Schema):
    """An entry of `persid samples --format json`."""

    id: str
    person: str
    modality: Modality
    file: str | None
    digest: str | None
    box: Box | None
    start: float | None
    end: float | None
    quality: float | None
    similarity: float | None
    suspect: bool


class Speaker(Schema):
    """A speaker of a recording."""

    speaker: str
    """The person, or a label such as `unknown-2`."""
    person: str | None
    talk_time: float
    """The total duration of their turns, in seconds."""


class Segment(Schema):
    """A speaker's turn, with times in seconds."""

    start: float
    end: float
    speaker: str
    person: str | None


class Captions(Schema):
    """An entry of `persid caption --format json`."""

    sample: str
    speakers: list[Speaker]
    segments: list[Segment]


class Word(Schema):
    """A recognized word, with times in seconds."""

    start: float
    end: float
    word: str


class TranscriptSegment(Segment):
    """A speaker's turn with its words."""

    text: str
    words: list[Word]


class Transcript(Schema):
    """An entry of `persid transcribe --format json`."""

    sample: str
    language: str | None
    speakers: list[Speaker]
    segments: list[TranscriptSegment]
