"""Tests of face tracking, on synthetic videos with a stub detector."""

from dataclasses import dataclass

import numpy as np
import pytest
from file_writers import write_video
from PIL import Image, ImageFilter
from scenes import render_scene
from scipy import ndimage

from persid.core.cache import Cache
from persid.core.sample import Box
from persid.data.demo import Demo
from persid.data.directory_dataset import DirectoryDataset
from persid.detection.detectors import Detectors
from persid.detection.face_tracking import track_faces
from persid.detection.faces import FaceDetection
from persid.detection.track_grouping import detect_main_faces
from persid.detection.yunet import YuNet
from persid.media.face_crops import load_faces

FRAME_RATE = 8


@dataclass(frozen=True)
class RedPatchDetector:
    """Detects each bright red patch as a face. The green channel encodes the identity."""

    version = "red"
    misses_crops = False

    def detect(self, image, is_video_frame=False):
        pixels = np.asarray(image.initial.image).astype(int)
        patches = ndimage.find_objects(ndimage.label(pixels[..., 0] - pixels[..., 2] > 90)[0])
        boxes = [Box(x.start, y.start, x.stop - x.start, y.stop - y.start) for y, x in patches]
        return [FaceDetection(box, 0.9) for box in boxes if box.width > 9]


DETECTORS = Detectors(face=RedPatchDetector())


def render_face(person, size=40):
    green = np.random.default_rng(person).integers(0, 2, (8, 8), np.uint8) * np.uint8(255)
    green = np.asarray(Image.fromarray(green).resize((size, size), Image.Resampling.BILINEAR))
    return np.dstack([np.full_like(green, 230), green, np.full_like(green, 20)])


def render_frame(*faces, background=40):
    """Draw `faces`, each given as (person, left, top) or (person, left, top, size)."""
    pixels = np.full((128, 256, 3), background, np.uint8)
    for person, left, top, *size in faces:
        patch = render_face(person, *size)
        pixels[top : top + len(patch), left : left + len(patch)] = patch
    return pixels


def identify_face(source):
    green = load_faces([source], 40, Cache())[0, 1].astype(float)
    return min(range(5), key=lambda person: np.abs(green - render_face(person)[..., 1]).mean())


def list_tracks(directory, frames):
    """Return (start, end, *people) for each track in a video of `frames`."""
    tracks = track_faces(write_video(directory / "a.mp4", frames, frame_rate=FRAME_RATE), DETECTORS)
    return sorted(
        (track.start, track.end, *sorted(set(map(identify_face, track.faces)))) for track in tracks
    )


def test_track_faces_keeps_crossing_faces_apart(tmp_path):
    frames = [
        render_frame((1, 10 + 12 * index, 16), (2, 200 - 12 * index, 64)) for index in range(16)
    ]
    assert list_tracks(tmp_path, frames) == [(0, 2, 1), (0, 2, 2)]


def test_track_faces_starts_track_for_other_face_at_same_position(tmp_path):
    frames = [render_frame((1, 100, 40))] * FRAME_RATE + [render_frame((2, 100, 40))] * FRAME_RATE
    assert list_tracks(tmp_path, frames) == [(0, 1, 1), (1, 2, 2)]


def test_track_faces_ends_track_at_shot_boundary_but_not_at_fade(tmp_path):
    levels = [20] * FRAME_RATE + [90] * FRAME_RATE
    two_shot_frames = [render_frame((1, 100, 40), background=level) for level in levels]
    assert list_tracks(tmp_path, two_shot_frames) == [(0, 1, 1), (1, 2, 1)]
    fade_frames = [
        render_frame((1, 100, 40), background=20 + 5 * index) for index in range(2 * FRAME_RATE)
    ]
    assert list_tracks(tmp_path, fade_frames) == [(0, 2, 1)]


@pytest.mark.parametrize(("occluded_frame_count", "track_count"), [(4, 1), (16, 2)])
def test_track_faces_bridges_only_short_occlusion(tmp_path, occluded_frame_count, track_count):
    visible_frames, occluded_frames = (
        [render_frame((1, 100, 40))] * 4,
        [render_frame()] * occluded_frame_count,
    )
    assert (
        len(list_tracks(tmp_path, visible_frames + occluded_frames + visible_frames)) == track_count
    )


