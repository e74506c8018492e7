import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.selection.subset_search import SEARCHES, find_best_subset

ORDER = [4, 2, 0, 5, 1, 3]


def create_cost_function(gains):
    return lambda subset: 1 - sum(gains.get(column, 0) for column in subset)


def test_full_search_returns_shortest_prefix_within_tolerance():
    evaluate_subset = create_cost_function({4: 0.5, 2: -0.1, 0: 0.3, 5: 0.01, 3: -0.2})
    assert find_best_subset(ORDER, evaluate_subset) == (0, 2, 4, 5)
    assert find_best_subset(ORDER, evaluate_subset, tolerance=0.05) == (0, 2, 4)


@pytest.mark.parametrize("search", ["forward", "bidirectional"])
def test_stepwise_search_skips_harmful_high_ranked_feature(search):
    evaluate_subset = create_cost_function({4: 0.5, 2: -0.1, 0: 0.2, 5: 0.01, 3: 0.1})
    assert find_best_subset(ORDER, evaluate_subset, search) == (0, 3, 4, 5)


def test_bidirectional_search_finds_interacting_features():
    def evaluate_subset(subset):
        return 0.1 if {1, 3} <= set(subset) else 0.5

    assert find_best_subset(ORDER, evaluate_subset, "forward") == tuple(range(6))
    assert find_best_subset(ORDER, evaluate_subset, "bidirectional") == (1, 3, 4)


@given(
    st.sampled_from(sorted(SEARCHES)), st.permutations(range(7)), st.integers(1, 9), st.randoms()
)
def test_search_evaluates_each_subset_once_and_returns_minimum(search, order, step, random):
    costs = {}

    def evaluate_subset(subset):
        assert subset and subset not in costs
        costs[subset] = random.random()
        return costs[subset]

    best_subset = find_best_subset(order, evaluate_subset, search, step=step)
    assert order[0] in best_subset
    assert costs[best_subset] == min(costs.values())
    assert tuple(range(7)) in costs
    assert len(costs) <= 2 * -(-7 // step)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("step", [1, 5])
def test_search_respects_max_feature_count(search, step):
    assert find_best_subset(
        ORDER, lambda subset: 1 / len(subset), search, step=step, max_feature_count=2
    ) == (2, 4)


def test_search_rejects_empty_ranking():
    with pytest.raises(ValueError, match="no features"):
        find_best_subset([], create_cost_function({}))
