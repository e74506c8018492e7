"""Overrides that make each model small enough for tests, and a factory of its trainer."""

from persid.launch.api import build_trainer

SHORT_FIT = ["model.epochs=2", "model.epoch_steps=15"]
_TINY_FIT = ["model.epochs=1", "model.epoch_steps=8", "model.batch_size=8"]
_TINY_VOICE = [*_TINY_FIT, "model.crop=0.3", "model.embedding_size=64"]
_TINY_FACE = [*_TINY_FIT, "model.size=32", "model.width=4", "model.embedding_size=64"]
_ONE_STEP = ["model.epochs=1", "model.epoch_steps=1", "model.batch_size=4"]

SCRATCH_MODELS = {
    "face_svm": ["model.components=8", "model.augmentation.copies=1"],
    "face_cnn": [*SHORT_FIT, "model.size=32", "model.augmentation.copies=1"],
    "voice_svm": ["model.components=8", "model.mixtures=2"],
    "voice_gmm": ["model.components=16"],
    "voice_mlp": [*SHORT_FIT, "model.augmentation.copies=1"],
    "voice_pnn": ["model.codebook=16", "model.background_codebook=32"],
    "fusion": ["model.components=8", "model.augmentation.copies=1"],
    "voice_xvector": [*_TINY_VOICE, "model.width=16"],
    "voice_ecapa": [*_TINY_VOICE, "model.width=16"],
    "voice_resnet34": [*_TINY_VOICE, "model.width=2"],
}
"""The models that need no pretrained weights."""

PRETRAINED_MODELS = {
    "face_sface": [],
    "voice_campp": [],
    "pretrained": [],
    # Its 50 batch norms need more steps for their running statistics to converge.
    "face_mobilefacenet": [*_TINY_FACE, "model.epochs=4"],
    "face_iresnet": _TINY_FACE,
    "face_sface_finetune": _ONE_STEP,
    "voice_campp_finetune": [*_ONE_STEP, "model.crop=0.3", "model.augmentation.speed_classes=[]"],
}
"""The models that need pretrained weights, if only those of the landmark detector."""


def build_small_trainer(model, *overrides):
    small_overrides = (SCRATCH_MODELS | PRETRAINED_MODELS)[model]
    return build_trainer(f"model={model}", *small_overrides, *overrides)