@pytest.mark.parametrize(("is_same_person", "track_count"), [(True, 1), (False, 2)])
def test_track_faces_splits_gradual_change_only_if_identity_changes(
    tmp_path, monkeypatch, is_same_person, track_count
):
    first_frame, last_frame = (render_frame((person, 100, 40)) for person in (0, 1))
    alphas = np.linspace(-0.5, 1.5, 4 * FRAME_RATE).clip(0, 1)
    frames = [np.uint8((1 - alpha) * first_frame + alpha * last_frame) for alpha in alphas]

    def detect_with_landmarks(
        detector, image, is_video_frame=False, detect=RedPatchDetector.detect
    ):
        return [face._replace(landmarks=((0, 0),) * 5) for face in detect(detector, image)]

    def embed_face(image, landmarks):
        pixels = np.asarray(image.initial.image, float)
        distances = [np.abs(pixels - frame).mean() for frame in (first_frame, last_frame)]
        return np.eye(2)[0 if is_same_person else np.argmin(distances)]

    monkeypatch.setattr(RedPatchDetector, "detect", detect_with_landmarks)
    monkeypatch.setattr("persid.detection.track_verification._embed_face", embed_face)
    assert len(list_tracks(tmp_path, frames)) == track_count


def test_track_faces_with_yunet_searches_whole_frame_only_when_needed(
    weights, tmp_path, monkeypatch
):
    positions = [100 + 4 * index for index in range(5)] + [330 - 4 * index for index in range(3)]
    frames = [np.asarray(render_scene((160, (x, 120), 0), size=(448, 240))) for x in positions]
    searched_images, detect = [], YuNet.detect

    def record_search(detector, image, is_video_frame):
        searched_images.append(image)
        return detect(detector, image, is_video_frame)

    monkeypatch.setattr(YuNet, "detect", record_search)
    tracks = track_faces(write_video(tmp_path / "a.mp4", frames, frame_rate=4), Detectors(YuNet()))
    assert [(track.start, track.end) for track in tracks] == [(0, 1.25), (1.25, 2)]
    assert len(searched_images) == 5  # Every second frame, and the one in which the face jumps.


def test_track_faces_ranks_sharpest_crop_first(tmp_path):
    sharp_frame = render_frame((1, 90, 20, 80))
    blurred_frame = np.asarray(Image.fromarray(sharp_frame).filter(ImageFilter.GaussianBlur(2)))
    frames = [blurred_frame] * 10 + [sharp_frame] * 2 + [blurred_frame] * 6
    [track] = track_faces(write_video(tmp_path / "a.mp4", frames, frame_rate=FRAME_RATE), DETECTORS)
    gradients = [np.abs(np.diff(face.array[..., 0].astype(int))).max() for face in track.faces]
    assert gradients[0] > 2 * max(gradients[1:])


def test_detect_main_faces_ranks_by_size_and_screen_time(tmp_path):
    frames = [render_frame((2, 90, 20, 80))] * 2 + [
        render_frame((1, 100, 30, 60), (3, 10, 10))
    ] * 14
    path = write_video(tmp_path / "a.mp4", frames, frame_rate=FRAME_RATE)
    faces, cached_faces = (
        detect_main_faces(path, DETECTORS, Cache(tmp_path / "cache")) for _ in range(2)
    )
    assert identify_face(faces[0]) == 1
    assert sorted(map(identify_face, faces)) == [1, 2, 3]
    assert [face.key for face in cached_faces] == [face.key for face in faces]


def test_dataset_video_sample_has_its_detected_modalities(tmp_path):
    voices = [
        sample.voice.array for sample in Demo(faces=False, people=1, seconds=1).generate_samples()
    ]
    (directory := tmp_path / "Ann").mkdir()
    write_video(directory / "both.mp4", [render_frame((1, 100, 40))] * 8, audio=voices[0])
    write_video(directory / "faceless.mp4", [render_frame()] * 8, audio=voices[1])
    write_video(directory / "silent.mp4", [render_frame((2, 100, 40))] * 8)
    corpus = DirectoryDataset(tmp_path).load(Cache(), DETECTORS)
    samples = [sample.drop_empty_sources() for sample in corpus.samples]
    modalities = [
        (sample.face and identify_face(sample.face), bool(sample.voice)) for sample in samples
    ]
    assert (modalities, corpus.unreadable_file_errors) == (
        [(1, True), (None, True), (2, False)],
        [],
    )
