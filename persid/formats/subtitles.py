"""Reading and writing of SubRip and WebVTT subtitles, and reading of Whisper's JSON."""

import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from persid.core.errors import PersidError

MAX_SUBTITLE_BYTES = 32 << 20

_TIMESTAMP = r"(?:(\d{1,4}):)?(\d{1,3}):([0-5]?\d)(?:[.,](\d{1,9}))?"
_TIMING_PATTERN = re.compile(rf"\s*{_TIMESTAMP}\s*-->\s*{_TIMESTAMP}(?:\s+(.*))?", re.ASCII)
_MALFORMED_TIMING_PATTERN = re.compile(r"\s*-?\d+:\d.*(?:->|[–—]>|→)|\s*[\d:.,]+\s*-->")
_VTT_SIGNATURE_PATTERN = re.compile(r"\s*WEBVTT", re.IGNORECASE)
_VTT_METADATA_PATTERN = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_JSON_START_PATTERN = re.compile(r'\s*(\[\s*)?\{\s*"')
_STYLE_TAG_PATTERN = re.compile(r"(</?[biu](?:\.[^\s<>]*)?>)", re.IGNORECASE)  # WebVTT has classes
# SubRip has no escapes, so homoglyphs replace the characters that a player parses as markup.
_SRT_HOMOGLYPHS = str.maketrans("<>{}\\", "‹›❴❵∖")


@dataclass(frozen=True)
class Cue:
    """One subtitle, with its times in seconds and its text in the markup of its format."""

    start: float
    end: float
    text: str
    identifier: str = ""
    settings: str = ""
    leading_blocks: tuple[str, ...] = ()  # The WebVTT notes, styles and regions before the cue.


@dataclass(frozen=True)
class Subtitles:
    """A subtitle file whose `format` is `srt` or `vtt`."""

    format: str
    cues: tuple[Cue, ...]
    header: str = "WEBVTT"
    trailing_blocks: tuple[str, ...] = ()  # The WebVTT notes after the last cue.


def read_subtitles(path: str | Path) -> Subtitles:
    """Read the UTF-8 file `path`, whose format is detected from its content."""
    try:
        with open(path, encoding="utf-8-sig") as file:  # noqa: PTH123 (path may be spooled)
            text = file.read(MAX_SUBTITLE_BYTES + 1)
    except OSError as error:
        raise PersidError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise PersidError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if len(text) > MAX_SUBTITLE_BYTES:
        raise PersidError(f"{path} is over the limit for subtitles, {MAX_SUBTITLE_BYTES >> 20} MB")
    try:
        return parse_subtitles(text)
    except PersidError as error:
        raise PersidError(f"{path}: {error}") from None


def parse_subtitles(text: str) -> Subtitles:
    """Parse `text`. Cues are located by their timing lines, so blank lines are optional."""
    if _JSON_START_PATTERN.match(text):
        return _parse_whisper_json(text)
    # Concatenated files have a byte-order mark at each boundary.
    lines = [line.rstrip() for line in re.split(r"\r\n?|\n", text.replace("\ufeff", ""))]
    timings = _parse_timings(lines)
    if not timings:
        raise PersidError(
            "no cues found; subtitles must be SubRip (.srt), WebVTT (.vtt) or Whisper's JSON"
        )
    timing_rows = list(timings)
    signature_rows = (
        row for row in range(timing_rows[0]) if _VTT_SIGNATURE_PATTERN.match(lines[row])
    )
    signature_row = next(signature_rows, None)
    is_vtt = signature_row is not None
    first_rows = [_find_cue_start(lines, row, timings, is_vtt) for row in timing_rows]

    header, *blocks = _split_blocks(lines[signature_row : first_rows[0]]) if is_vtt else ["WEBVTT"]
    metadata_blocks = [block for block in blocks if _VTT_METADATA_PATTERN.match(block)]
    cues = []
    stop_rows = [*first_rows[1:], len(lines)]
    for row, first_row, stop_row in zip(timing_rows, first_rows, stop_rows, strict=True):
        leading_blocks, metadata_blocks, text_blocks = tuple(metadata_blocks), [], list[str]()
        for block in _split_blocks(lines[row + 1 : stop_row]):
            is_detached = text_blocks or not lines[row + 1]
            is_metadata = is_vtt and is_detached and _VTT_METADATA_PATTERN.match(block)
            (metadata_blocks if is_metadata else text_blocks).append(block)
        start, end, settings = timings[row]
        identifier = lines[first_row].strip() if first_row < row else ""
        cues.append(Cue(start, end, "\n".join(text_blocks), identifier, settings, leading_blocks))
    header = _VTT_SIGNATURE_PATTERN.sub("WEBVTT", header, count=1)
    return Subtitles("vtt" if is_vtt else "srt", tuple(cues), header, tuple(metadata_blocks))


