"""Tests of writing speaker turns, and of labeling subtitles with them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.formats.captions import Captions, Turn
from persid.formats.subtitles import Cue, Subtitles, parse_subtitles

VTT = """WEBVTT - a talk
Language: en

STYLE
::cue { color: lime }

opening
00:01.000 --> 00:02.500 align:start
<v Someone><i>Hello</i> &amp; welcome</v>

NOTE check this

00:03.000 --> 00:04.000
NOTE the time

NOTE the end
"""
TURNS = (Turn(0.5, 2.6, "Ann", 5.0), Turn(2.9, 4.0, None, -1.0))


def list_texts(content):
    return [cue.text for cue in parse_subtitles(content).cues]


def create_subtitles(*texts):
    """Return SubRip cues with `texts`, the first during Ann's turn and the second after it."""
    return Subtitles(
        "srt", tuple(Cue(2 * index + 1, 2 * index + 2, text) for index, text in enumerate(texts))
    )


def test_text_labels_cues_and_keeps_everything_else():
    assert Captions(TURNS, subtitles=parse_subtitles(VTT)).text() == (
        VTT.replace("00:0", "00:00:0")
        .replace("<v Someone>", "<v Ann>Ann: ")
        .replace("</v>", "")
        .replace("NOTE the time", "<v unknown>unknown: NOTE the time")
        + "\n"
    )
    srt_text = Captions(TURNS, subtitles=parse_subtitles(VTT)).text("srt")
    assert list_texts(srt_text)[0] == "Ann: <i>Hello</i> & welcome"


def test_text_labels_a_shared_cue_with_both_speakers_and_silence_with_none():
    turns = (Turn(0, 1.5, "a", 1), Turn(1.5, 2.6, "b", 1))
    content = Captions(turns, subtitles=create_subtitles("Hello", "007")).text()
    assert list_texts(content) == ["a / b: Hello", "007"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["SPEAKER_00: hi", "[SPEAKER_01]: ho"], ["Ann: hi", "unknown: ho"]),
        (["speaker-1 / unknown-2: hi", "<i>Speaker 2: ho</i>"], ["Ann: hi", "unknown: <i>ho</i>"]),
        (["Bob: hi", "Bob: ho"], ["Ann: hi", "Bob: ho"]),  # An enrolled person.
        (["Mr. Lee: hi", "Mr. Lee: ho"], ["Mr. Lee: hi", "Mr. Lee: ho"]),
        (["JOHN: hi", "[music] ho"], ["JOHN: hi", "unknown: [music] ho"]),
        (["One thing: hi", "At 9:15 ho"], ["Ann: One thing: hi", "unknown: At 9:15 ho"]),
    ],
)
def test_text_does_not_double_an_existing_label(texts, expected):
    captions = Captions(TURNS, subtitles=create_subtitles(*texts), people=("Ann", "Bob"))
    assert list_texts(captions.text()) == expected


@given(
    st.text("Ab<&:[ ", min_size=1, max_size=6).map(str.strip).filter(bool),
    st.sampled_from(["srt", "vtt"]),
)
def test_text_is_idempotent_on_its_own_output(name, format):
    turns = (Turn(0.5, 2.6, name, 5.0), TURNS[1])
    content = Captions(turns, subtitles=create_subtitles("hi", "ho")).text(format)
    assert Captions(turns, subtitles=parse_subtitles(content)).text() == content


def test_text_writes_turns_in_each_format():
    captions = Captions((Turn(3600.5, 3602.0, "a b", 1.0),), "my talk")
    assert captions.text() == "WEBVTT\n\n01:00:00.500 --> 01:00:02.000\n<v a b>a b\n\n"
    assert captions.text("srt") == "1\n01:00:00,500 --> 01:00:02,000\na b\n\n"
    assert captions.text("rttm") == "SPEAKER my_talk 1 3600.500 1.500 <NA> <NA> a_b <NA> <NA>\n"


@given(st.sets(st.sampled_from(["a b", "a_b", "a%20b", "a b c", "a_b c", "a b_c", "a\xa0b"])))
def test_rttm_gives_different_people_different_tokens(names):
    content = Captions(tuple(Turn(0, 1, name, 0) for name in names)).text("rttm")
    rows = [line.split() for line in content.splitlines()]
    assert all(len(row) == 10 for row in rows)
    assert len({row[7] for row in rows}) == len(names)


def test_rttm_token_depends_on_the_gallery_and_not_on_who_speaks():
    captions = Captions((Turn(0, 1, "Ann Lee", 0),), people=("Ann Lee", "Ann_Lee"))
    assert captions.text("rttm").split()[7] == "Ann%20Lee"


@pytest.mark.parametrize("format", ["vtt", "srt"])
def test_text_escapes_markup_in_a_name(format):
    name = "<script>{\\an8}\n\n00:00:09,000 --> 00:00:10,000"
    [cue] = parse_subtitles(Captions((Turn(1, 2, name, 0),)).text(format)).cues
    assert (cue.start, cue.end) == (1, 2)
    assert "script" in cue.text and "<script" not in cue.text


def test_get_speakers_in_span_handles_overlapping_turns():
    turns = Turn(0, 10, "a", 1), Turn(2, 3, None, 0, "unknown-2"), Turn(11, 12, "b", 1)
    assert Captions(turns).get_speakers_in_span(5, 7) == ["a"]
    assert Captions(turns).get_speakers_in_span(2, 3) == ["a", "unknown-2"]
