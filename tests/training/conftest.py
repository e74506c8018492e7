"""Small network trainers, synthetic samples and a recording logger."""

import pytest

from persid.augment.images import ImageAugment
from persid.core.context import Logger, RunContext
from persid.data.demo import Demo
from persid.features.frontend import FrontEnd
from persid.models.face_cnn import FaceCNN
from persid.models.frame_windows import Stacking
from persid.models.voice_mlp import VoiceMLP

_AUGMENTATION = ImageAugment(copies=2, rotation=10, shift_x=0.05, brightness=0.2)
_SHORT_FIT = {"epochs": 3, "epoch_steps": 4, "batch_size": 8}
_SMALL_MLP = {"front_end": FrontEnd(speech="energy", energy_level=5), "width": 32, "last_width": 64}
_KERAS_RECIPE = {"scoring": "softmax", "schedule": "inverse", "epoch_steps": None, "momentum": 0.5}
TRAINERS = {
    "regions": FaceCNN(**_SHORT_FIT, size=40, filters=[32], augmentation=_AUGMENTATION),
    "blocks": FaceCNN(
        **_SHORT_FIT | _KERAS_RECIPE,
        architecture="blocks",
        size=24,
        colour=True,
        kernel=3,
        filters=[8, 16],
        dense=32,
        augmentation=_AUGMENTATION,
    ),
    "frames": VoiceMLP(
        **_SHORT_FIT, **_SMALL_MLP, stacking=Stacking(3), frame_layers=1, input_noise=0.1
    ),
    "stacked": VoiceMLP(
        **_SHORT_FIT | _KERAS_RECIPE | {"batch_size": 64},
        **_SMALL_MLP,
        stacking=Stacking(10, 1, 3),
        piece=1,
    ),
}


class RecordingLogger(Logger):
    """Keeps what a fit logs, and interrupts the fit at `interrupt_step`."""

    def __init__(self, interrupt_step=None):
        self.curves, self.images, self.warnings = {}, {}, []
        self.interrupt_step = interrupt_step

    def log_scalar(self, name, value, step):
        self.curves.setdefault(name.removeprefix("network/"), []).append((step, value))
        if name == "network/loss" and step == self.interrupt_step:
            raise KeyboardInterrupt

    def log_images(self, name, images):
        self.images[name] = images

    def warn(self, message):
        self.warnings.append(message)


@pytest.fixture
def create_context():
    """Return a factory of contexts that have a `RecordingLogger`."""
    return lambda interrupt_step=None, **fields: RunContext(
        logger=RecordingLogger(interrupt_step), **fields
    )


@pytest.fixture
def trainers():
    return TRAINERS


@pytest.fixture(params=TRAINERS)
def trainer(request):
    return TRAINERS[request.param]


@pytest.fixture(scope="session")
def demo_samples():
    return Demo(people=4, sessions=2, samples=3, seconds=2.5).load().samples


@pytest.fixture(scope="session")
def train_samples(demo_samples):
    return [sample for index, sample in enumerate(demo_samples) if index % 3]


@pytest.fixture(scope="session")
def test_samples(demo_samples):
    """Return two samples of each training person, from the training sessions."""
    return demo_samples[::3]


@pytest.fixture
def score_after_fitting(train_samples, test_samples):
    """Return a function that fits a trainer and returns its test scores."""

    def score_after_fitting(trainer, context=None):
        context = context or RunContext()
        return trainer.fit(train_samples, context).score(test_samples, context).values

    return score_after_fitting