def _parse_whisper_json(text: str) -> Subtitles:
    """Parse `text`, JSON from Whisper, WhisperX, whisper.cpp or persid, into WebVTT cues."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PersidError(f"the JSON is not valid: {error}") from None
    if isinstance(document, list) and len(document) == 1 and "segments" in document[0]:
        [document] = document
    segments = document
    if isinstance(document, dict):
        segments = document.get("segments", document.get("transcription"))
    if not isinstance(segments, list):
        raise PersidError('the JSON has no "segments" list, which the Whisper format requires')
    cues = (
        _parse_json_segment(segment, segment_number)
        for segment_number, segment in enumerate(segments, 1)
    )
    return Subtitles("vtt", tuple(cues))


def _parse_json_segment(segment: Any, segment_number: int) -> Cue:
    match segment:
        case {"start": int() | float() as start, "end": int() | float() as end, "text": str(text)}:
            pass
        case {"offsets": {"from": int(start_ms), "to": int(end_ms)}, "text": str(text)}:
            start, end = (
                max(-1, min(milliseconds, 10**12)) / 1000 for milliseconds in (start_ms, end_ms)
            )
        case _:
            raise PersidError(
                f'segment {segment_number} must have numeric "start" and "end", and "text"'
            )
    if not 0 <= start <= end < 1e9:
        raise PersidError(
            f'segment {segment_number} must have 0 <= "start" <= "end", in seconds, '
            f"got {start!s:.20} and {end!s:.20}"
        )
    return Cue(start, end, escape_text(text, "vtt"))


def _parse_timings(lines: list[str]) -> dict[int, tuple[float, float, str]]:
    """Return the start, end and settings of each timing line, keyed by its index in `lines`.

    Within a cue's text or a note, only timestamps with fractional seconds start another cue.
    """
    timings = {}
    is_in_text = False
    for row, line in enumerate(lines):
        match = _TIMING_PATTERN.fullmatch(line)
        if match and not (is_in_text and match[4] is None):
            start = _parse_timestamp(*match.groups()[:4])
            end = _parse_timestamp(*match.groups()[4:8])
            if end < start:
                raise PersidError(f"line {row + 1}: the cue ends before it starts")
            timings[row] = (start, end, match[9] or "")
            is_in_text = True
        elif _VTT_METADATA_PATTERN.match(line):
            is_in_text = True
        elif not line or (line.strip().isdecimal() and row - 1 not in timings):
            # In a double-spaced file, the text follows the blank line after the timing line.
            is_in_text = not line and row - 1 in timings and _is_double_spaced(lines, row - 1)
        elif not is_in_text and _MALFORMED_TIMING_PATTERN.match(line[:80]):
            raise PersidError(
                f"line {row + 1}: cannot read the times in {line[:60]!r}; "
                "write them as 00:01:02,500 --> 00:01:04,000"
            )
    return timings


def _is_double_spaced(lines: list[str], row: int) -> bool:
    """Return whether a blank line separates the timing line `row` from its cue number."""
    return row > 1 and not lines[row - 1] and lines[row - 2].strip().isdecimal()


def _parse_timestamp(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    whole_seconds = 3600 * int(hours or 0) + 60 * int(minutes) + int(seconds)
    return round(whole_seconds + float(f"0.{fraction or 0}"), 3)


def _find_cue_start(lines: list[str], row: int, timings: dict, is_vtt: bool) -> int:
    """Return the row of the number or identifier of the cue timed at `row`, or else `row`."""
    previous_row = row - 1
    if (
        previous_row < 0
        or previous_row in timings
        or _VTT_SIGNATURE_PATTERN.match(lines[previous_row])
    ):
        return row
    if is_vtt and lines[previous_row] and (previous_row == 0 or not lines[previous_row - 1]):
        return previous_row
    is_between_blank_lines = not lines[previous_row] and lines[row + 1 : row + 2] == [""]
    if previous_row > 1 and is_between_blank_lines and not lines[previous_row - 2]:
        previous_row -= 1  # The file is double-spaced.
    # A number directly below a timing line is that cue's text.
    return (
        previous_row
        if lines[previous_row].strip().isdecimal() and previous_row - 1 not in timings
        else row
    )


def _split_blocks(lines: list[str]) -> list[str]:
    return [block for block in re.split(r"\n{2,}", "\n".join(lines).strip("\n")) if block]


def collapse_whitespace(text: str) -> str:
    """Return `text` as one line, with a space for each run of whitespace or control characters."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def escape_text(text: str, format: str) -> str:
    """Return `text` as one line that `format` does not parse as markup or as a timing line."""
    line = collapse_whitespace(text)
    return line.translate(_SRT_HOMOGLYPHS) if format == "srt" else html.escape(line, quote=False)


