import numpy as np
import pytest
import torch
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from persid.core.context import Logger, RunContext
from persid.core.errors import PersidError
from persid.data.demo import Demo
from persid.features.extraction import load_face_images
from persid.launch.api import build_trainer

CONTEXT = RunContext()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("person_count", [2, 4])
def test_brno_svm_matches_linear_svc_on_pixels(person_count):
    samples = Demo(people=person_count, sessions=4, samples=2, voices=False).load().samples
    probes = [sample for sample in samples if sample.session == "session-4"]
    samples = [sample for sample in samples if sample not in probes]
    overrides = "model.size=16", "model.tol=1e-5", "model.max_iter=100000"
    model = build_trainer("experiment=brno_svm", *overrides).fit(samples, CONTEXT)
    scores = model.score(probes, CONTEXT).values

    pixels, probe_pixels = (
        load_face_images(subset, 16, CONTEXT).flatten(1).double().numpy()
        for subset in (samples, probes)
    )
    scaler = StandardScaler().fit(pixels)
    svm = LinearSVC(C=0.01, loss="hinge", tol=1e-5, max_iter=100000)
    svm.fit(scaler.transform(pixels), [sample.person for sample in samples])
    expected = svm.decision_function(scaler.transform(probe_pixels))
    np.testing.assert_allclose(scores if person_count > 2 else scores[:, 1], expected, atol=2e-3)


@pytest.mark.parametrize("cell_sizes", ["[3]", "[2,5]"])
def test_fisher_flip_average_equals_average_of_flipped_images(cell_sizes):
    samples = Demo(people=2, sessions=1, samples=2, voices=False).load().samples
    overrides = "calibration=none", "model.components=4", f"model.gradients.cells={cell_sizes}"
    model = build_trainer("model=face_svm", *overrides).fit(samples, CONTEXT)
    descriptor, images = model.encoder.descriptor, load_face_images(samples, 80, CONTEXT)
    expected = (descriptor(images) + descriptor(images.flip(-1))) / 2
    torch.testing.assert_close(descriptor.average_with_flip(images), expected, atol=1e-3, rtol=0)
    approximation = descriptor.average_with_flip(images, is_exact=False)
    assert torch.cosine_similarity(approximation, expected).min() > 0.95


def test_grid_search_selects_most_accurate_point():
    class RecordLogger(Logger, dict):
        log_record = dict.__setitem__

    samples = Demo(people=6, sessions=3, samples=2, voices=False).load().samples
    grid = "model.descriptor=hog", "model.kernel=rbf", "model.search.gamma=[1000,0.5]"
    trainer, records = build_trainer("model=face_svm", "augmentation=none", *grid), RecordLogger()
    [member] = trainer.fit(samples, RunContext(logger=records)).members.values()
    assert member.backend.gamma == records["chosen"]["gamma"] == 0.5
    assert records["search"][0]["accuracy"] < records["search"][1]["accuracy"]


@pytest.mark.parametrize(
    "override", ["C=-1", "search.kernel=[x]", "search.C=[0]", "descriptor=sift"]
)
def test_invalid_setting_is_rejected_before_training(override):
    with pytest.raises(PersidError, match=override.split("=")[0].split(".")[-1]):
        build_trainer("model=face_svm", f"model.{override}")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], {"hog_cell", "C", "tol", "max_iter", "gamma", "degree"}),
        (["descriptor=hog", "kernel=poly"], {"dimensions", "components", "ridge"}),
        (["search.kernel=[linear,rbf]"], {"hog_cell", "kernel", "degree"}),
    ],
)
def test_find_inactive_settings_follows_descriptor_and_kernel(overrides, expected):
    settings = (f"model.{override}" for override in overrides)
    trainer = build_trainer("model=face_svm", "calibration=none", *settings)
    assert set(trainer.find_inactive_settings()) == expected
