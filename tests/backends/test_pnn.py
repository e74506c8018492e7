import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.neighbors import KernelDensity

from persid.augment.rng import create_generator
from persid.backends.pnn import (
    Codebook,
    CodebookPrior,
    KernelDensities,
    fit_codebooks,
    subsample_frames,
)


def create_codebook(size, seed):
    generator = create_generator(seed)
    vectors = torch.randn(size, 3, generator=generator) + seed
    return Codebook(vectors, 0.5 + torch.rand(size, generator=generator))


def test_fit_codebooks_matches_sklearn_kmeans_on_ragged_sets():
    point_sets = [create_codebook(200, 0), create_codebook(70, 1), create_codebook(120, 2)]
    for points, codebook in zip(point_sets, fit_codebooks(point_sets, 5, 4, "cpu"), strict=True):
        vectors = points.vectors.numpy()
        expected = KMeans(5, init=vectors[:5], max_iter=4, tol=0)
        expected.fit(vectors, sample_weight=points.counts.numpy())
        np.testing.assert_allclose(codebook.vectors, expected.cluster_centers_, atol=1e-5)
        assert codebook.counts.sum() == pytest.approx(points.counts.sum())


def test_fit_codebooks_drops_empty_clusters():
    small_set, constant_set = create_codebook(2, 0), Codebook(torch.ones(30, 3), torch.ones(30))
    small_codebook, constant_codebook, _ = fit_codebooks(
        [small_set, constant_set, create_codebook(50, 1)], 8, 3, "cpu"
    )
    torch.testing.assert_close(small_codebook.vectors, small_set.vectors)
    assert constant_codebook.vectors.tolist() == [[1, 1, 1]]


def test_subsample_frames_preserves_total_count():
    codebook = subsample_frames(torch.arange(100.0)[:, None], 8, create_generator(0))
    assert len(codebook.vectors.unique()) == 8
    assert codebook.counts.sum() == 100


def test_adapt_moves_only_observed_kernels_by_relevance():
    prior = CodebookPrior(torch.tensor([[0.0], [100.0]]), relevance=4)
    adapted_codebook = prior.adapt(None, torch.full((4, 1), 2.0), bandwidth=1)
    torch.testing.assert_close(adapted_codebook.vectors, torch.tensor([[1.0], [100.0]]))


def test_adapt_in_two_steps_equals_one_step():
    prior = CodebookPrior(create_codebook(6, 0).vectors, relevance=4)
    frames = create_codebook(50, 1).vectors
    incremental_codebook = prior.adapt(prior.adapt(None, frames[:20], 0.8), frames[20:], 0.8)
    torch.testing.assert_close(incremental_codebook.vectors, prior.adapt(None, frames, 0.8).vectors)


def test_log_density_ratios_match_sklearn():
    codebooks = [create_codebook(9, 0), create_codebook(4, 1)]
    frames = create_codebook(300, 1).vectors
    actual = KernelDensities(codebooks, 0.7).compute_log_densities(frames).numpy()
    first_densities, second_densities = (
        KernelDensity(bandwidth=0.7).fit(codebook.vectors.numpy()).score_samples(frames.numpy())
        for codebook in codebooks
    )
    np.testing.assert_allclose(
        actual[:, 0] - actual[:, 1], first_densities - second_densities, atol=1e-4
    )


def test_log_density_is_finite_far_from_all_kernels():
    densities = KernelDensities([create_codebook(9, 0)], 0.01)
    assert densities.compute_log_densities(torch.full((1, 3), 1e3)).isfinite().all()
