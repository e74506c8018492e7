"""Speaker-attributed transcripts, as meeting minutes, subtitles or JSON."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from rich.cells import cell_len

from persid.core.errors import PersidError
from persid.formats.captions import SpeakerSummary
from persid.formats.subtitles import (
    Cue,
    Subtitles,
    collapse_whitespace,
    escape_text,
    format_clock_time,
    format_speaker_label,
    format_subtitles,
)

TRANSCRIPT_FORMATS = ("txt", "md", "vtt", "srt", "json")

# The usual limits of broadcast subtitles.
_MAX_LINE_WIDTH = 42  # The width in columns, of which an East Asian character takes two.
_MIN_CUE_SECONDS, _MAX_CUE_SECONDS = 1.0, 7.0
_READING_SPEED = 17  # The speed in columns per second.

_MAX_PARAGRAPH_SECONDS = 60  # Later segments of the same speaker start a new paragraph.
_SENTENCE_END_PATTERN = re.compile(r"[.?!。？！…؟।][\"'”’)\]]*$")
_CLAUSE_END_PATTERN = re.compile(r"[,;:，、；：]$")
_MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\`*_\[\]<>&|~#$@]|:(?=//)|(?<=www)\.")


@dataclass(frozen=True)
class Word:
    """A recognized word.

    Attributes:
        start: The start time in seconds.
        end: The end time in seconds.
        word: The word, with its punctuation and any leading space, as in Whisper.
    """

    start: float
    end: float
    word: str

    @property
    def ends_sentence(self) -> bool:
        """Whether the word's punctuation ends a sentence."""
        return bool(_SENTENCE_END_PATTERN.search(self.word))


@dataclass(frozen=True)
class TranscriptSegment:
    """Consecutive words of one speaker, up to the end of a sentence or a long pause.

    Attributes:
        speaker: The person, or a label such as `unknown-2` or `speaker-2`.
        person: The identified person, or None if they are unknown.
        words: The words, of which there is at least one.
    """

    speaker: str
    person: str | None
    words: tuple[Word, ...]

    @property
    def start(self) -> float:
        """The start of the first word, in seconds."""
        return self.words[0].start

    @property
    def end(self) -> float:
        """The end of the last word, in seconds."""
        return self.words[-1].end

    @property
    def text(self) -> str:
        """The words as one line."""
        return _join_words(self.words)


@dataclass(frozen=True)
class Transcript:
    """Who said what in one recording.

    Attributes:
        sample: The recording's name.
        language: A code such as `en`, or None if none was given or detected.
        speakers: The talk time of each speaker, in order of appearance.
        segments: The recognized speech, sorted by its start.
    """

    sample: str
    language: str | None
    speakers: tuple[SpeakerSummary, ...]
    segments: tuple[TranscriptSegment, ...]

    def text(self, format: str = "txt") -> str:
        """Return the content of a transcript file.

        Args:
            format: `txt` or `md` for minutes, `vtt` or `srt` for subtitles, or `json`.

        Returns:
            The text of the file.

        Raises:
            PersidError: If `format` is unknown.
        """
        match format:
            case "txt":
                return _format_plain_minutes(self)
            case "md":
                return _format_markdown_minutes(self)
            case "vtt" | "srt":
                return format_subtitles(Subtitles(format, _create_cues(self.segments, format)))
            case "json":
                return json.dumps([self.as_dict()], ensure_ascii=False) + "\n"
        raise PersidError(
            f"format must be one of {', '.join(TRANSCRIPT_FORMATS)}, got {format!r:.40}"
        )

    def as_dict(self) -> dict[str, Any]:
        """Return this recording's entry in the JSON output.

        Returns:
            A dictionary with `sample`, `language`, `speakers` and `segments`.
        """
        return {
            "sample": self.sample,
            "language": self.language,
            "speakers": [vars(speaker).copy() for speaker in self.speakers],
            "segments": [
                {
                    "start": segment.start,
                    "end": segment.end,
                    "speaker": segment.speaker,
                    "person": segment.person,
                    "text": segment.text,
                    "words": [vars(word).copy() for word in segment.words],
                }
                for segment in self.segments
            ],
        }


def _join_words(words: Sequence[Word]) -> str:
    return collapse_whitespace("".join(word.word for word in words))


def _format_plain_minutes(transcript: Transcript) -> str:
    rows = [(collapse_whitespace(name), *cells) for name, *cells in _list_talk_times(transcript)]
    width = max((cell_len(name) for name, *_ in rows), default=0)
    table = [
        f"  {name}{' ' * (width - cell_len(name))}  {duration}  {percent:>4}"
        for name, duration, percent in rows
    ]
    blocks = [
        collapse_whitespace(transcript.sample),
        "\n".join(["Talk time:", *table]) if table else "No speech was found.",
        *(
            f"[{time}] {collapse_whitespace(speaker)}: {text}"
            for time, speaker, text in _list_paragraphs(transcript.segments)
        ),
    ]
    return "\n\n".join(blocks) + "\n"


