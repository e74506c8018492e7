"""Speaker turns as WebVTT, SubRip, RTTM or JSON, or as labels on existing subtitles."""

import json
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any
from urllib.parse import quote

from persid.core.errors import PersidError
from persid.core.names import replace_whitespace
from persid.formats.subtitles import (
    Cue,
    Subtitles,
    convert_cue,
    escape_text,
    format_speaker_label,
    format_subtitles,
)

CAPTION_FORMATS = ("vtt", "srt", "rttm", "json")

# A second speaker needs this fraction of a cue's speech to appear in its label.
_MIN_CUE_FRACTION = 1 / 3
_VOICE_TAG_PATTERN = re.compile(r"<v[ \t.][^<>]*>|</v>")
_GENERIC_LABEL_PATTERN = re.compile(r"\(*(?:speaker|unknown)\)*(?:[-_ ]?\d+)?", re.IGNORECASE)
_MAX_LABEL_WORDS = 3


@dataclass(frozen=True)
class Turn:
    """A period in which one speaker talks.

    Attributes:
        start: The start time in seconds.
        end: The end time in seconds.
        person: The identified person, or None if they are unknown.
        score: The top candidate's score, if there is one.
        speaker: The person, or a label such as `unknown-2` or `speaker-2`.
    """

    start: float
    end: float
    person: str | None
    score: float | None
    speaker: str = "unknown"

    @property
    def name(self) -> str:
        """The person if there is one, and otherwise the speaker's label."""
        return self.person or self.speaker


@dataclass(frozen=True)
class SpeakerSummary:
    """The total of one speaker's turns.

    Attributes:
        speaker: The person, or a label such as `unknown-2` or `speaker-2`.
        person: The identified person, or None if they are unknown.
        talk_time: The total duration of the turns, in seconds.
    """

    speaker: str
    person: str | None
    talk_time: float


def summarize_speakers(turns: Iterable[Turn]) -> tuple[SpeakerSummary, ...]:
    """Return the talk time of each speaker of `turns`, in order of appearance."""
    talk_times: dict[tuple[str, str | None], float] = defaultdict(float)
    for turn in turns:
        talk_times[turn.name, turn.person] += turn.end - turn.start
    return tuple(SpeakerSummary(*key, round(seconds, 3)) for key, seconds in talk_times.items())


