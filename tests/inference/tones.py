"""A recognizer with predictable scores: a voice is a pitch, and a face is a color."""

from dataclasses import dataclass, replace

import numpy as np
import soundfile
from PIL import Image

from persid.core.interfaces import Recognizer
from persid.core.names import get_natural_sort_key
from persid.core.registry import serializable
from persid.core.sample import SAMPLE_RATE, Box, Modality
from persid.core.scores import Scores
from persid.detection.faces import FaceDetection
from persid.media.audio import load_audio
from persid.media.face_crops import load_faces

PITCHES = {"2": 300, "10": 700, "b": 1300, None: 2100}
COLORS = {"2": (200, 40, 40), "10": (40, 200, 40), "b": (40, 40, 200), None: (200, 200, 40)}


def create_voice(person, seconds):
    """Return five syllables a second at the pitch of `person`."""
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    envelope = np.sin(5 * np.pi * time) ** 2
    tone = envelope * np.sin(2 * np.pi * PITCHES[person] * time)
    breath_noise = 0.02 * envelope**2 * create_noise(seconds)
    return (0.3 * tone + breath_noise + create_silence(seconds)).astype(np.float32)


def create_noise(seconds):
    return np.random.default_rng(0).normal(size=round(seconds * SAMPLE_RATE))


def create_silence(seconds):
    return (1e-4 * create_noise(seconds)).astype(np.float32)


def create_face(person):
    sinusoid = np.sin(np.arange(80) * np.pi / 10)
    return (np.array(COLORS[person]) + 30 * np.outer(sinusoid, sinusoid)[..., None]).astype(
        np.uint8
    )


def create_photo(*faces):
    """Return a black image with `faces`, each given as (person, left, size)."""
    image = Image.new("RGB", (480, 240))
    for person, left, size in faces:
        face = Image.fromarray(create_face(person)).resize((size, size))
        image.paste(face, (left, 120 - size // 2))
    return image


def write_sample(stem, person, seconds=1.0, image=True, recording=True):
    stem.parent.mkdir(parents=True, exist_ok=True)
    if image:
        pixels = create_face(person)
        pixels[0, 0, 0] = seconds * 10  # Samples of different durations are not duplicates.
        Image.fromarray(pixels).save(f"{stem}.png")
    if recording:
        soundfile.write(f"{stem}.wav", create_voice(person, seconds), SAMPLE_RATE)


@serializable("test.tones")
@dataclass(frozen=True)
class ToneRecognizer(Recognizer):
    pitches: dict
    colors: dict
    calibrated: bool = True
    threshold: float = 3.0
    fused: bool = False  # Whether it reports each modality's scores, and their conflicts.
    requires_negatives: bool = True

    @classmethod
    def from_people(cls, *people, **settings):
        return cls(
            {person: PITCHES[person] for person in people},
            {person: COLORS[person] for person in people},
            **settings,
        )

    @property
    def people(self):
        return tuple(sorted(self.pitches.keys() | self.colors.keys(), key=get_natural_sort_key))

    @property
    def inputs(self):
        templates = {Modality.VOICE: self.pitches, Modality.FACE: self.colors}
        return frozenset(modality for modality in Modality if templates[modality])

    def score(self, samples, context):
        values = np.full((len(samples), len(self.people)), np.nan)
        for row, sample in enumerate(samples):
            for column, person in enumerate(self.people):
                if llrs := list(self._compute_llrs(sample, person, context)):
                    values[row, column] = sum(llrs)
        if not self.calibrated:
            return Scores(self.people, values / 100)
        thresholds = (np.full_like(values, threshold) for threshold in (self.threshold, 0.0))
        scores = Scores(self.people, values, *thresholds)
        if not self.fused:
            return scores
        member = replace(self, fused=False)
        members = {
            str(modality): member.score(
                [sample.select_modality(modality) for sample in samples], context
            )
            for modality in Modality
        }
        member_values = np.array([member_scores.values for member_scores in members.values()])
        conflicts = (member_values >= self.threshold).any(axis=0) & (member_values < -6).any(axis=0)
        return replace(scores, members=members, conflicts=conflicts)

    def with_target_rates(self, stranger_rate=None, claim_rate=None):
        return replace(self, threshold=-np.log(stranger_rate)) if stranger_rate else self

    def enroll(self, samples, context):
        pitches, colors = dict(self.pitches), dict(self.colors)
        for sample in samples:
            if sample.voice and (power := _compute_power_spectrum(sample, context)).any():
                pitches[sample.person] = int(power.argmax() * SAMPLE_RATE / 2 / len(power))
            if sample.face:
                colors[sample.person] = tuple(_compute_mean_color(sample, context))
        return replace(self, pitches=pitches, colors=colors)

    def remove(self, *people):
        pitches, colors = (
            {person: template for person, template in templates.items() if person not in people}
            for templates in (self.pitches, self.colors)
        )
        return replace(self, pitches=pitches, colors=colors)

    def _compute_llrs(self, sample, person, context):
        has_voice = sample.voice and person in self.pitches
        if has_voice and (power := _compute_power_spectrum(sample, context)).any():
            frequencies = np.linspace(0, SAMPLE_RATE / 2, len(power))
            yield 16 * power[abs(frequencies - self.pitches[person]) < 50].sum() / power.sum() - 8
        if sample.face and person in self.colors:
            difference = _compute_mean_color(sample, context) - self.colors[person]
            yield 8 - np.linalg.norm(difference) / 10


@serializable("test.patches")
@dataclass(frozen=True)
class PatchDetector:
    """A face detector for `create_photo`: every region that is not black is a face."""

    version = "patches"
    misses_crops = False

    def detect(self, image, is_video_frame=False):
        from scipy import ndimage

        pixels = np.asarray(image.initial.image)
        scale = image.size[0] / pixels.shape[1]
        regions = ndimage.find_objects(ndimage.label(pixels.max(axis=2) > 100)[0])
        boxes = [(x.start, y.start, x.stop - x.start, y.stop - y.start) for y, x in regions]
        return [
            FaceDetection(Box(*np.multiply(box, scale).tolist()), 0.9)
            for box in boxes
            if box[2] > 9
        ]


def _compute_power_spectrum(sample, context):
    waveform = load_audio(sample.voice, context.cache)
    return abs(np.fft.rfft(waveform)) ** 2 * (abs(waveform).max() > 0.01)


def _compute_mean_color(sample, context):
    return np.asarray(load_faces([sample.face], 8, context.cache))[0].mean(axis=(1, 2))
