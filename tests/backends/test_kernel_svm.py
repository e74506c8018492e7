import numpy as np
import pytest
import torch

from persid.augment.rng import create_generator
from persid.backends.base import PersonEmbeddings
from persid.backends.kernel_svm import KernelSvmBackend

UNIT_CIRCLE = torch.nn.functional.normalize(torch.randn(120, 2, generator=create_generator(1)))
RINGS = [
    PersonEmbeddings(str(index), False, (1 + 2 * index) * points, torch.ones(60))
    for index, points in enumerate(UNIT_CIRCLE.split(60))
]


@pytest.mark.parametrize("max_basis_size", [2048, 40])
def test_only_nonlinear_kernels_separate_concentric_rings(max_basis_size):
    def compute_accuracy(kernel):
        backend = KernelSvmBackend(kernel, C=10, degree=2, max_basis_size=max_basis_size)
        backend = backend.enroll(RINGS, 2)
        predictions = [backend.score(ring.vectors * 1.05).argmax(1).numpy() for ring in RINGS]
        return np.mean(np.equal(predictions, [[0], [1]]))

    assert compute_accuracy("rbf") == compute_accuracy("poly") == 1
    assert compute_accuracy("linear") < 0.8


def test_rename_moves_score_column():
    backend = KernelSvmBackend("rbf").enroll(RINGS, 2)
    renamed_backend = backend.rename("0", "2")
    assert renamed_backend.people == ("1", "2")
    torch.testing.assert_close(
        renamed_backend.score(UNIT_CIRCLE), backend.score(UNIT_CIRCLE).flip(1)
    )
