import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture

from persid.augment.rng import create_generator
from persid.core.context import Logger, RunContext
from persid.features import gmm
from persid.features.gmm import VARIANCE_FLOOR, fit_mixtures, initialize_mixtures


def sample_clusters(frame_count, seed):
    generator = create_generator(seed)
    centers = 2 * torch.randn(3, 4, generator=generator)
    noise = torch.randn(frame_count, 4, generator=generator) @ torch.rand(4, 4, generator=generator)
    return centers[torch.arange(frame_count) % 3] + noise


def run_em(frame_sets, component_count, is_full_covariance, iteration_count, logger=None):
    initial_mixtures = initialize_mixtures(
        frame_sets, component_count, is_full_covariance, create_generator(0)
    )
    context = RunContext(logger=Logger() if logger is None else logger)
    return fit_mixtures(frame_sets, initial_mixtures, iteration_count, context)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_precomputed_count", [0, 1 << 26], ids=["recomputed", "precomputed"])
@pytest.mark.parametrize("is_full_covariance", [False, True], ids=["diagonal", "full"])
def test_fit_mixtures_matches_sklearn_from_same_initialization(
    is_full_covariance, max_precomputed_count, monkeypatch
):
    monkeypatch.setattr(gmm, "_MAX_PRECOMPUTED_VALUES", max_precomputed_count)
    frame_sets = [sample_clusters(frame_count, frame_count) for frame_count in (300, 512, 1400)]
    initial_mixtures, actual = (
        run_em(frame_sets, 3, is_full_covariance, 0),
        run_em(frame_sets, 3, is_full_covariance, 10),
    )
    for index, frames in enumerate(frame_sets):
        covariances = initial_mixtures.covariances[index].double().numpy()
        expected = GaussianMixture(
            3,
            covariance_type="full" if is_full_covariance else "diag",
            reg_covar=VARIANCE_FLOOR,
            max_iter=10,
            tol=0,
            weights_init=np.full(3, 1 / 3),
            means_init=initial_mixtures.means[index].numpy(),
            precisions_init=np.linalg.inv(covariances) if is_full_covariance else 1 / covariances,
        ).fit(frames.double().numpy())
        np.testing.assert_allclose(actual.weights[index], expected.weights_, atol=1e-3)
        np.testing.assert_allclose(actual.means[index], expected.means_, atol=5e-3)
        np.testing.assert_allclose(actual.covariances[index], expected.covariances_, atol=5e-3)
        log_likelihood = float(actual.compute_log_likelihoods(frames)[index])
        assert log_likelihood == pytest.approx(expected.score(frames), abs=2e-3)


def test_logged_log_likelihood_never_decreases():
    class ScalarRecorder(Logger, list):
        def log_scalar(self, name, value, step):
            self.append(value)

    log_likelihoods = ScalarRecorder()
    run_em([sample_clusters(900, 1)], 4, True, 12, log_likelihoods)
    assert len(log_likelihoods) == 12 and np.diff(log_likelihoods).min() > -1e-3


@pytest.mark.parametrize("is_full_covariance", [False, True])
def test_fit_mixtures_is_finite_with_fewer_frames_than_components(is_full_covariance):
    mixtures = run_em([sample_clusters(2, 0), torch.ones(40, 4)], 6, is_full_covariance, 5)
    assert mixtures.compute_log_likelihoods(sample_clusters(50, 2)).isfinite().all()


def test_fisher_statistics_vanish_on_training_frames():
    frames = sample_clusters(2000, 4)
    mixture = run_em([frames], 3, False, 80)
    for gradient in mixture.compute_fisher_statistics(mixture.accumulate_statistics(frames.T)):
        assert (gradient / len(frames)).abs().max() < 0.01
