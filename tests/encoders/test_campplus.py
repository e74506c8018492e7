"""Tests of the CAM++ encoder."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from persid.core.context import RunContext
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample
from persid.encoders.campplus import CamPlusPlus


@pytest.fixture
def waveform(corpora, weights):
    path = corpora / "brno31/train/1/f401_01_r10_i0_0.flac"
    return soundfile.read(path, dtype="float32")[0][40_000:120_000]


def test_embed_matches_reference_embedding(corpora, waveform):
    reference = json.loads((corpora.parent / "reference/published.json").read_text())
    expected = np.array(reference["campp"])
    np.testing.assert_allclose(CamPlusPlus(bits=32).embed(waveform), expected, atol=1e-3)
    quantized_embedding = CamPlusPlus().embed(waveform)
    assert quantized_embedding @ expected > 0.997 * np.linalg.norm(
        quantized_embedding
    ) * np.linalg.norm(expected)


def test_encode_is_invariant_to_level_and_bit_depth_of_narrowband_audio(waveform):
    frequencies = np.fft.rfftfreq(len(waveform), 1 / SAMPLE_RATE)
    narrowband_waveform = np.fft.irfft(np.fft.rfft(waveform) * (frequencies < 3400)).astype(
        np.float32
    )
    narrowband_waveform *= 0.02 / narrowband_waveform.std()
    variants = (
        narrowband_waveform,
        narrowband_waveform / 300,
        np.round(narrowband_waveform * 2**15) / 2**15,
    )
    samples = [Sample("", voice=AudioSource.from_array(variant)) for variant in variants]
    embeddings = CamPlusPlus().encode(samples, RunContext())
    assert (embeddings @ embeddings[0]).min() > 0.99


def test_encode_chunks_long_audio_and_returns_nan_for_too_short_audio(waveform):
    long_source, short_source = (
        AudioSource.from_array(np.tile(waveform, 6)),
        AudioSource.from_array(waveform),
    )
    # With its margin, this source equals the short one.
    partial_speech_source = replace(long_source, speech=((0, 4.9),))
    sources = [
        short_source,
        long_source,
        partial_speech_source,
        AudioSource.from_array(waveform[: SAMPLE_RATE // 100]),
    ]
    samples, context = [Sample("", voice=source) for source in sources], RunContext()
    embeddings = CamPlusPlus().encode(samples, context)
    assert embeddings[0] @ embeddings[1] > 0.95 and np.isnan(embeddings[3]).all()
    np.testing.assert_allclose(embeddings[2], embeddings[0], atol=1e-6)
    durations = CamPlusPlus().encode_for_enrollment(samples[:3], context)[1]
    assert durations.tolist() == [5, 15, 15, float(np.float32(4.9))]


def test_encode_sections_follows_the_speakers_without_a_second_pass(corpora, waveform, monkeypatch):
    other_path = min((corpora / "brno31/train/20").glob("*.flac"))
    other_waveform = soundfile.read(other_path, dtype="float32")[0][40_000:80_000]
    waveforms = [samples / samples.std() for samples in (waveform, other_waveform)]
    sources = [AudioSource.from_array(samples) for samples in (*waveforms, np.hstack(waveforms))]
    encoder, context = CamPlusPlus(), RunContext()
    embeddings = encoder.encode([Sample("", voice=source) for source in sources], context)
    monkeypatch.delattr("persid.encoders.campplus.run_campplus")
    vectors, durations = encoder.encode_sections(sources[2], context)
    assert (vectors @ embeddings[:2].T).argmax(1).tolist() == [0, 0, 1]
    assert durations.tolist() == [2.5] * 3
    assert encoder.encode_sections(sources[1], context)[0].shape == (0, 192)
