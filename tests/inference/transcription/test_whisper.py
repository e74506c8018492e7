"""Tests of Whisper's download, conversion and recognition. They download `openai/whisper-tiny`."""

import numpy as np
import pytest

import persid
from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE
from persid.formats.transcripts import Word
from persid.inference.transcription import model_files
from persid.inference.transcription.model_files import resolve_model_directory
from persid.inference.transcription.whisper import _attach_punctuation
from persid.media.channels import stream_independent_channels

ASR_MODEL = "openai/whisper-tiny"


def test_transcribe_attributes_the_words_of_a_real_call(corpora, weights, monkeypatch):
    path = corpora / "calls/0377245f73a54480.opus"
    audio = np.concatenate(list(stream_independent_channels(path)))[: 15 * SAMPLE_RATE].sum(1)
    transcript = persid.transcribe(audio, asr=ASR_MODEL)
    assert transcript.language == "en"
    words = {
        word.word.strip(" ,.?").lower(): (segment.speaker, word.start)
        for segment in transcript.segments
        for word in segment.words
    }
    # The reference transcript has turns at 2.12 to 6.29 s and at 9.49 to 14.53 s.
    assert words["hello"] == ("speaker-1", pytest.approx(2.12, abs=0.4))
    assert words["today"] == ("speaker-1", pytest.approx(6.29 - 0.3, abs=0.4))
    assert words["hi"] == ("speaker-2", pytest.approx(9.49, abs=0.4))
    assert words["accounts"] == ("speaker-2", pytest.approx(14.53 - 0.3, abs=0.4))

    monkeypatch.setattr(model_files, "download_hub_file", None)  # Later calls work offline.
    directory = resolve_model_directory(ASR_MODEL, Logger())
    noise = np.random.default_rng(0).normal(0, 0.05, 3 * SAMPLE_RATE)
    assert persid.transcribe(noise, asr=directory).segments == ()
    with pytest.raises(PersidError, match="language must be one of"):
        persid.transcribe(noise, asr=directory, language="english")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "is not a Whisper model"),
        ({"config.json": '{"model_type": "bert"}'}, "is not a Whisper model"),
        ({"model.bin": ""}, "has no tokenizer.json"),
    ],
)
def test_resolve_model_directory_refuses_other_directories(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(PersidError, match=message):
        resolve_model_directory(tmp_path, Logger())


def test_resolve_model_directory_refuses_a_name_that_is_no_repository():
    with pytest.raises(PersidError, match="such as openai/whisper-base, got 'base'"):
        resolve_model_directory("base", Logger())


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ([" Hi", ",", ' "', "Ann", '"', "."], [(0, 1, " Hi,"), (3, 4, ' "Ann".')]),
        ([" $", "1", ",", "000", " it", "'s"], [(1, 4, " $1,000"), (4, 6, " it's")]),
        (["你好", "。", "再见"], [(0, 1, "你好。"), (2, 3, "再见")]),
        ([" ♪", " ♪"], []),
    ],
)
def test_attach_punctuation_keeps_the_times_of_the_words(tokens, expected):
    words = _attach_punctuation([Word(index, index + 1, text) for index, text in enumerate(tokens)])
    assert words == [Word(*fields) for fields in expected]
