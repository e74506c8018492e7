"""A fast nearest-mean model for launcher tests. The file named by TOY_FAULT injects a failure."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from persid.core.errors import PersidError
from persid.core.interfaces import Encoder, ModelTrainer
from persid.core.registry import serializable
from persid.core.sample import Modality, list_people
from persid.core.scores import Scores

FIT_CALLS = []
"""The context and the sample names of each fit in this process."""


def load_image(sample):
    return np.asarray(Image.open(sample.face.path)) if sample.face.path else sample.face.array


@serializable("toy_encoder")
@dataclass(frozen=True)
class PixelEncoder(Encoder):
    step: int
    modality = Modality.FACE

    def encode(self, samples, context):
        images = [load_image(sample)[:: self.step, :: self.step].ravel() for sample in samples]
        pixels = np.array(images, dtype=float)
        pixels -= pixels.mean(axis=1, keepdims=True)
        return pixels / np.linalg.norm(pixels, axis=1, keepdims=True)


@serializable("toy")
@dataclass(frozen=True)
class NearestMeanRecognizer:
    people: tuple[str, ...]
    means: np.ndarray
    encoder: PixelEncoder
    inputs = frozenset({Modality.FACE})

    @property
    def encoders(self):
        return {Modality.FACE: self.encoder}

    def score(self, samples, context):
        values = np.full((len(samples), len(self.people)), np.nan)
        indices = [index for index, sample in enumerate(samples) if sample.face]
        values[indices] = (
            self.encoder.encode([samples[index] for index in indices], context) @ self.means.T
        )
        return Scores(self.people, values)


@dataclass(frozen=True)
class ToyTrainer(ModelTrainer):
    step: int = 4
    noise: float = 0.01
    fault: str = "none"
    ignored: int = 0
    inputs = frozenset({Modality.FACE})

    def fit(self, samples, context):
        context.log_scalar("loss", 1.0, 0)
        fault_path = Path(os.environ.get("TOY_FAULT", "."))
        if fault_path.is_file():
            fault, log_prefix = fault_path.read_text().split()
            if log_prefix in context.log_prefix:
                fault_path.unlink()
                raise_fault(fault)
        raise_fault(self.fault)
        FIT_CALLS.append((context, [sample.name for sample in samples]))
        people, encoder = list_people(samples), PixelEncoder(self.step)
        groups = [[sample for sample in samples if sample.person == person] for person in people]
        means = np.array([encoder.encode(group, context).mean(axis=0) for group in groups])
        means += np.random.default_rng(context.seed).normal(0, self.noise, means.shape)
        context.log_scalar("loss", float(means.std()), 1)
        context.log_images(
            "faces", np.stack([load_image(sample).transpose(2, 0, 1) for sample in samples[:3]])
        )
        context.log_record("features_kept", np.int64(means.shape[1]))
        return NearestMeanRecognizer(people, means, encoder)


def raise_fault(fault):
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    exceptions = {
        "interrupt": KeyboardInterrupt(),
        "error": PersidError("injected error"),
        "crash": ZeroDivisionError("injected crash"),
    }
    if fault in exceptions:
        raise exceptions[fault]
