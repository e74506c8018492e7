"""Tests of `persid diarize`, `persid caption` and `persid listen`."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from inference.tones import ToneRecognizer, create_silence, create_voice

from persid.core.sample import SAMPLE_RATE
from persid.inference.model import Model

WAVEFORM = np.concatenate(
    [create_silence(1), create_voice("2", 2), create_silence(2), create_voice(None, 2)]
)
PCM = (WAVEFORM * 32767).astype("<i2")


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Model(ToneRecognizer.from_people("2", "10")).save("run/model")
    soundfile.write("talk.flac", WAVEFORM, SAMPLE_RATE)


def parse_rttm_labels(output):
    return [line.split()[7] for line in output.out.splitlines()]


def test_caption_writes_vtt_by_default_and_rttm_on_request(run_command):
    assert run_command("caption", "run", "talk.flac").out.startswith("WEBVTT\n\n00:00:0")
    output = run_command("caption", "run", "talk.flac", "--format", "rttm")
    assert parse_rttm_labels(output) == ["2", "unknown-2"]


def test_caption_labels_subtitles_and_refuses_rttm_for_them(run_command):
    Path("talk.srt").write_text("1\n00:00:01,000 --> 00:00:03,000\nHello\n")
    run_command("caption", "run", "talk.flac", "--subtitles", "talk.srt", "-o", "named.srt")
    assert Path("named.srt").read_text() == "1\n00:00:01,000 --> 00:00:03,000\n2: Hello\n\n"
    run_command(
        "caption", "run", "talk.flac", "--subtitles", "talk.srt", "--format", "rttm", status=2
    )


def test_caption_json_has_speakers_and_segments(run_command):
    [entry] = json.loads(run_command("caption", "run", "talk.flac", "--format", "json").out)
    assert list(entry) == ["sample", "speakers", "segments"]
    assert [(segment["speaker"], segment["person"]) for segment in entry["segments"]] == [
        ("2", "2"),
        ("unknown-2", None),
    ]
    assert [speaker["talk_time"] for speaker in entry["speakers"]] == pytest.approx([2, 2], abs=0.4)


def test_diarize_numbers_speakers_and_validates_their_count(run_command):
    command = "diarize", "talk.flac", "--model", "run", "--format", "rttm"
    assert parse_rttm_labels(run_command(*command)) == ["speaker-1", "speaker-2"]
    assert parse_rttm_labels(run_command(*command, "--speakers", "1")) == ["speaker-1", "speaker-1"]
    assert "from 1 to" in run_command(*command, "--speakers", "0", status=2).err


def test_enroll_speaker_names_an_unknown_speaker(run_command):
    run_command("enroll", "run", "Ann", "talk.flac", "--speaker", "unknown-2")
    assert parse_rttm_labels(run_command("caption", "run", "talk.flac", "--format", "rttm")) == [
        "2",
        "Ann",
    ]


class OddSizedReader(io.BytesIO):
    def read1(self, size=-1):
        return self.read(1001)  # An odd size splits a sample between two reads.


def test_listen_reads_standard_input_at_the_given_rate(run_command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(OddSizedReader(PCM[::2].tobytes())))
    output = run_command("listen", "run", "-", "--rate", "8000", "--format", "json").out
    results = [json.loads(line) for line in output.splitlines()]
    assert all(list(result) == ["time", "person", "score", "speaker"] for result in results)
    assert np.diff([0, *(result["time"] for result in results), 7]).max() <= 0.5
    assert {result["person"] for result in results if 1.5 <= result["time"] <= 3} == {"2"}


def test_listen_prints_a_row_for_each_speaker_change(run_command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(OddSizedReader(PCM.tobytes())))
    names = [line[19:] for line in run_command("listen", "run", "-").out.splitlines()]
    assert names == ["person", "(silence)", "2", "(silence)", "unknown-2"]


def test_listen_refuses_a_container_format(run_command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("talk.flac").read_bytes())))
    assert "not raw PCM" in run_command("listen", "run", "-", status=2).err