def _format_markdown_minutes(transcript: Transcript) -> str:
    table = [
        f"| {_escape_markdown(name)} | {duration} | {percent} |"
        for name, duration, percent in _list_talk_times(transcript)
    ]
    header = ["| Speaker | Talk time | Share |", "|---|---:|---:|"]
    blocks = [
        f"# {_escape_markdown(transcript.sample)}",
        "\n".join(header + table) if table else "No speech was found.",
        *(
            f"**{_escape_markdown(speaker)}** ({time}): {_escape_markdown(text)}"
            for time, speaker, text in _list_paragraphs(transcript.segments)
        ),
    ]
    return "\n\n".join(blocks) + "\n"


def _escape_markdown(text: str) -> str:
    """Escape inline markup and autolinks. `text` never starts a line, so block syntax is inert."""
    return _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", collapse_whitespace(text))


def _list_talk_times(transcript: Transcript) -> list[tuple[str, str, str]]:
    """Return the label, talk time and percentage of each speaker of `transcript`, as text."""
    total_seconds = sum(speaker.talk_time for speaker in transcript.speakers) or 1
    return [
        (
            speaker.speaker,
            format_clock_time(round(speaker.talk_time)),
            f"{speaker.talk_time / total_seconds:.0%}",
        )
        for speaker in transcript.speakers
    ]


def _list_paragraphs(segments: Sequence[TranscriptSegment]) -> list[tuple[str, str, str]]:
    """Merge the consecutive `segments` of a speaker, and return the time, speaker and text."""
    paragraphs: list[TranscriptSegment] = []
    for segment in segments:
        last_paragraph = paragraphs[-1] if paragraphs else None
        is_same_speaker = last_paragraph is not None and last_paragraph.speaker == segment.speaker
        if (
            last_paragraph
            and is_same_speaker
            and segment.start - last_paragraph.start < _MAX_PARAGRAPH_SECONDS
        ):
            paragraphs[-1] = replace(last_paragraph, words=last_paragraph.words + segment.words)
        else:
            paragraphs.append(segment)
    return [
        (format_clock_time(int(paragraph.start)), paragraph.speaker, paragraph.text)
        for paragraph in paragraphs
    ]


def _create_cues(segments: Sequence[TranscriptSegment], format: str) -> tuple[Cue, ...]:
    """Split `segments` into cues of up to two lines, each starting with its speaker."""
    cues = []
    for segment in segments:
        label = format_speaker_label([segment.speaker], format)
        label_width = cell_len(collapse_whitespace(segment.speaker)) + len(": ")
        for lines in _split_into_cues(segment.words, min(label_width, _MAX_LINE_WIDTH)):
            words = [word for line in lines for word in line]
            text = "\n".join(escape_text(_join_words(line), format) for line in lines)
            separator = ": " if lines[0] else ":"
            reading_seconds = (label_width + _measure_width(words)) / _READING_SPEED
            cue = Cue(words[0].start, words[-1].end, f"{label}{separator}{text}")
            cues.append((cue, max(_MIN_CUE_SECONDS, reading_seconds)))
    cues.sort(key=lambda cue_and_duration: cue_and_duration[0].start)
    # A cue stays on screen for its reading time, unless the next one starts first.
    next_starts = [cue.start for cue, _ in cues[1:]] + [math.inf]
    return tuple(
        replace(cue, end=max(cue.end, min(cue.start + seconds, next_start), cue.start + 0.1))
        for (cue, seconds), next_start in zip(cues, next_starts, strict=False)
    )


def _split_into_cues(words: Sequence[Word], label_width: int) -> Iterator[list[Sequence[Word]]]:
    """Yield the lines of each cue, splitting `words` recursively until they fit."""
    lines = _break_lines(words, label_width)
    if len(words) == 1 or (lines and words[-1].end - words[0].start <= _MAX_CUE_SECONDS):
        yield lines or [words]
        return
    middle_index = len(words) / 2
    pauses = [next_word.start - word.end for word, next_word in pairwise(words)]

    def compute_split_cost(index: int) -> float:
        """Return the cost of a split at `index`: low near the middle, punctuation and pauses."""
        clause_bonus = 0.5 * bool(_CLAUSE_END_PATTERN.search(words[index - 1].word))
        return abs(index - middle_index) / middle_index - clause_bonus - min(pauses[index - 1], 0.5)

    index = min(range(1, len(words)), key=compute_split_cost)
    yield from _split_into_cues(words[:index], label_width)
    yield from _split_into_cues(words[index:], label_width)


def _break_lines(words: Sequence[Word], label_width: int) -> list[Sequence[Word]] | None:
    """Return `words` as one line or two balanced lines, or None if they do not fit."""
    width = label_width + _measure_width(words)
    if width <= _MAX_LINE_WIDTH:
        return [words]
    if width > 2 * _MAX_LINE_WIDTH + 1:
        return None
    max_line_width, index = min(
        (max(label_width + _measure_width(words[:index]), _measure_width(words[index:])), index)
        for index in range(len(words))
    )
    return [words[:index], words[index:]] if max_line_width <= _MAX_LINE_WIDTH else None


def _measure_width(words: Sequence[Word]) -> int:
    return cell_len(_join_words(words))
