"""Tests of decoding, downmixing, resampling and caching audio."""

import tracemalloc

import numpy as np
import pytest
import soundfile
from file_writers import (
    DISTORTING_WRITERS,
    LOSSLESS_WRITERS,
    LOSSY_WRITERS,
    create_ffmpeg_writer,
    create_soundfile_writer,
    write_tracks,
)
from hypothesis import given
from hypothesis import strategies as st

from persid.core.cache import Cache
from persid.core.sample import SAMPLE_RATE, AudioSource
from persid.data.demo import Demo
from persid.data.discovery import find_samples
from persid.detection.detectors import Detectors
from persid.detection.preprocessing import preprocess_samples
from persid.media import audio
from persid.media.audio import convert_to_mono_16k, index_audio_file, load_audio, stream_audio
from persid.media.channels import stream_independent_channels
from persid.media.media_type import describe_unused_audio_tracks
from persid.media.resampling import Resampler, concatenate_blocks, resize_blocks
from persid.media.sources import create_source

WAVEFORM = next(Demo(faces=False, seconds=3.5).generate_samples()).voice.array


def create_preprocessed_source(directory, name):
    (LOSSLESS_WRITERS | LOSSY_WRITERS | DISTORTING_WRITERS)[name](WAVEFORM, directory / name)
    preprocessing_result = preprocess_samples(
        find_samples([directory]), Cache(), Detectors(face=None)
    )
    assert not preprocessing_result.errors
    return preprocessing_result.samples[0].voice


def compute_snr_db(waveform, reference):
    return 10 * np.log10(
        np.sum(reference**2) / np.sum((waveform[: len(reference)] - reference) ** 2)
    )


def create_tone(frequency, sample_rate, seconds=1.0):
    return (
        np.sin(
            2 * np.pi * frequency * np.arange(round(sample_rate * seconds)) / sample_rate
        ).astype(np.float32)
        / 4
    )


@pytest.mark.parametrize("name", LOSSLESS_WRITERS)
def test_load_audio_of_a_lossless_format_has_identical_samples_and_digest(tmp_path, name):
    source = create_preprocessed_source(tmp_path, name)
    assert np.array_equal(load_audio(source, Cache()), WAVEFORM)
    create_soundfile_writer()(WAVEFORM, tmp_path / "plain")
    assert source.key == index_audio_file(tmp_path / "plain", Cache()).key


@pytest.mark.parametrize("name", LOSSY_WRITERS)
def test_load_audio_of_a_lossy_format_is_time_aligned(tmp_path, name):
    source = create_preprocessed_source(tmp_path, name)
    assert source.duration == pytest.approx(3.5, abs=0.05)
    assert compute_snr_db(load_audio(source, Cache()), WAVEFORM) > 14


@pytest.mark.parametrize("name", DISTORTING_WRITERS)
def test_load_audio_of_an_altered_file_correlates_with_the_original(tmp_path, name):
    waveform = load_audio(create_preprocessed_source(tmp_path, name), Cache())
    fft_size = len(waveform) + len(WAVEFORM)
    cross_spectrum = np.fft.rfft(waveform, fft_size) * np.fft.rfft(WAVEFORM, fft_size).conj()
    correlation = (
        3 * np.fft.irfft(cross_spectrum, 3 * fft_size).max()
    )  # At lags in thirds of a sample.
    # The 24 kbit/s file has no content above 5.7 kHz.
    min_correlation = 0.9 if name == "24-kbit.mp3" else 0.97
    assert correlation / np.linalg.norm(waveform) / np.linalg.norm(WAVEFORM) > min_correlation


def test_stream_audio_pads_a_delayed_audio_stream(tmp_path):
    create_ffmpeg_writer("matroska", "flac", SAMPLE_RATE, video=True, delay=1.5)(
        WAVEFORM, tmp_path / "a.mkv"
    )
    waveform = concatenate_blocks(stream_audio(tmp_path / "a.mkv"))
    assert np.array_equal(waveform, np.pad(WAVEFORM, (24_000, 0)))


