import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.backends.outliers import find_outliers


def mark_outliers(identities, batches=None, confirmed_indices=()):
    """Return `identities` with outliers in upper case. Equal letters have equal embeddings."""
    embeddings = np.eye(26, dtype=np.float32)[[ord(letter) - ord("a") for letter in identities]]
    sample_count = len(identities)
    outliers = find_outliers(
        embeddings,
        np.full(sample_count, 0.4),
        np.isin(np.arange(sample_count), confirmed_indices),
        np.array(batches or [0] * sample_count),
    )
    return "".join(
        letter.upper() if is_outlier else letter
        for letter, is_outlier in zip(identities, outliers, strict=True)
    )


@pytest.mark.parametrize(
    ("batches", "confirmed_indices", "expected"),
    [
        (None, (), "a"),
        (None, (), "aBaa"),
        (None, (), "BaaC"),
        (None, (), "AB"),
        (None, (), "AABB"),
        ([1, 0], (), "Ab"),
        ([0, 1, 1], (), "Abb"),
        (None, (0,), "aBBa"),
        (None, (0, 1), "abC"),
    ],
)
def test_find_outliers_keeps_confirmed_or_largest_or_earliest_cluster(
    batches, confirmed_indices, expected
):
    assert mark_outliers(expected.lower(), batches, confirmed_indices) == expected


@given(st.text("abc", min_size=1, max_size=9), st.randoms())
def test_find_outliers_is_independent_of_order(identities, generator):
    shuffled_identities = generator.sample(identities, len(identities))
    assert sorted(mark_outliers(shuffled_identities)) == sorted(mark_outliers(identities))


def test_find_outliers_accepts_gradual_change():
    angles = np.radians([0, 0, 40, 80])
    embeddings = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert embeddings[0] @ embeddings[3] < 0.3
    assert not find_outliers(embeddings, np.full(4, 0.3), np.arange(4) == 0, np.zeros(4)).any()
