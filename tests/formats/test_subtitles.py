"""Tests of reading and writing subtitles."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.core.errors import PersidError
from persid.formats import subtitles
from persid.formats.subtitles import (
    Cue,
    Subtitles,
    convert_cue,
    format_subtitles,
    parse_subtitles,
    read_subtitles,
)

SRT = "1\n00:00:01,000 --> 00:00:02,500\nHello,\nyou\n\n2\n00:00:03,000 --> 00:00:04,000\n007\n"
VTT_LINES = ["WEBVTT - a talk", "STYLE", "opening", "00:01.000 --> 00:02.500 align:start", "NOTE a"]
WHISPER_SEGMENT = {"id": 0, "start": 1, "end": 2.5, "text": " 1 < 2\n\nyes"}


def list_cues(parsed_subtitles):
    return [(cue.start, cue.end, cue.text) for cue in parsed_subtitles.cues]


@pytest.mark.parametrize(
    "text",
    [
        SRT,
        "\ufeff" + SRT,
        SRT.replace("\n", "\r\n"),
        SRT.replace("\n", "\r"),
        SRT.replace("\n", " \t\n"),
        SRT.replace("\n\n", "\n"),
        SRT.replace("\n\n", "\n\n\n\n"),
        SRT.replace("\n", "\n\n"),
        SRT.replace("\n\n", "\n\n\ufeff"),
        SRT.rstrip(),
        "My film\n\n" + SRT,
        "My film\n" + SRT,
        SRT.replace(",000", ".000").replace(",500", ".5"),
        SRT.replace("00:00:0", "0:0:").replace(",000", ""),
        SRT.replace(" --> ", "-->"),
        SRT.removeprefix("1\n").replace("\n2\n", "\n"),
        "WEBVTT\n\n" + SRT.replace("00:00:", "00:").replace(",000", ".000"),
        "A title\n\nwebvtt\n\n" + SRT,
    ],
)
def test_read_subtitles_accepts_common_variants(tmp_path, text):
    (path := tmp_path / "talk.txt").write_bytes(text.encode())
    assert list_cues(read_subtitles(path)) == [(1.0, 2.5, "Hello,\nyou"), (3.0, 4.0, "007")]


@pytest.mark.parametrize(
    "document",
    [
        {"text": "", "segments": [WHISPER_SEGMENT]},
        [{"sample": "talk", "segments": [WHISPER_SEGMENT]}],
        [WHISPER_SEGMENT],
        {"transcription": [{"offsets": {"from": 1000, "to": 2500}, "text": "1 < 2 yes"}]},
    ],
)
def test_read_subtitles_accepts_whisper_json(tmp_path, document):
    (path := tmp_path / "talk.json").write_text(json.dumps(document, indent=1), "utf-8-sig")
    assert list_cues(read_subtitles(path)) == [(1, 2.5, "1 &lt; 2 yes")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no cues"),
        (SRT.encode("utf-16"), "UTF-8"),
        (SRT.replace("03,000", "05,000").encode(), "line 7: the cue ends before"),
        (SRT.replace("00:00:03,000", "00:00:03:12").encode(), "line 7: cannot read the times"),
        (SRT[:-17].encode(), "line 7: cannot read the times"),
        (b"x" * 2000, "limit"),
        (b'{"segments": [', "JSON is not valid"),
        (b'{"text": "hi"}', 'no "segments"'),
        (b'{"segments": [{"start": "1", "end": 2, "text": ""}]}', "segment 1 must have numeric"),
        (b'{"segments": [{"start": NaN, "end": 2, "text": ""}]}', "segment 1 must have 0 <="),
    ],
)
def test_read_subtitles_refuses_invalid_input(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(subtitles, "MAX_SUBTITLE_BYTES", 1000)
    (path := tmp_path / "talk.srt").write_bytes(content)
    with pytest.raises(PersidError, match=message):
        read_subtitles(path)


text_lines = st.text("ab 7<>é,", min_size=1, max_size=8).map(str.strip).filter(bool)
cues = st.builds(
    lambda times, lines: Cue(*sorted(time / 1000 for time in times), "\n".join(lines)),
    st.lists(st.integers(0, 40_000_000), min_size=2, max_size=2),
    st.lists(text_lines, min_size=1, max_size=3),
)


@given(st.lists(cues, min_size=1, max_size=5), st.sampled_from(["srt", "vtt"]))
def test_format_subtitles_round_trips(cue_list, format):
    original_subtitles = Subtitles(format, tuple(cue_list))
    assert list_cues(parse_subtitles(format_subtitles(original_subtitles))) == list_cues(
        original_subtitles
    )


@given(st.lists(st.sampled_from([*VTT_LINES, *SRT.splitlines(), "1:2 --> ", "\0"])))
def test_parse_subtitles_keeps_every_cue_or_refuses_shuffled_lines(lines):
    try:
        parsed_subtitles = parse_subtitles("\n".join(lines))
    except PersidError as error:
        assert "line" in str(error) or "no cues" in str(error)
    else:
        cue_count = sum("-->" in line and line != "1:2 --> " for line in lines)
        assert len(parse_subtitles(format_subtitles(parsed_subtitles)).cues) == cue_count


@pytest.mark.parametrize("text", ["9:15 -> 9:45", "9:15 --> 9:45", "Open\n9:15 → 9:45"])
def test_parse_subtitles_treats_times_in_a_cue_or_note_as_text(text):
    assert list_cues(parse_subtitles(f"1\n00:00:01,000 --> 00:00:02,000\n{text}\n")) == [
        (1, 2, text)
    ]
    [cue] = parse_subtitles(f"WEBVTT\n\nNOTE\n{text}\n\n00:01.000 --> 00:02.000\n{text}\n").cues
    assert (cue.text, cue.leading_blocks) == (text, (f"NOTE\n{text}",))


@pytest.mark.parametrize(
    ("text", "source", "target", "expected"),
    [
        ("<I>hi</I>", "srt", "vtt", "<i>hi</i>"),
        ("<i.loud>hi</i> &amp; <c>bye</c>", "vtt", "srt", "<i>hi</i> & bye"),
        ('{\\an8}<font color="red">1 < 2</font>', "srt", "vtt", "1 &lt; 2"),
    ],
)
def test_convert_cue_keeps_shared_markup_and_escapes_text(text, source, target, expected):
    assert convert_cue(Cue(1, 2, text), source, target).text == expected
