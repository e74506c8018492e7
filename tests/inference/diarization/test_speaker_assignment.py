"""Tests of the identification of speakers by their voices and faces, and of outlier turns."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
from inference.tones import ToneRecognizer, create_face, create_voice

from persid.core.sample import AudioSource, ImageSource
from persid.core.scores import Scores
from persid.detection.face_tracking import FaceTrack
from persid.inference.context import InferenceContext
from persid.inference.diarization import speaker_assignment


@dataclass(frozen=True)
class FaceRequiringRecognizer(ToneRecognizer):
    """Identifies no voice without a face, and verifies only the voice of "10"."""

    def score(self, samples, context):
        scores = super().score(samples, context)
        offsets = 20 * np.array([[sample.face is None] for sample in samples])
        claim_offsets = offsets * [person != "10" for person in self.people]
        return replace(
            scores,
            identification_thresholds=scores.identification_thresholds + offsets,
            verification_thresholds=scores.verification_thresholds + claim_offsets,
        )


@dataclass(frozen=True)
class FixedScoreRecognizer(ToneRecognizer):
    """Returns `z_scores`, with the Bonferroni threshold of standard normal impostors."""

    z_scores: np.ndarray = None
    stranger_rate: float = 0.1

    def describe_thresholds(self):
        return {"aims": {"strangers_named": self.stranger_rate}}

    def with_target_rates(self, stranger_rate=None, claim_rate=None):
        return replace(self, stranger_rate=stranger_rate)

    def score(self, samples, context):
        threshold = -NormalDist().inv_cdf(self.stranger_rate / len(self.people))
        return Scores(self.people, self.z_scores, np.full(self.z_scores.shape, threshold))


CONTEXT = InferenceContext(FaceRequiringRecognizer.from_people("2", "10"))


def create_source(person):
    return AudioSource.from_array(create_voice(person, 1))


@pytest.mark.parametrize(
    ("face_person", "screen_span", "voice_person", "expected"),
    [
        ("2", (0, 5), "2", {0: "2"}),  # The camera follows the speaker.
        ("2", (0, 2), "2", {}),  # The face is on screen for too little of the talk time.
        ("2", (0, 10), "2", {}),  # The face is always on screen, so it may be a listener's.
        ("10", (0, 10), "10", {0: "10"}),  # The same, but the voice passes verification.
        ("2", (0, 5), None, {}),  # The speaker is a narrator over another person's face.
    ],
)
def test_identify_speakers_by_face_requires_supporting_evidence(
    monkeypatch, face_person, screen_span, voice_person, expected
):
    track = FaceTrack(*screen_span, (ImageSource.from_array(create_face(face_person)),), 1.0)
    monkeypatch.setattr(speaker_assignment, "is_video", lambda path: True)
    monkeypatch.setattr("persid.detection.face_tracking.track_faces", lambda *_: [track])
    speakers = {
        0: (None, [(0, 5)], create_source(voice_person)),
        1: (None, [(5, 10)], create_source("b")),
    }
    identities = speaker_assignment.identify_speakers_by_face(CONTEXT, Path("talk.mp4"), speakers)
    assert {index: identity.person for index, identity in identities.items()} == expected


def identify_z_scores(z_scores):
    recognizer = replace(
        FixedScoreRecognizer.from_people("2", "10", "b"), z_scores=np.array(z_scores, float)
    )
    voices = [None] * len(z_scores)
    identities = speaker_assignment.identify_voices(InferenceContext(recognizer), voices, False)
    return [identity.person for identity in identities]


@pytest.mark.parametrize(
    ("z_scores", "expected"),
    [
        ([[0, 1.8, 0]], [None]),
        ([[9, 0, 0], [0, 1.8, 0], [0, 0, 1.5]], ["2", "10", "b"]),  # Each step lowers a threshold.
        ([[2, 0, 0], [9, 0, 0]], [None, "2"]),  # A repeated name requires a higher score.
        ([[3, 0, 0], [9, 0, 0]], ["2", "2"]),
    ],
)
def test_identify_voices_redistributes_the_target_rate(z_scores, expected):
    assert identify_z_scores(z_scores) == expected


def test_identify_voices_keeps_the_target_rate_beside_identified_people():
    impostor_scores = np.random.default_rng(0).normal(size=(1500, 3))
    people = [identify_z_scores([[9, 0, 0], [0, 9, 0], row])[2] for row in impostor_scores]
    assert 0.07 < np.mean([person is not None for person in people]) < 0.115


def test_identify_outliers_keeps_a_name_only_if_verification_accepts_it():
    voices = [create_source(person) for person in ("10", "10", None, "2")]
    identities = speaker_assignment.identify_outliers(CONTEXT, voices, ["10", None, "10", "2"])
    assert [identity.person for identity in identities] == ["10", None, None, None]
