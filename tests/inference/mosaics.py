"""A model with encoders but no network: a face is a random mosaic, and a voice is a pitch."""

from dataclasses import dataclass

import numpy as np
import soundfile
from inference.tones import PatchDetector
from PIL import Image, ImageFilter

from persid.backends.base import l2_normalize
from persid.backends.cosine import CosineGallery
from persid.backends.gallery_recognizer import GalleryRecognizer
from persid.calibration.fusion import Fusion
from persid.calibration.llr import Calibration
from persid.core.interfaces import Encoder
from persid.core.registry import serializable
from persid.core.sample import SAMPLE_RATE, Modality
from persid.detection.detectors import Detectors
from persid.detection.energy_vad import Energy
from persid.inference.model import Model
from persid.media.audio import load_audio
from persid.media.face_crops import load_faces

MOSAIC_SIZE = 12


@serializable("test.mosaic")
@dataclass(frozen=True)
class MosaicEncoder(Encoder):
    version: int = 0

    modality = Modality.FACE

    def encode(self, samples, context):
        faces = load_faces([sample.face for sample in samples], MOSAIC_SIZE, context.cache)
        rows = faces.mean(1, np.float32).reshape(len(samples), -1)
        return l2_normalize(rows - rows.mean(1, keepdims=True))


@serializable("test.spectrum")
@dataclass(frozen=True)
class SpectrumEncoder(Encoder):
    modality = Modality.VOICE

    def encode(self, samples, context):
        waveforms = [load_audio(sample.voice, context.cache)[:8000] for sample in samples]
        power = np.array([abs(np.fft.rfft(waveform, 8000))[:4000] ** 2 for waveform in waveforms])
        return l2_normalize(power.reshape(len(samples), 40, -1).sum(2, np.float32))


def create_model(encoder_version=0):
    encoders = {"face": MosaicEncoder(encoder_version), "voice": SpectrumEncoder()}
    members = {
        name: GalleryRecognizer(encoder, CosineGallery(0.1, 0.12), min_similarity=0.3)
        for name, encoder in encoders.items()
    }
    fusion = Fusion(members, dict.fromkeys(members, Calibration()))
    return Model(fusion, detectors=Detectors(PatchDetector(), Energy()))


def create_face(person, variant=0, blur_radius=0):
    identity, noise = (
        np.random.default_rng(seed).normal(size=(MOSAIC_SIZE, MOSAIC_SIZE))
        for seed in (person, [person, variant + 1])
    )
    tiles = (185 + 30 * identity + 12 * noise).clip(110, 255).astype(np.uint8)
    image = Image.fromarray(tiles).resize((96, 96), Image.Resampling.NEAREST)
    return image.filter(ImageFilter.GaussianBlur(blur_radius)).convert("RGB")


def create_photo(*people, variant=0, blur_radius=0):
    """Return a photo with the first of `people` in the center, and the others on either side."""
    photo = Image.new("RGB", (480, 240))
    for person, left in zip(people, (192, 40, 344), strict=False):
        photo.paste(create_face(person, variant, blur_radius), (left, 72))
    return photo


def write_photo(path, *people, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    create_photo(*people, **options).save(path, "PNG")
    return path


def create_voice(person, seconds=1):
    """Return five syllables a second at a pitch that identifies `person`, or noise for None."""
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    noise = np.random.default_rng(0).normal(size=len(time))
    if person is None:
        return (1e-4 * noise).astype(np.float32)
    envelope = np.sin(5 * np.pi * time) ** 2
    tone = np.sin(2 * np.pi * (400 * person - 50) * time)
    return (0.3 * envelope * tone + (0.02 * envelope**2 + 1e-4) * noise).astype(np.float32)


def write_voice(path, person, seconds=1):
    soundfile.write(path, create_voice(person, seconds), SAMPLE_RATE)
    return path


def list_files(directory):
    """Return the sorted relative paths of the visible files under `directory`."""
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return sorted(str(path.relative_to(directory)) for path in paths)