def test_convert_to_mono_16k_keeps_both_channels():
    left_channel, right_channel = (
        np.pad(create_tone(300, SAMPLE_RATE, 3), (0, 3 * SAMPLE_RATE)),
        np.pad(create_tone(900, SAMPLE_RATE, 3), (3 * SAMPLE_RATE, 0)),
    )
    waveform = convert_to_mono_16k(np.stack([left_channel, right_channel / 4], axis=1), SAMPLE_RATE)
    assert waveform[:SAMPLE_RATE].std() > 0.08
    assert waveform[-SAMPLE_RATE:].std() > 0.02


LEFT_CHANNEL = np.pad(create_tone(300, SAMPLE_RATE, 3), (0, 3 * SAMPLE_RATE))
RIGHT_CHANNEL = np.pad(create_tone(900, SAMPLE_RATE, 3), (3 * SAMPLE_RATE, 0))


def test_stream_audio_selects_the_default_track(tmp_path):
    path = write_tracks(
        tmp_path / "a.mkv",
        [(LEFT_CHANNEL, SAMPLE_RATE), (RIGHT_CHANNEL, SAMPLE_RATE)],
        defaults=[1],
    )
    assert compute_snr_db(concatenate_blocks(stream_audio(path)), RIGHT_CHANNEL) > 60
    assert "only audio track 2 of 2" in describe_unused_audio_tracks(path)


@pytest.mark.parametrize("defaults", [(), (0, 1)])
def test_stream_audio_mixes_tracks_without_a_single_default(tmp_path, defaults):
    # The tracks differ in sample rate and in length.
    tracks = [(create_tone(300, 48_000, 3), 48_000), (RIGHT_CHANNEL, SAMPLE_RATE)]
    path = write_tracks(tmp_path / "a.mkv", tracks, defaults)
    assert (
        compute_snr_db(
            concatenate_blocks(stream_audio(path)),
            convert_to_mono_16k(np.stack([LEFT_CHANNEL, RIGHT_CHANNEL]), SAMPLE_RATE),
        )
        > 40
    )
    assert (
        compute_snr_db(
            np.concatenate(list(stream_independent_channels(path))),
            np.stack([LEFT_CHANNEL, RIGHT_CHANNEL], 1),
        )
        > 40
    )
    assert describe_unused_audio_tracks(path) is None


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        ([LEFT_CHANNEL], [LEFT_CHANNEL]),
        ([LEFT_CHANNEL, -LEFT_CHANNEL], [LEFT_CHANNEL]),
        ([0 * LEFT_CHANNEL, RIGHT_CHANNEL], [RIGHT_CHANNEL]),
        ([LEFT_CHANNEL, RIGHT_CHANNEL / 1000], [LEFT_CHANNEL, RIGHT_CHANNEL / 1000]),
        (
            [LEFT_CHANNEL, 0 * LEFT_CHANNEL, RIGHT_CHANNEL, LEFT_CHANNEL],
            [LEFT_CHANNEL, RIGHT_CHANNEL],
        ),
    ],
    ids=["mono", "duplicate", "silent", "60 dB apart", "four"],
)
def test_stream_independent_channels_keeps_their_levels(tmp_path, channels, expected):
    soundfile.write(tmp_path / "a.wav", np.stack(channels, 1), SAMPLE_RATE, "FLOAT")
    independent_channels = np.concatenate(list(stream_independent_channels(tmp_path / "a.wav")))
    assert independent_channels.shape == (len(LEFT_CHANNEL), len(expected))
    assert np.allclose(independent_channels, np.stack(expected, 1), atol=1e-6)


@pytest.mark.parametrize("sample_rate", [8000, 11_025, 44_100, 48_000])
def test_convert_to_mono_16k_preserves_a_tone_without_aliasing(sample_rate):
    waveform = convert_to_mono_16k(create_tone(1000, sample_rate), sample_rate)
    assert abs(len(waveform) - SAMPLE_RATE) <= 1
    assert compute_snr_db(waveform[200:], create_tone(1000, SAMPLE_RATE)[200:-200]) > 60
    if sample_rate > 2 * SAMPLE_RATE:
        assert (
            convert_to_mono_16k(create_tone(10_000, sample_rate), sample_rate)[200:-200].std()
            < 1e-3
        )


