"""Tests of the settings that all networks share, and of the built-in architectures."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, AudioSource, ImageSource, Sample
from persid.launch.api import build_trainer
from persid.launch.arguments import parse_arguments
from persid.launch.jobs import create_plan
from persid.models.architectures import compute_orientation_maps
from persid.store.model_directory import load_recognizer, save_model
from persid.training.checkpoints import read_checkpoint
from persid.training.layers import PackedDropout
from persid.training.losses import TripletLoss
from persid.training.samplers import BalancedSampler
from persid.training.schedulers import create_cosine_scheduler, create_exponential_scheduler

CONTEXT = RunContext()


def compute_accuracy(recognizer, samples):
    predicted_people = np.array(recognizer.people)[
        recognizer.score(samples, CONTEXT).get_top_indices()
    ]
    return np.mean(predicted_people == [sample.person for sample in samples])


def filter_by_people(samples, *people):
    return [sample for sample in samples if sample.person in people]


def list_weight_shapes(trainer):
    parameters = trainer.create_network_factory()().parameters()
    return [tuple(parameter.shape) for parameter in parameters if parameter.ndim > 1]


def test_saved_network_enrolls_and_removes_people(trainer, train_samples, test_samples, tmp_path):
    initial_samples = [
        replace(sample, background=sample.person == "person-03")
        for sample in train_samples
        if sample.person != "person-04"
    ]
    fitted_model = trainer.fit(initial_samples, CONTEXT)
    assert fitted_model.people == ("person-01", "person-02")
    assert (
        compute_accuracy(fitted_model, filter_by_people(test_samples, *fitted_model.people)) >= 0.75
    )

    save_model(fitted_model, tmp_path / "model", {})
    loaded_model = load_recognizer(tmp_path / "model")[0]
    expected = fitted_model.score(test_samples, CONTEXT).values
    np.testing.assert_array_equal(loaded_model.score(test_samples, CONTEXT).values, expected)
    single_scores = loaded_model.score(test_samples[3:4], CONTEXT).values
    np.testing.assert_allclose(single_scores, expected[3:4], atol=1e-4)
    assert loaded_model.remove("person-01").score(test_samples, CONTEXT).values.shape == (8, 1)

    extended_model = loaded_model.enroll(filter_by_people(train_samples, "person-04"), CONTEXT)
    assert compute_accuracy(extended_model, filter_by_people(test_samples, "person-04")) == 1
    assert (
        compute_accuracy(extended_model, filter_by_people(test_samples, *extended_model.people))
        >= 0.8
    )
    assert "person-04" not in extended_model.remove("person-04").backend.templates


def test_score_is_nan_for_blank_input(trainer, train_samples, test_samples):
    blank_sample = Sample(
        "blank",
        "person-01",
        ImageSource.from_array(np.full((80, 80, 3), 90, np.uint8)),
        AudioSource.from_array(np.zeros(SAMPLE_RATE, np.float32)),
    )
    valid_sample = test_samples[0]
    short_sample = replace(valid_sample, voice=valid_sample.voice.get_segment(1.0, 0.06))
    fitted_model = trainer.fit([*train_samples, blank_sample], CONTEXT)
    scores = fitted_model.score(
        [blank_sample, Sample("empty"), valid_sample, short_sample], CONTEXT
    ).values
    assert np.isnan(scores[:2]).all() and np.isfinite(scores[2:]).all()
    assert fitted_model.score([], CONTEXT).values.shape == (0, 4)


def test_fit_rejects_fewer_than_two_people(trainer, train_samples):
    for samples in ([], train_samples[:2]):
        with pytest.raises(PersidError, match="at least two people"):
            trainer.fit(samples, CONTEXT)


def test_softmax_scores_are_means_of_window_scores(trainers, train_samples, test_samples):
    trainer = trainers["stacked"]
    fitted_model = trainer.fit(train_samples, CONTEXT)
    scores = fitted_model.score([Sample("empty"), *test_samples], CONTEXT)
    windows, seconds = scores.segment_predictions["window"], scores.segment_predictions["second"]
    assert set(windows.sample_indices) == set(seconds.sample_indices) == set(range(1, 9))
    encoder = fitted_model.encoder
    batches = encoder.embed_windows(encoder.extract_windows(test_samples[0], CONTEXT), CONTEXT)
    window_scores = fitted_model.backend.score(torch.cat(list(batches))).numpy()
    in_first_sample = windows.sample_indices == 1
    np.testing.assert_allclose(window_scores.mean(0), scores.values[1], atol=1e-4)
    np.testing.assert_array_equal(window_scores.argmax(1), windows.top_indices[in_first_sample])
    offsets = windows.start_seconds[in_first_sample] - seconds.start_seconds[0]
    window_seconds = trainer.stacking.compute_window_seconds(trainer.front_end)
    in_first_second = (offsets >= 0) & (offsets + window_seconds <= 1)
    assert window_scores[in_first_second].mean(0).argmax() == seconds.top_indices[0]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("regions", {"architecture": "resnet"}, "one of regions, blocks"),
        ("regions", {"filters": []}, "filters must list"),
        ("regions", {"batch_size": 1}, "batch_size must be at least 2"),
        ("regions", {"l2": 0.1}, "set one to 0"),
        ("blocks", {"filters": [4] * 5}, "size must be at least 32, got 24"),
        ("blocks", {"dropout": 1.0}, r"dropout must be in the range \[0, 1\)"),
        ("blocks", {"loss": partial(TripletLoss)}, "scoring=softmax requires loss=cross_entropy"),
        ("frames", {"betas": [0.9]}, "two numbers"),
        ("frames", {"frame_layers": 3}, "layers must be at least 3"),
        ("frames", {"sampler": BalancedSampler(3)}, "multiple of samples_per_person=3"),
        ("frames", {"optimizer": partial(torch.optim.SGD, lr=-1)}, "optimizer: Invalid learning"),
        ("frames", {"scheduler": partial(create_cosine_scheduler, warmup_fraction=1)}, "warmup"),
    ],
)
def test_trainer_rejects_invalid_settings(trainers, name, settings, message):
    with pytest.raises(PersidError, match=message):
        replace(trainers[name], **settings)


def test_find_inactive_settings_follows_architecture_and_groups(trainers):
    assert "dropout" in trainers["regions"].find_inactive_settings()
    assert "dropout" not in trainers["blocks"].find_inactive_settings()
    sgd = replace(trainers["frames"], optimizer=partial(torch.optim.SGD, lr=None))
    assert "betas" in sgd.find_inactive_settings() and "lr" not in sgd.find_inactive_settings()


def test_l2_and_inverse_schedule_follow_keras(trainers, train_samples, create_context, tmp_path):
    trainer = replace(trainers["stacked"], lr=1e-3, lr_decay=0.01, weight_decay=0, l2=0.7, epochs=1)
    context = create_context(checkpoint_directory=tmp_path)
    trainer.fit_encoder(train_samples, context)
    example_count = len(trainer.create_dataset({"all": train_samples}, context))
    checkpoint = read_checkpoint(tmp_path / "last.ckpt")
    weights, biases = checkpoint["optimizer_states"][0]["param_groups"]
    assert weights["weight_decay"] == pytest.approx(1.4 / example_count)
    assert biases["weight_decay"] == 0 and not weights["decoupled_weight_decay"]
    assert weights["lr"] == pytest.approx(1e-3 / (1 + 0.01 * checkpoint["global_step"]))


@given(
    st.sampled_from([create_cosine_scheduler, create_exponential_scheduler]),
    st.integers(20, 60),
    st.floats(0, 0.5),
)
def test_scheduler_warms_up_then_decays(create_scheduler, total_steps, warmup_fraction):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    [compute_factor] = create_scheduler(optimizer, total_steps, warmup_fraction).lr_lambdas
    factors = [compute_factor(step) for step in range(total_steps)]
    peak_step = np.argmax(factors)
    assert abs(peak_step - warmup_fraction * total_steps) <= 1.5
    assert (np.diff(factors[: peak_step + 1]) > 0).all() and (
        np.diff(factors[peak_step:]) <= 0
    ).all()
    assert 0 < factors[-1] < 0.02 and max(factors) <= 1


def test_brno_cnn_preset_has_the_published_layers():
    trainer = build_trainer("experiment=brno_cnn", "calibration=none")
    expected = [(32, 3, 3, 3), (64, 32, 3, 3), (128, 64, 3, 3), (256, 12800)]
    assert list_weight_shapes(trainer) == expected
    assert (trainer.epochs, trainer.lr, trainer.augmentation.copies) == (30, 1e-4, 20)


def test_stanford_mlp_preset_has_the_published_layers():
    trainer = build_trainer("experiment=stanford_mlp", "calibration=none")
    assert list_weight_shapes(trainer) == [(390, 390)] * 7
    assert (trainer.epochs, trainer.batch_size, trainer.l2, trainer.patience) == (25, 64, 0.7, 10)


def test_stanford_grid_has_the_published_size():
    assert len(create_plan(parse_arguments(["sweep=stanford_grid", "model.l2=0.7"])).jobs) == 80


def test_orientation_maps_are_invariant_to_contrast():
    ramp = torch.linspace(0, 1, 40).expand(1, 1, 40, 40)
    strong_maps, weak_maps = (
        compute_orientation_maps(0.2 * (gain * ramp).exp()) for gain in (1.5, 0.8)
    )
    assert (strong_maps.argmax(1) == 0).all()
    assert (compute_orientation_maps(ramp.mT).argmax(1) == 2).all()
    torch.testing.assert_close(weak_maps, strong_maps, rtol=0.2, atol=0.01)


@pytest.mark.parametrize("probability", [0.1, 0.25, 0.5])
def test_packed_dropout_drops_its_fraction_and_keeps_the_mean(probability):
    torch.manual_seed(0)
    inputs = torch.ones(7, 9, 31, 33).contiguous(memory_format=torch.channels_last)
    output = PackedDropout(probability)(inputs)
    assert float((output == 0).float().mean()) == pytest.approx(probability, abs=0.01)
    assert float(output.mean()) == pytest.approx(1, abs=0.02)
    assert torch.equal(PackedDropout(probability).eval()(inputs), inputs)