def format_speaker_label(names: Sequence[str], format: str) -> str:
    """Return the escaped `names` as the start of a cue in `format`."""
    label = escape_text(" / ".join(names), format)
    # Players do not display a voice tag, so the text repeats the name.
    return f"<v {label}>{label}" if format == "vtt" and len(names) == 1 else label


def convert_cue(cue: Cue, source_format: str, target_format: str) -> Cue:
    """Convert the markup of `cue`. The two formats share only bold, italic and underline."""
    if source_format == target_format:
        return cue
    other_markup = r"<[^<>]*>" if source_format == "vtt" else r"</?font[^<>]*>|\{\\[^{}]*\}"
    text_parts = _STYLE_TAG_PATTERN.split(cue.text)
    text_parts[1::2] = [re.sub(r"\.[^>]*", "", tag).lower() for tag in text_parts[1::2]]
    for index in range(0, len(text_parts), 2):
        plain_text = re.sub(other_markup, "", text_parts[index], flags=re.IGNORECASE)
        if source_format == "vtt":
            text_parts[index] = html.unescape(plain_text).translate(_SRT_HOMOGLYPHS)
        else:
            text_parts[index] = html.escape(plain_text, quote=False)
    return Cue(cue.start, cue.end, re.sub(r"\n\s*\n", "\n", "".join(text_parts)).strip("\n"))


def format_subtitles(subtitles: Subtitles) -> str:
    """Return the content of a file with `subtitles`."""
    if subtitles.format == "srt":
        blocks = [
            f"{cue_number}\n{_format_cue(cue, ',')}"
            for cue_number, cue in enumerate(subtitles.cues, 1)
        ]
    else:
        blocks = [subtitles.header]
        for cue in subtitles.cues:
            blocks += [
                *cue.leading_blocks,
                f"{cue.identifier}\n{_format_cue(cue, '.')}".lstrip("\n"),
            ]
        blocks += subtitles.trailing_blocks
    return "".join(f"{block}\n\n" for block in blocks)


def format_clock_time(seconds: int) -> str:
    """Return `seconds` as HH:MM:SS."""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _format_cue(cue: Cue, decimal_mark: str) -> str:
    times = (divmod(round(seconds * 1000), 1000) for seconds in (cue.start, cue.end))
    start, end = (
        f"{format_clock_time(seconds)}{decimal_mark}{milliseconds:03}"
        for seconds, milliseconds in times
    )
    timing_line = f"{start} --> {end} {cue.settings}".rstrip()
    return f"{timing_line}\n{cue.text}".rstrip("\n")
