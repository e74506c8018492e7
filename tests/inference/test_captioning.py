"""Tests of `diarize`, `caption` and `listen`, on synthetic voices."""

import itertools
import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest
import soundfile
from inference.tones import ToneRecognizer, create_noise, create_silence, create_voice

from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, AudioSource
from persid.inference import captioning
from persid.inference.context import InferenceContext
from persid.inference.diarization import clustering, pipeline, windows
from persid.media.audio import load_audio

RECOGNIZER = ToneRecognizer.from_people("2", "10", "b")
WAVEFORM = np.concatenate(
    [
        *(create_silence(1), create_voice("2", 3), create_silence(0.5), create_voice("10", 3)),
        *(create_voice(None, 3), create_silence(2), create_voice("2", 2.4)),
    ]
)
EXPECTED_TURNS = [(1, 4, "2"), (4.5, 7.5, "10"), (7.5, 10.5, "unknown-3"), (12.5, 14.9, "2")]


def run_caption(audio, recognizer=RECOGNIZER, **options):
    return captioning.create_captions(InferenceContext(recognizer), audio, **options).turns


def run_diarize(audio, recognizer=RECOGNIZER, **options):
    return captioning.create_anonymous_captions(
        InferenceContext(recognizer), audio, **options
    ).turns


def run_listen(audio, recognizer=RECOGNIZER, **options):
    return captioning.identify_live_speakers(InferenceContext(recognizer), audio, **options)


def split_into_blocks(audio, block_size):
    return (audio[start : start + block_size] for start in range(0, len(audio), block_size))


def assert_turns_close(turns, expected):
    assert [turn.speaker for turn in turns] == [label for _, _, label in expected]
    spans = [(turn.start, turn.end) for turn in turns]
    np.testing.assert_allclose(spans, [turn[:2] for turn in expected], atol=0.45)


@pytest.mark.parametrize("gain", [1, 0.1])
def test_caption_labels_enrolled_and_unknown_speakers(gain):
    turns = run_caption(gain * WAVEFORM)
    assert_turns_close(turns, EXPECTED_TURNS)
    assert [turn.person for turn in turns] == ["2", "10", None, "2"]


def test_diarize_matches_the_numbers_and_times_of_caption():
    turns = run_diarize(WAVEFORM)
    assert [turn.speaker for turn in turns] == [
        f"speaker-{speaker_number}" for speaker_number in (1, 2, 3, 1)
    ]
    expected_spans = [(turn.start, turn.end) for turn in run_caption(WAVEFORM)]
    assert [(turn.start, turn.end) for turn in turns] == expected_spans


def test_diarize_loads_no_pretrained_network_for_a_model_trained_from_scratch(monkeypatch):
    monkeypatch.setattr(pipeline, "load_segmentation_session", pytest.fail)
    assert len(run_diarize(WAVEFORM)) == len(EXPECTED_TURNS)


@pytest.mark.parametrize("speaker_count", [1, 2, 3, 4])
def test_diarize_returns_the_given_number_of_speakers(speaker_count):
    assert (
        len({turn.speaker for turn in run_diarize(WAVEFORM, speaker_count=speaker_count)})
        == speaker_count
    )


@pytest.mark.parametrize("speaker_count", [0, -1, 1.5, 10**6, "2"])
def test_diarize_refuses_an_invalid_number_of_speakers(speaker_count):
    with pytest.raises(PersidError, match="from 1 to"):
        run_diarize(WAVEFORM, speaker_count=speaker_count)


@pytest.mark.parametrize("recognizer", [RECOGNIZER, replace(RECOGNIZER, calibrated=False)])
def test_caption_identifies_all_speech_in_closed_set_mode(recognizer):
    turns = run_caption(WAVEFORM, recognizer, closed_set=recognizer.calibrated)
    assert all(turn.person for turn in turns)
    assert [turns[0].person, turns[1].person, turns[-1].person] == ["2", "10", "2"]


