import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from persid.selection.cfs import CFS
from persid.selection.entropy import (
    Discretizer,
    build_contingency_table,
    compute_entropy,
    compute_information_gain,
)
from persid.selection.filters import GainRatio, InformationGain, SymmetricalUncertainty
from persid.selection.rfe import SVMRFE, interleave_rankings

SELECTORS = [InformationGain, GainRatio, SymmetricalUncertainty, CFS, SVMRFE]


@pytest.fixture(scope="module")
def weka_reference(corpora):
    directory = corpora.parent / "reference"
    cells = np.loadtxt(directory / "frames.csv", delimiter=",", dtype=str)
    expected = json.loads((directory / "frames_weka.json").read_text())
    return cells[0, :-1].tolist(), cells[1:, :-1].astype(float), cells[1:, -1], expected


@pytest.fixture(scope="module")
def dataset():
    """Column 0 is constant, columns 2 and 5 each carry one bit of the class; the rest are noise."""
    generator = np.random.default_rng(0)
    classes = generator.integers(4, size=600)
    values = generator.normal(size=(600, 7))
    values[:, 0] = 3
    values[:, 2] += 4 * (classes % 2)
    values[:, 5] += 4 * (classes // 2)
    return values, np.array(list("abcd"))[classes]


@pytest.mark.parametrize(
    ("selector", "name"),
    [
        (InformationGain, "information_gain"),
        (GainRatio, "gain_ratio"),
        (SymmetricalUncertainty, "symmetrical_uncertainty"),
    ],
)
def test_filter_scores_match_weka(weka_reference, selector, name):
    names, values, speakers, expected = weka_reference
    scores = selector().fit(values, speakers).scores_
    assert dict(zip(names, scores.round(4).tolist(), strict=True)) == expected[name]


def test_cfs_merit_matches_weka(weka_reference):
    names, values, speakers, expected = weka_reference
    best_first_result = expected["cfs_best_first"]
    cfs = CFS(random_state=0).fit(values, speakers)
    merit = cfs.compute_merit([names.index(name) for name in best_first_result["features"]])
    assert round(merit, 3) == best_first_result["merit"]  # The reference has three decimals.
    assert cfs.merit_ > 0.98 * merit


@pytest.mark.parametrize("selector", SELECTORS)
def test_selector_passes_scikit_learn_checks(selector):
    check_estimator(selector(), on_skip=None)


@pytest.mark.parametrize("selector", SELECTORS)
def test_selector_keeps_informative_features_and_ranks_constant_last(dataset, selector):
    pipeline = make_pipeline(selector(2), LogisticRegression()).fit(*dataset)
    assert pipeline[0].get_support(indices=True).tolist() == [2, 5]
    assert pipeline[0].ranking_[0] == 7
    assert pipeline.score(*dataset) > 0.9


@pytest.mark.parametrize("selector", SELECTORS)
def test_selector_handles_constant_features(selector):
    fitted_selector = selector().fit(np.ones((8, 3)), [0, 1] * 4)
    assert not getattr(fitted_selector, "scores_", np.zeros(3)).any()
    assert fitted_selector.get_support().sum() == 1


@pytest.mark.parametrize("feature_count", [0, 8])
def test_selector_rejects_out_of_range_count(dataset, feature_count):
    with pytest.raises(ValueError, match="n_features_to_select"):
        InformationGain(feature_count).fit(*dataset)


def compute_reference_bins(values, classes):
    """Apply Fayyad and Irani's rule literally, and return the class counts of each bin."""

    def count_classes(rows):
        return np.bincount(classes[rows], minlength=5)

    total_counts = count_classes(slice(None))
    cuts = [
        (count_classes(values <= cut_value), count_classes(values > cut_value))
        for cut_value in np.unique(values)[:-1]
    ]
    if not cuts:
        return [total_counts]
    bits = [
        round(sum(partition.sum() * compute_entropy(partition) for partition in cut), 8)
        for cut in cuts
    ]
    best_index = int(np.argmin(bits))
    gain = len(values) * compute_entropy(total_counts) - bits[best_index]
    class_count = int(np.count_nonzero(total_counts))
    delta = math.log2(3**class_count - 2) - class_count * compute_entropy(total_counts)
    delta += sum(
        np.count_nonzero(partition) * compute_entropy(partition) for partition in cuts[best_index]
    )
    if gain <= max(math.log2(len(cuts)) + delta, 1e-7):
        return [total_counts]
    is_below = values <= np.unique(values)[best_index]
    return compute_reference_bins(values[is_below], classes[is_below]) + compute_reference_bins(
        values[~is_below], classes[~is_below]
    )


@given(st.integers(0, 10_000), st.integers(1, 150), st.sampled_from([0.1, 0.5, 2.0]))
def test_discretizer_matches_naive_implementation(seed, size, noise):
    generator = np.random.default_rng(seed)
    classes = generator.integers(5, size=size)
    values = (classes + noise * generator.normal(size=size)).round(1)  # Rounding creates many ties.
    bins, class_counts = Discretizer(classes).discretize(values)
    assert np.array_equal(
        class_counts, np.array(compute_reference_bins(values, classes))[:, : class_counts.shape[1]]
    )
    assert np.array_equal(class_counts, build_contingency_table(bins, classes))
    assert compute_information_gain(class_counts) == pytest.approx(
        mutual_info_score(bins, classes) / math.log(2)
    )


def test_information_gain_handles_1000_classes():
    classes = np.repeat(np.arange(1000), 20)
    scores = InformationGain().fit(classes[:, None].astype(float), classes).scores_
    assert scores[0] == pytest.approx(math.log2(1000))


def test_cfs_drops_duplicate_feature(dataset):
    values, classes = dataset
    cfs = CFS(random_state=0).fit(np.c_[values, values[:, 2]], classes)
    assert cfs.get_support(indices=True).tolist() in ([2, 5], [5, 7])
    assert cfs.merit_ == pytest.approx(cfs.compute_merit([2, 5]))
    assert cfs.compute_merit([]) == 0


def test_genetic_search_improves_on_its_first_generation():
    generator = np.random.default_rng(1)
    classes = generator.integers(2, size=2000)
    values = generator.normal(size=(2000, 24)) + classes[:, None] * np.linspace(0.3, 1.5, 24)
    first_selector, last_selector = (
        CFS(generations=generation_count, random_state=0).fit(values, classes)
        for generation_count in (0, 20)
    )
    assert last_selector.merit_ > first_selector.merit_


def test_binary_svm_rfe_matches_scikit_learn():
    generator = np.random.default_rng(2)
    values = generator.normal(size=(300, 8)) * generator.uniform(0.1, 50, 8)
    classes = scale(values) @ np.arange(8) + generator.normal(size=300) > 0
    expected = RFE(LinearSVC(dual=False), n_features_to_select=1).fit(scale(values), classes)
    assert np.array_equal(SVMRFE().fit(values, classes).ranking_, expected.ranking_)


def test_interleave_rankings_orders_by_rank_then_votes():
    orders = np.array([[3, 0, 1, 2], [2, 0, 1, 3], [2, 1, 0, 3]])
    assert interleave_rankings(orders).tolist() == [2, 3, 0, 1]