@given(block_size=st.integers(50, 5000))
def test_resampler_does_not_depend_on_the_block_size(block_size):
    waveform, resampler = create_tone(700, 44_100, 0.2), Resampler(44_100)
    blocks = [
        resampler(waveform[start : start + block_size])
        for start in range(0, len(waveform), block_size)
    ]
    assert np.allclose(
        concatenate_blocks([*blocks, resampler.flush()]),
        convert_to_mono_16k(waveform, 44_100),
        atol=1e-6,
    )


@given(st.lists(st.integers(0, 30)), st.integers(1, 9), st.integers(0, 9))
def test_resize_blocks_preserves_samples_for_any_input_sizes(lengths, block_size, min_last_size):
    values = np.arange(sum(lengths), dtype=np.float32)
    blocks = list(
        resize_blocks(np.split(values, np.cumsum(lengths, dtype=int)), block_size, min_last_size)
    )
    assert np.array_equal(concatenate_blocks(blocks), values)
    assert [len(block) for block in blocks] == [
        len(block) for block in resize_blocks([values], block_size, min_last_size)
    ]


@pytest.mark.parametrize("on_disk", [False, True])
def test_load_audio_reads_spans_across_chunks(tmp_path, monkeypatch, on_disk):
    monkeypatch.setattr(audio, "_CHUNK_SIZE", 4000)
    monkeypatch.setattr(audio, "_MAX_CHUNKS_IN_MEMORY", 3)
    source = create_preprocessed_source(tmp_path, "plain.flac")
    cache = Cache(tmp_path / "cache" if on_disk else None, max_memory_bytes=20_000)
    for start, seconds in [(3.0, 9.0), (0.1, 0.1), (0.25, 0.25), (0.2, 2.5), (3.5, 1.0)]:
        expected = WAVEFORM[round(start * SAMPLE_RATE) : round((start + seconds) * SAMPLE_RATE)]
        assert np.array_equal(load_audio(source.get_segment(start, seconds), cache), expected)
        assert np.array_equal(
            load_audio(AudioSource.from_array(WAVEFORM).get_segment(start, seconds), cache),
            expected,
        )


def test_load_audio_caches_a_compressed_file_by_content(tmp_path, monkeypatch):
    LOSSY_WRITERS["plain.opus"](WAVEFORM, tmp_path / "a.opus")
    cache = Cache(tmp_path / "cache")
    expected = load_audio(index_audio_file(tmp_path / "a.opus", cache), cache)
    monkeypatch.setattr(audio, "decode_blocks", None)
    moved_path, cache = (tmp_path / "a.opus").rename(tmp_path / "b.opus"), Cache(tmp_path / "cache")
    assert np.array_equal(load_audio(index_audio_file(moved_path, cache), cache), expected)


def test_stream_audio_uses_bounded_memory(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.tile(WAVEFORM, 170), SAMPLE_RATE)
    tracemalloc.start()
    frame_count = sum(len(block) for block in stream_audio(tmp_path / "a.wav"))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frame_count == 170 * len(WAVEFORM)
    assert peak_bytes < 4 * frame_count / 10


INT16_SAMPLES = (WAVEFORM * 32768).astype(np.int16)


@pytest.mark.parametrize(
    "array",
    [
        WAVEFORM,
        INT16_SAMPLES,
        INT16_SAMPLES.tolist(),
        (WAVEFORM, SAMPLE_RATE),
        (SAMPLE_RATE, INT16_SAMPLES),
        WAVEFORM[None],
        np.stack([WAVEFORM] * 2, 1),
    ],
    ids=range(7),
)
def test_create_source_accepts_each_array_layout(array):
    assert np.array_equal(create_source(array).array, WAVEFORM)