@dataclass(frozen=True)
class Captions:
    """Who speaks when in one recording.

    Attributes:
        turns: The speaker turns, sorted by their start. Turns of different speakers may overlap.
        recording: The recording's name.
        subtitles: The subtitles to label with the speakers, if any.
        people: The enrolled people.
    """

    turns: tuple[Turn, ...]
    recording: str = "audio"
    subtitles: Subtitles | None = None
    people: tuple[str, ...] = ()

    @property
    def speakers(self) -> tuple[SpeakerSummary, ...]:
        """The talk time of each speaker, in order of appearance."""
        return summarize_speakers(self.turns)

    def text(self, format: str | None = None) -> str:
        """Return the content of a caption file.

        Args:
            format: `vtt`, `srt`, `rttm` or `json`. By default that of the subtitles, or `vtt`.

        Returns:
            The text of the file.

        Raises:
            PersidError: If `format` is unknown, or cannot contain the subtitles.
        """
        format = format or (self.subtitles.format if self.subtitles else "vtt")
        validate_caption_format(format, self.subtitles is not None)
        if format == "rttm":
            return self._format_rttm()
        if format == "json":
            return json.dumps([self.as_dict()], ensure_ascii=False) + "\n"
        if self.subtitles:
            return format_subtitles(self._label_subtitles(self.subtitles, format))
        cues = (
            Cue(turn.start, turn.end, format_speaker_label([turn.name], format))
            for turn in self.turns
        )
        return format_subtitles(Subtitles(format, tuple(cues)))

    def as_dict(self) -> dict[str, Any]:
        """Return this recording's entry in the JSON output.

        Returns:
            A dictionary with `sample`, `speakers` and `segments`.
        """
        return {
            "sample": self.recording,
            "speakers": [vars(speaker).copy() for speaker in self.speakers],
            "segments": [
                {"start": turn.start, "end": turn.end, "speaker": turn.name, "person": turn.person}
                for turn in self.turns
            ],
        }

    def get_speakers_in_span(self, start: float, end: float) -> list[str]:
        """Return the main speakers of a time span.

        Args:
            start: The start of the span, in seconds.
            end: The end of the span, in seconds.

        Returns:
            The labels of those with at least a third of its speech, in order of appearance.
        """
        durations: dict[str, float] = defaultdict(float)
        index = bisect_right(self._cumulative_max_ends, start)
        while index < len(self.turns) and (turn := self.turns[index]).start < end:
            if turn.end > start:
                durations[turn.name] += min(end, turn.end) - max(start, turn.start)
            index += 1
        max_duration = max(durations.values(), default=0)
        min_duration = min(_MIN_CUE_FRACTION * sum(durations.values()), max_duration)
        return [name for name, duration in durations.items() if duration >= min_duration]

    @cached_property
    def _cumulative_max_ends(self) -> list[float]:
        """The latest end up to each turn. Unlike the ends of overlapping turns, it is sorted."""
        return list(accumulate((turn.end for turn in self.turns), max))

    def _label_subtitles(self, subtitles: Subtitles, format: str) -> Subtitles:
        """Put the speakers before each cue of `subtitles`, without doubling an existing label.

        A generic label is replaced, and so is an enrolled person's if a speaker was identified.
        Any other label is the author's, and its cue is left unchanged.
        """
        cues = [convert_cue(cue, subtitles.format, format) for cue in subtitles.cues]
        texts = [_VOICE_TAG_PATTERN.sub("", cue.text) for cue in cues]
        identified_people = {turn.person for turn in self.turns if turn.person}
        known_names = {
            escape_text(name, format).casefold() for name in (*self.people, *identified_people)
        }
        matches = list(map(_compile_label_pattern(known_names).match, texts))
        label_counts = Counter(match["plain"] for match in matches if match)
        for index, (cue, text, match) in enumerate(zip(cues, texts, matches, strict=True)):
            if not (names := self.get_speakers_in_span(cue.start, cue.end)):
                continue
            if match:
                label = match["bracketed"] or match["plain"]
                label_names = label.casefold().split(" / ")
                is_generic = [
                    bool(_GENERIC_LABEL_PATTERN.fullmatch(label_part)) for label_part in label_names
                ]
                is_known = all(
                    is_generic_part or label_part in known_names
                    for is_generic_part, label_part in zip(is_generic, label_names, strict=True)
                )
                if all(is_generic) or (is_known and identified_people.intersection(names)):
                    text = match["markup"] + text[match.end() :]
                elif is_known or (
                    match["plain"] and _is_authored_label(label, label_counts[label], cue.text)
                ):
                    continue
            labeled_text = f"{format_speaker_label(names, format)}: {text}".removesuffix(": ")
            cues[index] = replace(cue, text=labeled_text)
        return replace(subtitles, format=format, cues=tuple(cues))

    def _format_rttm(self) -> str:
        recording = replace_whitespace(self.recording)
        names = _create_rttm_names([*self.people, *(turn.name for turn in self.turns)])
        return "".join(
            f"SPEAKER {recording} 1 {turn.start:.3f} {turn.end - turn.start:.3f} "
            f"<NA> <NA> {names[turn.name]} <NA> <NA>\n"
            for turn in self.turns
        )


def validate_caption_format(format: str, has_subtitles: bool) -> None:
    """Raise `PersidError` unless captions can be written in `format`."""
    if format not in CAPTION_FORMATS:
        raise PersidError(f"format must be one of {', '.join(CAPTION_FORMATS)}, got {format!r:.40}")
    if has_subtitles and format not in ("vtt", "srt"):
        raise PersidError(
            f"{format.upper()} cannot contain the text of subtitles; choose vtt or srt"
        )


def _compile_label_pattern(names: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for a label such as `Ann: ` or `[Ann] `, after any opening markup.

    Only one of `names` may contain a colon.
    """
    label_pattern = "|".join(
        [*(re.escape(name) for name in names if ":" in name), r"[^:\n]{1,200}"]
    )
    return re.compile(
        r"(?P<markup>(?:<[^<>]*>|\{\\[^{}]*\})*)"
        rf"(?:\[(?P<bracketed>[^\[\]\n]{{1,200}})\]:?\s+(?=\S)|(?P<plain>{label_pattern}):(?:\s+|$))",
        re.IGNORECASE,
    )


def _is_authored_label(prefix: str, cue_count: int, cue_text: str) -> bool:
    """Return whether the `prefix` before a colon, which starts `cue_count` cues, is a speaker."""
    is_conventional = cue_count > 1 or prefix.isupper() or f"<v {prefix}>" in cue_text
    return is_conventional and len(prefix.split()) <= _MAX_LABEL_WORDS


def _create_rttm_names(names: Sequence[str]) -> dict[str, str]:
    """Map `names` to distinct tokens without whitespace.

    Whitespace becomes `_`. If that would merge two names, it is percent-encoded instead.
    """
    tokens = {name: replace_whitespace(name) for name in names}
    token_counts = Counter(tokens.values())
    for name, token in tokens.items():
        if token != name and token_counts[token] > 1:
            token = re.sub(r"[\s%]", lambda match: quote(match[0]), name)
            while token_counts[token]:  # Another person has exactly this name.
                token += "_"
            tokens[name] = token
            token_counts[token] += 1
    return tokens