def test_caption_and_listen_identify_no_person_below_the_threshold():
    recognizer = ToneRecognizer.from_people("2", "10", threshold=20.0)
    assert {turn.person for turn in run_caption(WAVEFORM, recognizer)} == {None}
    assert {result.person for result in run_listen(WAVEFORM, recognizer)} == {None}


@pytest.mark.parametrize("name", ["Unknown-3", "unknown"])
def test_caption_gives_an_unknown_speaker_no_enrolled_name(name):
    recognizer = replace(RECOGNIZER, pitches={"2": 300, "10": 700, name: 1300})
    assert run_caption(WAVEFORM, recognizer)[2].speaker == "(unknown)-3"


@dataclass(frozen=True)
class MinDurationRecognizer(ToneRecognizer):
    """Identifies no person from less than eight seconds."""

    def score(self, samples, context):
        scores = super().score(samples, context)
        is_short = np.array([[sample.voice.duration < 8] for sample in samples])
        thresholds = scores.identification_thresholds + 20 * is_short
        return replace(scores, identification_thresholds=thresholds)


def test_caption_and_listen_pool_the_turns_of_a_speaker():
    recognizer, pause = MinDurationRecognizer.from_people("2", "10"), create_silence(2)
    waveform = np.concatenate([pause, create_voice("10", 3), *[pause, create_voice("2", 3)] * 6])
    assert [turn.person for turn in run_caption(waveform, recognizer)] == [None, *"222222"]
    identified_results = [result for result in run_listen(waveform, recognizer) if result.person]
    assert {result.person for result in identified_results} == {"2"} and identified_results[
        0
    ].time > 17


@dataclass(frozen=True)
class RateSensitiveRecognizer(ToneRecognizer):
    """Identifies "10" only at a target rate of over 1.2%."""

    stranger_rate: float = 0.01

    def describe_thresholds(self):
        return {"aims": {"strangers_named": self.stranger_rate}}

    def with_target_rates(self, stranger_rate=None, claim_rate=None):
        return replace(self, stranger_rate=stranger_rate)

    def score(self, samples, context):
        scores = super().score(samples, context)
        is_strict = np.array(
            [person == "10" and self.stranger_rate < 0.012 for person in self.people]
        )
        thresholds = scores.identification_thresholds + 20 * is_strict
        return replace(scores, identification_thresholds=thresholds)


def test_caption_relaxes_the_threshold_after_identifying_other_people():
    recognizer = RateSensitiveRecognizer.from_people("2", "10", "b")
    monologue = np.concatenate([create_silence(1), create_voice("10", 3)])
    assert [turn.person for turn in run_caption(monologue, recognizer)] == [None]
    assert [turn.person for turn in run_caption(monologue, recognizer, stranger_rate=0.02)] == [
        "10"
    ]
    assert_turns_close(run_caption(WAVEFORM, recognizer), EXPECTED_TURNS)


@pytest.mark.parametrize(
    "audio", [np.zeros(0), np.zeros(100), np.zeros(5 * SAMPLE_RATE), create_noise(5) / 10]
)
def test_caption_and_listen_find_no_speaker_in_silence_or_noise(audio):
    assert run_caption([audio], closed_set=True) == ()
    results = run_listen([audio], closed_set=True)
    assert all(result.speaker is None and result.score is None for result in results)


@pytest.mark.parametrize("block_size", [1111, 70_001])
def test_caption_and_listen_do_not_depend_on_the_block_size(block_size):
    assert run_caption(split_into_blocks(WAVEFORM, block_size)) == run_caption([WAVEFORM])
    assert list(run_listen(split_into_blocks(WAVEFORM, block_size))) == list(run_listen([WAVEFORM]))


def test_caption_links_speakers_across_batches(monkeypatch):
    monkeypatch.setattr(windows, "_BLOCK_FRAMES", windows.convert_to_frames(11))
    monkeypatch.setattr(clustering, "_BATCH_SIZE", 20)
    middle_blocks = [create_silence(2), create_voice("b", 33), create_silence(25)]
    blocks = split_into_blocks(np.concatenate([WAVEFORM, *middle_blocks, WAVEFORM]), SAMPLE_RATE)
    later_turns = [(start + 74.9, end + 74.9, label) for start, end, label in EXPECTED_TURNS]
    assert_turns_close(run_caption(blocks), [*EXPECTED_TURNS, (16.9, 49.9, "b"), *later_turns])


