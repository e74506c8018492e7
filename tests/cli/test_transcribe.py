"""Tests of `persid transcribe`, with a stub in place of Whisper."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from inference.tones import ToneRecognizer, create_silence, create_voice

from persid.core.sample import SAMPLE_RATE
from persid.detection.energy_vad import Energy
from persid.formats.transcripts import Word
from persid.inference.model import Model
from persid.inference.transcription import pipeline, whisper

COMMAND = "transcribe", "--model", "model"


class PitchWhisper:
    """Recognizes one word, the dominant frequency, in each second of audio."""

    worker_count = 1

    def validate_language(self, language):
        pass

    def encode_chunk(self, waveform):
        return waveform

    def detect_language(self, chunks):
        return "en"

    def recognize_words(self, waveform, language):
        seconds = waveform[: len(waveform) // SAMPLE_RATE * SAMPLE_RATE].reshape(-1, SAMPLE_RATE)
        pitches = np.abs(np.fft.rfft(seconds)).argmax(1).round(-2)
        return [Word(index + 0.4, index + 0.6, f" {pitch}.") for index, pitch in enumerate(pitches)]


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline, "load_whisper", lambda *_: PitchWhisper())
    monkeypatch.setattr(pipeline, "Silero", Energy)  # Silero rejects the synthetic voices
    Model(ToneRecognizer.from_people("2", "10")).save("model")
    first_channel = np.concatenate([create_silence(1), create_voice("2", 2.4), create_silence(9.4)])
    second_channel = np.concatenate(
        [create_silence(9.4), create_voice(None, 2.4), create_silence(1)]
    )
    soundfile.write("talk.flac", first_channel + second_channel, SAMPLE_RATE)
    soundfile.write(
        "call.flac",
        np.stack([first_channel, np.roll(second_channel, -8 * SAMPLE_RATE)], 1),
        SAMPLE_RATE,
    )
    soundfile.write("silence.flac", create_silence(3), SAMPLE_RATE)


def test_transcribe_gives_words_their_speaker_and_recording_time(run_command):
    entries = json.loads(run_command(*COMMAND, "talk.flac", "call.flac", "--format", "json").out)
    assert [list(entry) for entry in entries] == [
        ["sample", "language", "speakers", "segments"]
    ] * 2
    for entry, second_start in zip(entries, (9.4, 1.4), strict=True):
        segments = entry["segments"]
        assert {
            (segment["speaker"], segment["person"], segment["text"]) for segment in segments
        } == {
            ("2", "2", "300."),
            ("unknown-2", None, "2100."),
        }
        for segment in segments:
            start = 1 if segment["person"] else second_start
            assert start - 0.3 < segment["words"][0]["start"] < segment["end"] < start + 2.7


def test_transcribe_prints_minutes_and_notes_a_silent_file(run_command):
    output = run_command(*COMMAND, "talk.flac", "silence.flac")
    assert "[00:00:01] 2: 300. 300." in output.out and "No speech was found." in output.out
    assert "silence.flac: no speech found" in output.err


def test_transcribe_continues_after_an_unreadable_file(run_command):
    Path("corrupt.flac").write_text("not audio")
    output = run_command(*COMMAND, "corrupt.flac", "talk.flac", "--format", "json", status=2)
    assert "corrupt.flac" in output.err
    assert [entry["sample"] for entry in json.loads(output.out)] == ["talk"]


def test_transcribe_writes_subtitles_of_several_files_into_a_directory(run_command):
    command = *COMMAND, "talk.flac", "call.flac", "--format", "srt"
    assert "--output-directory" in run_command(*command, status=2).err
    for _ in range(2):  # A rerun replaces its own results.
        run_command(*command, "--output-directory", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["call.srt", "talk.srt"]
    Path("out/call.srt").write_text("edited")
    assert "--overwrite" in run_command(*command, "--output-directory", "out", status=2).err
    assert Path("out/call.srt").read_text() == "edited"


def test_transcribe_refuses_two_recordings_with_one_output_name(run_command):
    arguments = "talk.flac", "other/Talk.wav", "--output-directory", "out"
    assert "talk.txt" in run_command(*COMMAND, *arguments, status=2).err


def test_transcribe_without_the_extra_prints_install_command(run_command, monkeypatch):
    monkeypatch.setattr(pipeline, "load_whisper", whisper.load_whisper)
    monkeypatch.setattr(whisper, "find_spec", lambda name: None)
    assert 'pip install ".[transcribe]"' in run_command(*COMMAND, "talk.flac", status=2).err
