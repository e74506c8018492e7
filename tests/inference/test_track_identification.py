import av
import numpy as np
import pytest
from inference.tones import (
    PatchDetector,
    ToneRecognizer,
    create_photo,
    create_silence,
    create_voice,
)
from PIL import Image

import persid
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE
from persid.detection.detectors import Detectors
from persid.inference.model import Model

FRAME_RATE = 8


@pytest.fixture
def model():
    return Model(
        ToneRecognizer.from_people("2", "10", fused=True), detectors=Detectors(PatchDetector())
    )


def write_video(path, shots, audio=None):
    """Write `shots`, each a duration in seconds and an image, and return `path`."""
    with av.open(path, "w") as container:
        video_stream = container.add_stream(
            "mpeg4", FRAME_RATE, width=480, height=240, bit_rate=4 * 10**6
        )
        if audio is not None:
            audio_stream = container.add_stream("flac", SAMPLE_RATE, layout="mono")
            pcm = (audio[None] * 32767).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(pcm, "s16", "mono")
            frame.rate, frame.pts = SAMPLE_RATE, 0
            container.mux([*audio_stream.encode(frame), *audio_stream.encode(None)])
        for seconds, image in shots:
            for _ in range(round(seconds * FRAME_RATE)):
                container.mux(video_stream.encode(av.VideoFrame.from_image(image)))
        container.mux(video_stream.encode(None))
    return path


def create_portrait(person):
    return create_photo((person, 200, 80))


def test_predict_identifies_silent_video_from_file_or_bytes(model, tmp_path):
    path = write_video(tmp_path / "clip.mkv", [(2, create_portrait("2"))])
    file_prediction, bytes_prediction = model.predict(path, path.read_bytes())
    assert (file_prediction.person, file_prediction.files) == ("2", (str(path),))
    assert file_prediction.errors == file_prediction.notes == ()
    [track] = file_prediction.tracks
    assert (track.modality, track.person, track.start) == ("face", "2", 0)
    assert track.end == pytest.approx(2, abs=0.3)
    assert (bytes_prediction.sample, bytes_prediction.files, bytes_prediction.tracks) == (
        "video-2",
        (),
        (track,),
    )
    assert model.verify("2", path) and not model.verify("10", path)


def test_predict_fuses_face_and_voice_of_one_person(model, tmp_path):
    path = write_video(tmp_path / "clip.mkv", [(3, create_portrait("2"))], create_voice("2", 3))
    [prediction] = model.predict(path)
    assert (prediction.person, prediction.people, prediction.conflict) == ("2", ("2",), False)
    assert [(track.modality, track.person) for track in prediction.tracks] == [
        ("face", "2"),
        ("voice", "2"),
    ]
    modality_scores = [model.predict(path, only=only)[0].score for only in ("face", "voice")]
    assert prediction.score == pytest.approx(sum(modality_scores))


def test_predict_reports_voice_over_as_conflict(model, tmp_path):
    path = write_video(tmp_path / "clip.mkv", [(3, create_portrait("2"))], create_voice("10", 3))
    [prediction] = model.predict(path)
    assert (prediction.person, prediction.people, prediction.conflict) == (None, ("2", "10"), True)
    assert not model.verify("2", path) and not model.verify("10", path)


def test_predict_has_no_conflict_if_speaker_is_on_screen(model, tmp_path):
    shots = [(3, create_photo(("2", 200, 100), ("10", 20, 60)))]
    [prediction] = model.predict(write_video(tmp_path / "clip.mkv", shots, create_voice("10", 3)))
    assert (prediction.person, prediction.people, prediction.conflict) == ("2", ("2", "10"), False)


def test_predict_lists_interviewer_without_conflict(model, tmp_path):
    dialogue = np.concatenate([create_voice("10", 5), create_silence(1), create_voice("2", 3)])
    path = write_video(tmp_path / "clip.mkv", [(9, create_portrait("2"))], dialogue)
    [prediction] = model.predict(path)
    assert (prediction.person, prediction.people, prediction.conflict) == ("2", ("2", "10"), False)


def test_verify_rejects_person_in_the_background(model, tmp_path):
    path = write_video(tmp_path / "clip.mkv", [(2, create_photo(("b", 200, 100), ("2", 20, 50)))])
    [prediction] = model.predict(path)
    assert (prediction.person, prediction.people) == (None, ("2",))
    assert not model.verify("2", path)


def test_predict_notes_video_without_faces(model, tmp_path):
    [prediction] = model.predict(write_video(tmp_path / "clip.mkv", [(1, create_photo())]))
    assert (prediction.best, prediction.tracks, prediction.errors) == (None, (), ())
    assert "no face" in prediction.notes[0]


def test_enroll_takes_video_audio_only_on_request(model, tmp_path):
    path = write_video(tmp_path / "clip.mkv", [(3, create_portrait("b"))], create_voice("b", 3))
    probes = create_portrait("b"), create_voice("b", 2)
    with pytest.warns(UserWarning, match="audio of .*clip.mkv.*--video-voice"):
        model.enroll("b", path)
    assert [prediction.person for prediction in model.predict(probes)] == ["b", None]
    with pytest.warns(UserWarning, match="already enrolled"):
        model.enroll("b", path, video_voice=True)
    assert [prediction.person for prediction in model.predict(probes)] == ["b", "b"]
    with pytest.raises(PersidError, match="already enrolled as b"):
        model.enroll("c", path)


def test_enroll_takes_only_the_matching_speaker_of_a_video(model, tmp_path):
    dialogue = np.concatenate([create_voice("b", 5), create_silence(1), create_voice("2", 3)])
    path = write_video(tmp_path / "clip.mkv", [(9, create_portrait("2"))], dialogue)
    model.enroll("2", path)
    assert len(model.metadata["trained_on"]["2"]) == 2
    assert [
        prediction.person
        for prediction in model.predict(create_voice("2", 2), create_voice("b", 2))
    ] == [
        "2",
        None,
    ]


def test_main_person_of_a_video_is_chosen_after_joining_tracks(corpora, weights, tmp_path):
    host_paths, bystander_paths = (
        sorted(directory.iterdir()) for directory in sorted((corpora / "lfw/people").iterdir())[2:4]
    )

    def create_shot(seconds, path, gray_level):
        frame = Image.new("RGB", (480, 240), (gray_level,) * 3)
        frame.paste(Image.open(path), (115, 0))
        return seconds, frame

    host_shots = [create_shot(0.5, host_paths[0], (20, 230)[index % 2]) for index in range(6)]
    bystander_shot = create_shot(1.5, bystander_paths[0], 125)
    path = write_video(tmp_path / "clip.mkv", [*host_shots, bystander_shot])
    model = persid.new().enroll("Bystander", bystander_paths[1])
    assert not model.verify("Bystander", path)
    with pytest.warns(UserWarning, match="selected the dominant one"):
        [sample] = model.enroll("Host", path).samples("Host")
    assert model.predict(host_paths[1])[0].person == "Host"
    assert sample.box is None and sample.end <= 3

    balanced_path = write_video(tmp_path / "balanced.mkv", [*host_shots[:3], bystander_shot])
    with (
        pytest.warns(UserWarning, match="balanced.mkv.*none matches"),
        pytest.raises(PersidError),
    ):
        persid.new().enroll("Host", balanced_path)
