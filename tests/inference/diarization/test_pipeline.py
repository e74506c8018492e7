"""Tests of diarization with the pretrained networks, on real speech."""

from itertools import islice

import numpy as np
import pytest

import persid
from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE
from persid.inference.diarization import pipeline
from persid.media.audio import stream_audio
from persid.media.resampling import concatenate_blocks


def stream_clips(directory):
    """Yield the first four seconds of each recording that is long enough."""
    for path in sorted(directory.glob("*.opus")):
        if len(waveform := concatenate_blocks(stream_audio(path))) >= 4 * SAMPLE_RATE:
            yield waveform[: 4 * SAMPLE_RATE]


@pytest.fixture(scope="module")
def readers(corpora, weights):
    """Three clips of four seconds for each of three readers, at equal levels."""
    directories = sorted(path for path in (corpora / "libri17").iterdir() if path.is_dir())[:3]
    clips = np.array([list(islice(stream_clips(directory), 3)) for directory in directories])
    return 0.05 * clips / clips.std(2, keepdims=True)


def measure_coverage(turns, speaker, start, end):
    """Return the seconds between `start` and `end` in which `speaker` has a turn."""
    spans = [(turn.start, turn.end) for turn in turns if turn.speaker == speaker]
    return np.diff(np.clip(spans, start, end).reshape(-1, 2)).sum()


def test_diarize_caption_and_listen_agree_on_real_speakers(readers):
    waveform = concatenate_blocks(clips[index] for index in (1, 2) for clips in readers)
    model = persid.new()
    turns = model.diarize(waveform).turns
    assert [turn.speaker[-1] for turn in turns] == list("123123")
    np.testing.assert_allclose([turn.start for turn in turns], 4 * np.arange(6), atol=0.9)
    model.enroll("Ann", readers[1][0])
    expected = ["unknown-1", "Ann", "unknown-3"] * 2
    assert [turn.speaker for turn in model.caption(waveform).turns] == expected
    results = np.reshape([result.speaker for result in model.listen(waveform)], (6, 16))
    assert [next(filter(None, row[::-1])) for row in results] == expected


def test_diarize_finds_both_channels_of_a_call_during_double_talk(readers):
    near_end = concatenate_blocks(readers[0])
    far_end = 0.003 * concatenate_blocks([np.zeros(4 * SAMPLE_RATE), *readers[1][:2]])
    turns = persid.diarize(np.stack([near_end, far_end], 1)).turns
    assert measure_coverage(turns, "speaker-1", 0, 12) > 10
    assert measure_coverage(turns, "speaker-2", 4, 12) > 6


def test_diarize_gives_overlap_on_one_channel_to_both_speakers(readers):
    first_waveform, second_waveform = (concatenate_blocks(clips[:2]) for clips in readers[:2])
    offset = 5 * SAMPLE_RATE
    turns = persid.diarize(
        np.pad(first_waveform, (0, offset)) + np.pad(second_waveform, (offset, 0))
    ).turns
    assert {turn.speaker for turn in turns} == {"speaker-1", "speaker-2"}
    assert (
        min(measure_coverage(turns, f"speaker-{speaker_number}", 5, 8) for speaker_number in (1, 2))
        > 2
    )


@pytest.mark.parametrize(("guest", "is_guest_enrolled"), [(2, False), (1, True)])
def test_caption_never_gives_a_short_turn_its_neighbors_name(readers, guest, is_guest_enrolled):
    model, pause = persid.new(), np.zeros(SAMPLE_RATE // 2, np.float32)
    model.enroll("Host", readers[0][0])
    short_turn = readers[guest][1][SAMPLE_RATE : 7 * SAMPLE_RATE // 2]
    if is_guest_enrolled:
        model.enroll("Guest", readers[guest][0], readers[guest][2])
        assert model.predict(short_turn)[0].score > 6  # The turn is identifiable on its own.
    waveform = concatenate_blocks([readers[0][1], pause, short_turn, pause, readers[0][2]])
    turns = model.caption(waveform).turns
    assert measure_coverage(turns, "Host", 4.5, 7) == 0
    assert measure_coverage(turns, "Host", 0, 11.5) > 6
    assert (measure_coverage(turns, "Guest", 4.5, 7) > 1) == is_guest_enrolled


def test_diarize_warns_and_continues_without_the_segmentation_network(readers, monkeypatch):
    def fail_to_download():
        raise PersidError("the file is missing")

    monkeypatch.setattr(pipeline, "load_segmentation_session", fail_to_download)
    model, warnings = persid.new(), []
    model.log = Logger()
    model.log.warn = warnings.append
    turns = model.diarize(concatenate_blocks(readers[:2, 0])).turns
    assert [turn.speaker for turn in turns] == ["speaker-1", "speaker-2"]
    assert len(warnings) == 1 and "the file is missing" in warnings[0]
