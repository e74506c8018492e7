"""Tests of the fast path for short Ogg Opus files."""

import numpy as np
import pytest
import soundfile

from persid.core.errors import UnreadableFileError
from persid.core.sample import SAMPLE_RATE
from persid.media import audio_decoder
from persid.media.audio import stream_audio
from persid.media.audio_decoder import decode_short_opus
from persid.media.resampling import concatenate_blocks


@pytest.fixture
def opus_path(tmp_path):
    times = np.arange(8 * SAMPLE_RATE) / SAMPLE_RATE
    sweep = 0.3 * np.sin(2 * np.pi * (150 + 20 * times) * times)
    soundfile.write(path := tmp_path / "a.opus", sweep, SAMPLE_RATE, "OPUS", format="OGG")
    return path


def test_decode_short_opus_matches_ffmpeg(opus_path, monkeypatch):
    assert decode_short_opus(opus_path)
    waveform = concatenate_blocks(stream_audio(opus_path))
    monkeypatch.setattr(audio_decoder, "decode_short_opus", lambda _: None)
    expected = concatenate_blocks(stream_audio(opus_path))
    assert len(waveform) == len(expected) == 8 * SAMPLE_RATE
    assert np.corrcoef(waveform, expected)[0, 1] > 0.99


def test_decode_blocks_reads_all_streams_of_a_concatenated_file(opus_path):
    opus_path.write_bytes(2 * opus_path.read_bytes())
    duration = len(concatenate_blocks(stream_audio(opus_path))) / SAMPLE_RATE
    assert duration == pytest.approx(16, abs=0.1)


def test_decode_short_opus_returns_none_for_a_missing_page(opus_path):
    pages = opus_path.read_bytes().split(b"OggS")
    opus_path.write_bytes(b"OggS".join(pages[:5] + pages[6:]))
    assert decode_short_opus(opus_path) is None


def test_decode_blocks_refuses_a_truncated_file(opus_path):
    opus_path.write_bytes(opus_path.read_bytes()[:-500])
    with pytest.raises(UnreadableFileError, match="truncated"):
        concatenate_blocks(stream_audio(opus_path))