@dataclass(frozen=True)
class LevelInvariantRecognizer(ToneRecognizer):
    """Normalizes each voice to full scale before scoring."""

    def score(self, samples, context):
        waveforms = [sample.voice.array / abs(sample.voice.array).max() for sample in samples]
        sources = map(AudioSource.from_array, waveforms)
        return super().score([replace(samples[0], voice=source) for source in sources], context)


@pytest.mark.parametrize(("gain", "crosstalk"), [(1, 0), (0.002, 0), (1, 0.1)])
def test_diarize_separates_the_channels_of_a_call_at_any_level(tmp_path, gain, crosstalk):
    near_end = np.concatenate([create_silence(1), create_voice("2", 3), create_silence(6)])
    far_end = np.concatenate([create_silence(5), create_voice("10", 3), create_silence(2)])
    stereo_waveform = np.stack(
        [near_end + crosstalk * far_end, gain * (far_end + crosstalk * near_end)], 1
    )
    soundfile.write(tmp_path / "call.wav", stereo_waveform, SAMPLE_RATE, "FLOAT")
    for recording in (tmp_path / "call.wav", stereo_waveform, (stereo_waveform.T, SAMPLE_RATE)):
        turns = run_diarize(recording, LevelInvariantRecognizer.from_people("2", "10"))
        assert_turns_close(turns, [(1, 4, "speaker-1"), (5, 8, "speaker-2")])


def test_extract_speaker_samples_returns_only_that_speaker():
    context = InferenceContext(RECOGNIZER)
    [sample] = captioning.extract_speaker_samples(context, WAVEFORM, "unknown-3")
    waveform = load_audio(sample.voice, context.create_run_context().cache)
    assert sample.voice.duration == pytest.approx(3, abs=0.8)
    pitch = abs(np.fft.rfft(waveform)).argmax() / sample.voice.duration
    assert pitch == pytest.approx(2100, abs=10)
    for label, message in (("unknown-4", "speakers 1 to 3"), ("Ann", "such as unknown-2")):
        with pytest.raises(PersidError, match=message):
            captioning.extract_speaker_samples(context, WAVEFORM, label)


def test_listen_follows_the_active_speaker():
    results = list(run_listen(split_into_blocks(WAVEFORM, 1600)))
    assert np.diff([0, *(result.time for result in results)]).max() <= 0.25
    assert results[-1].time == pytest.approx(len(WAVEFORM) / SAMPLE_RATE, abs=0.03)
    for start, end, label in EXPECTED_TURNS:
        assert {result.speaker for result in results if start + 1.75 <= result.time <= end} == {
            label
        }
    silent_results = [
        result for result in results if result.time <= 1 or 11.5 <= result.time <= 12.5
    ]
    assert {(result.score, result.speaker) for result in silent_results} == {(None, None)}


def test_listen_does_not_read_ahead():
    blocks = split_into_blocks(WAVEFORM, SAMPLE_RATE // 4)
    first_result = next(result for result in run_listen(blocks) if result.person)
    assert len(WAVEFORM) - sum(map(len, blocks)) == first_result.time * SAMPLE_RATE


@pytest.mark.parametrize("task", [run_caption, run_listen])
def test_caption_and_listen_use_bounded_memory(task, monkeypatch):
    monkeypatch.setattr(captioning, "_IDENTIFICATION_SECONDS", 5)
    monkeypatch.setattr(windows, "_BLOCK_FRAMES", windows.convert_to_frames(10))
    monkeypatch.setattr("persid.inference.recording._BLOCK_SIZE", 10 * SAMPLE_RATE)

    def measure_peak_bytes(repeat_count):
        tracemalloc.start()
        try:
            assert sum(1 for _ in task(itertools.repeat(WAVEFORM, repeat_count)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(8) < measure_peak_bytes(4) + 2 * WAVEFORM.nbytes
