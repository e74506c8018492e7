"""Tests of the losses against their definitions."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from persid.training.losses import AAMSoftmaxLoss, AMSoftmaxLoss, TripletLoss


def create_unit_vectors(*angles):
    return torch.tensor([[math.cos(angle), math.sin(angle)] for angle in angles])


@pytest.mark.parametrize(
    ("loss_class", "expected_cosine"),
    [(AMSoftmaxLoss, math.cos(0.7) - 0.15), (AAMSoftmaxLoss, math.cos(0.7 + 0.15))],
)
def test_margin_loss_matches_its_formula_halfway_through_warmup(loss_class, expected_cosine):
    loss = loss_class(2, 2, margin=0.3, scale=10, warmup_fraction=0.5)
    loss.weight.data = 3 * create_unit_vectors(0, 1.5)
    loss.set_progress(0.25)
    labels = torch.tensor([0])
    loss_value, cosines = loss(5 * create_unit_vectors(0.7), labels)
    expected_logits = 10 * torch.tensor([[expected_cosine, math.cos(0.8)]])
    torch.testing.assert_close(loss_value, F.cross_entropy(expected_logits, labels))
    torch.testing.assert_close(cosines, torch.tensor([[0.7, 0.8]]).cos())


@given(st.floats(0, 1))
def test_angular_margin_is_monotonic_with_finite_gradients(margin):
    cosines = torch.linspace(-1, 1, 101, requires_grad=True)
    penalized_cosines = AAMSoftmaxLoss(2, 2, margin).apply_margin(cosines)
    penalized_cosines.sum().backward()
    assert (penalized_cosines.diff() > 0).all() and (penalized_cosines <= cosines + 1e-6).all()
    assert cosines.grad.isfinite().all()


def test_triplet_loss_uses_hardest_pairs_and_skips_anchors_without_a_positive():
    loss, embeddings = TripletLoss(2, 3, margin=0.2), create_unit_vectors(0, 1, 1.2, 3)
    expected = [math.cos(1.2) - math.cos(1) + 0.2, math.cos(0.2) - math.cos(1) + 0.2]
    assert float(loss(embeddings, torch.tensor([0, 0, 1, 2]))[0]) == pytest.approx(
        sum(expected) / 2
    )
    assert float(loss(embeddings, torch.arange(4))[0]) == 0
