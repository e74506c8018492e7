"""Tests of writing transcripts as minutes and subtitles."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from persid.formats.captions import SpeakerSummary
from persid.formats.subtitles import parse_subtitles
from persid.formats.transcripts import Transcript, TranscriptSegment, Word

MARKUP = "<b>*a*</b> [b](c) `d` | &amp; \\\n\n# e\n1\n00:00:09,000 --> 00:00:10,000"


def create_transcript(texts, speaker="Ann", word_seconds=0.3):
    words = tuple(
        Word(index * word_seconds, (index + 1) * word_seconds, text)
        for index, text in enumerate(texts)
    )
    summary, segment = (
        SpeakerSummary(speaker, speaker, 1),
        TranscriptSegment(speaker, speaker, words),
    )
    return Transcript("talk", "en", (summary,), (segment,))


def test_text_merges_a_speakers_segments_and_lists_talk_times():
    speakers = SpeakerSummary("Ann", "Ann", 90), SpeakerSummary("unknown-2", None, 30)
    rows = [("Ann", 1, " Hi."), ("Ann", 3, " Ready?"), ("unknown-2", 65, " Yes.")]
    segments = tuple(
        TranscriptSegment(speaker, None, (Word(start, start + 1, text),))
        for speaker, start, text in rows
    )
    assert Transcript("talk", "en", speakers, segments).text() == (
        "talk\n\nTalk time:\n  Ann        00:01:30   75%\n  unknown-2  00:00:30   25%\n\n"
        "[00:00:01] Ann: Hi. Ready?\n\n[00:01:05] unknown-2: Yes.\n"
    )


@given(
    st.lists(st.sampled_from([" a", " word,", " unquestionably", "你好"]), min_size=1, max_size=60),
    st.floats(0.1, 2),
)
def test_subtitles_keep_every_word_within_readable_limits(texts, word_seconds):
    cues = parse_subtitles(create_transcript(texts, word_seconds=word_seconds).text("srt")).cues
    for cue, next_cue in zip(cues, [*cues[1:], None], strict=True):
        lines = cue.text.splitlines()
        assert len(lines) <= 2 and max(map(cell_len, lines)) <= 42
        assert cue.end - cue.start <= 7.001
        assert cue.end <= next_cue.start if next_cue else cue.end - cue.start > 0.999
    content = "".join(cue.text.removeprefix("Ann:") for cue in cues)
    assert "".join(content.split()) == "".join("".join(texts).split())


@pytest.mark.parametrize("format", ["vtt", "srt"])
def test_subtitles_escape_markup_in_names_and_words(format):
    [cue] = parse_subtitles(create_transcript([MARKUP], MARKUP).text(format)).cues
    assert cue.start == 0 and "<b>" not in cue.text and "-->" not in cue.text


def test_markdown_renders_names_and_words_as_plain_text():
    tokens = MarkdownIt().enable("table").parse(create_transcript([MARKUP], MARKUP).text("md"))
    inline_tokens = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline_tokens} == {"text", "strong_open", "strong_close"}
    expected = " ".join(MARKUP.split())
    assert sum(expected in token.content for token in inline_tokens) == 3
