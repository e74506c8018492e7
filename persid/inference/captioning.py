"""`diarize`, `caption` and `listen`: speakers are separated first, and identified afterwards."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample, TimeSpan
from persid.formats.captions import Captions, Turn
from persid.formats.subtitles import read_subtitles
from persid.inference.context import InferenceContext
from persid.inference.diarization.pipeline import (
    Diarization,
    diarize_recording,
    get_speech_detector,
)
from persid.inference.diarization.speaker_assignment import (
    SpeakerIdentity,
    identify_outliers,
    identify_speakers_by_face,
    identify_voices,
)
from persid.inference.diarization.streaming import LiveResult, diarize_stream
from persid.inference.inputs import stream_audio_blocks
from persid.inference.recording import open_recording

_IDENTIFICATION_SECONDS = 60.0  # The limit per speaker. More speech does not improve accuracy.
_TOTAL_IDENTIFICATION_SECONDS = 3600.0  # The limit over all speakers, which bounds the memory.
_MAX_SCORED_OUTLIERS = 1000  # The limit bounds the memory. Further outliers stay unidentified.
_ENROLLMENT_SECONDS = 1200.0
_LABEL_PATTERN = re.compile(r"\(*(?:unknown|speaker)\)*-([1-9]\d{0,5})", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Speaker:
    """A diarized speaker, identified by voice."""

    label: str  # The person, or `unknown-N`.
    spans: tuple[TimeSpan, ...]  # The time spans of the speaker's turns.
    person: str | None
    score: float | None  # The top candidate's score.
    voice: AudioSource  # Up to a minute of their speech.


class SpeakerLabel(NamedTuple):
    """The last three fields of a `Turn`."""

    person: str | None
    score: float | None
    speaker: str


class LabeledDiarization(NamedTuple):
    """A diarization whose speaker indices refer to `labels`."""

    diarization: Diarization
    labels: list[SpeakerLabel]

    def create_turns(self) -> tuple[Turn, ...]:
        """Return the labeled turns, sorted by their start."""
        turns = self.diarization.get_turns()
        return tuple(Turn(start, end, *self.labels[speaker]) for start, end, speaker in turns)


def create_anonymous_captions(
    context: InferenceContext,
    recording: Any,
    subtitles: str | Path | None = None,
    *,
    speaker_count: int | None = None,
    sample_rate: int = SAMPLE_RATE,
) -> Captions:
    """Return the turns of `recording`, labeled `speaker-N` in order of appearance."""
    cues = read_subtitles(subtitles) if subtitles else None
    with open_recording(recording, sample_rate, context.log, rereadable=False) as audio:
        turns = number_speakers(diarize_recording(context, audio, speaker_count)).create_turns()
    return Captions(turns, audio.name, cues)


def create_captions(
    context: InferenceContext,
    recording: Any,
    subtitles: str | Path | None = None,
    *,
    closed_set: bool = False,
    speaker_count: int | None = None,
    stranger_rate: float | None = None,
    sample_rate: int = SAMPLE_RATE,
) -> Captions:
    """Return the turns of `recording`, with the names of the enrolled people."""
    context = context.with_error_rates(stranger_rate)
    cues = read_subtitles(subtitles) if subtitles else None
    with open_recording(recording, sample_rate, context.log) as audio:
        diarization = diarize_recording(context, audio, speaker_count)
        turns = identify_speakers(context, diarization, closed_set).create_turns()
    return Captions(turns, audio.name, cues, context.recognizer.people)


def find_speakers(
    context: InferenceContext,
    recording: Any,
    *,
    closed_set: bool = False,
    sample_rate: int = SAMPLE_RATE,
) -> list[Speaker]:
    """Return the speakers of `recording` with non-overlapping speech, in order of appearance."""
    with open_recording(recording, sample_rate, context.log) as audio:
        diarization = diarize_recording(context, audio, None)
        voices = _extract_voices(diarization, diarization.speaker_count)
    identities = identify_voices(context, list(voices.values()), closed_set)
    spans, prefix = _group_spans(diarization), _select_unknown_prefix(context)
    return [
        Speaker(person or f"{prefix}-{index + 1}", tuple(spans[index]), person, score, voice)
        for (index, voice), (person, score) in zip(voices.items(), identities, strict=True)
    ]


def identify_live_speakers(
    context: InferenceContext,
    blocks: Any,
    *,
    closed_set: bool = False,
    stranger_rate: float | None = None,
    sample_rate: int = SAMPLE_RATE,
) -> Iterator[LiveResult]:
    """Yield the active speaker four times for each second of `blocks`, as they arrive."""
    context = context.with_error_rates(stranger_rate)
    return diarize_stream(
        stream_audio_blocks(blocks, sample_rate),
        get_speech_detector(context),
        context.recognizer,
        lambda audio: identify_voices(context, [AudioSource.from_array(audio)], closed_set)[0],
        _select_unknown_prefix(context),
    )


def extract_speaker_samples(
    context: InferenceContext,
    recording: Any,
    label: str,
    *,
    speaker_count: int | None = None,
    sample_rate: int = SAMPLE_RATE,
) -> list[Sample]:
    """Return enrollment samples of the speaker whom `caption` or `diarize` gave `label`."""
    if not (match := _LABEL_PATTERN.fullmatch(str(label))):
        raise PersidError(
            f"speaker must be a label such as unknown-2 or speaker-2, got {label!r:.60}"
        )
    speaker_number = int(match[1])
    with open_recording(recording, sample_rate, context.log) as audio:
        diarization = diarize_recording(context, audio, speaker_count)
        if speaker_number > (speaker_count := diarization.speaker_count):
            content = f"speakers 1 to {speaker_count}" if speaker_count else "no speech"
            raise PersidError(f"there is no {label}: {audio.path or 'the audio'} has {content}")
        # An outlier may be another speaker's turn.
        voices = diarization.split_outliers()[0].extract_voices(
            [speaker_number - 1], _ENROLLMENT_SECONDS
        )
    if not voices:
        raise PersidError(
            f"cannot enroll {label}, whose speech always overlaps; use another recording"
        )
    return [Sample(f"{audio.name}#speaker-{speaker_number}", voice=voices[speaker_number - 1])]


def number_speakers(diarization: Diarization) -> LabeledDiarization:
    """Label the speakers of `diarization` as `speaker-1`, `speaker-2` and so on."""
    speaker_numbers = range(1, diarization.speaker_count + 1)
    labels = [
        SpeakerLabel(None, None, f"speaker-{speaker_number}") for speaker_number in speaker_numbers
    ]
    return LabeledDiarization(diarization, labels)


def identify_speakers(
    context: InferenceContext, diarization: Diarization, closed_set: bool
) -> LabeledDiarization:
    """Label the speakers of `diarization` with their names, or as `unknown-N`.

    A short turn that does not resemble the rest of its speaker is identified on its own.
    """
    speaker_count, outlier_speakers = diarization.speaker_count, list[int]()
    if context.recognizer.calibrated and context.recognizer.people and not closed_set:
        diarization, outlier_speakers = diarization.split_outliers()
    voices = _extract_voices(diarization, speaker_count)
    outlier_voices = {index: voices.pop(index) for index in list(voices) if index >= speaker_count}
    identities = dict(
        zip(voices, identify_voices(context, list(voices.values()), closed_set), strict=True)
    )
    if path := diarization.recording.path:
        spans = _group_spans(diarization)
        speakers = {
            index: (identities[index].person, spans[index], voice)
            for index, voice in voices.items()
            if spans[index]
        }
        identities |= identify_speakers_by_face(context, path, speakers)

    prefix, labels = _select_unknown_prefix(context), []
    for index in range(speaker_count):
        person, score = identities.get(index, SpeakerIdentity())
        labels.append(SpeakerLabel(person, score, person or f"{prefix}-{index + 1}"))
    claims = [labels[outlier_speakers[index - speaker_count]].person for index in outlier_voices]
    outlier_identities = identify_outliers(context, list(outlier_voices.values()), claims)
    identities |= zip(outlier_voices, outlier_identities, strict=True)
    for index, speaker in enumerate(outlier_speakers, speaker_count):
        person, score = identities.get(index, SpeakerIdentity())
        fallback = prefix if labels[speaker].person else labels[speaker].speaker
        labels.append(SpeakerLabel(person, score, person or fallback))

    # Speakers with the same label are merged, because clustering may split one person.
    first_indices: dict[str, int] = {}
    merged_indices = [
        first_indices.setdefault(label.speaker, index) for index, label in enumerate(labels)
    ]
    return LabeledDiarization(diarization.map_speakers(merged_indices), labels)


def _extract_voices(diarization: Diarization, speaker_count: int) -> dict[int, AudioSource]:
    """Return the voices of the first `speaker_count` speakers, and of the outliers after them."""
    if not speaker_count:
        return {}
    seconds = min(_IDENTIFICATION_SECONDS, _TOTAL_IDENTIFICATION_SECONDS / speaker_count)
    return diarization.extract_voices(range(speaker_count + _MAX_SCORED_OUTLIERS), seconds)


def _group_spans(diarization: Diarization) -> dict[int, list[TimeSpan]]:
    """Return the spans of each speaker's turns in `diarization`."""
    spans: dict[int, list[TimeSpan]] = {segment.speaker: [] for segment in diarization.segments}
    for start, end, speaker in diarization.get_turns():
        spans[speaker].append((start, end))
    return spans


def _select_unknown_prefix(context: InferenceContext) -> str:
    """Return a prefix for the labels of unknown speakers that collides with no enrolled name."""
    names = [person.casefold() for person in context.recognizer.people]
    reserved_names = {*names, *(name.rpartition("-")[0] for name in names)}
    prefix = "unknown"
    while prefix in reserved_names:
        prefix = f"({prefix})"
    return prefix
