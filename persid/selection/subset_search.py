"""Searches for a subset of ranked features that minimizes a cost, such as the EER."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, chain

Subset = tuple[int, ...]
"""One or more column indices in ascending order."""

Groups = list[list[int]]
"""The ranking from best to worst, in the groups that are added or removed together."""

CostFunction = Callable[[Iterable[int]], float]


def _search_prefixes(groups: Groups, get_cost: CostFunction) -> None:
    """Evaluate the top k `groups` for every k."""
    for columns in accumulate(groups):
        get_cost(columns)


def _search_forward(groups: Groups, get_cost: CostFunction) -> None:
    """Add each of `groups` in rank order, keeping it if it lowers the cost."""
    selected_features, *undecided_groups = groups
    for group in undecided_groups:
        selected_features = min(selected_features, selected_features + group, key=get_cost)


def _search_bidirectional(groups: Groups, get_cost: CostFunction) -> None:
    """Grow one subset from the top of `groups`, and shrink another from the bottom.

    Alternately, the best undecided group joins the small subset if that lowers the cost, and the
    worst leaves the large one unless that raises it. Each decision applies to both subsets, so
    they converge.
    """
    selected_features, *undecided_groups = groups
    while undecided_groups:
        selected_features = min(
            selected_features, selected_features + undecided_groups.pop(0), key=get_cost
        )
        if undecided_groups:
            worst_group = undecided_groups.pop()
            if get_cost(chain(selected_features, *undecided_groups)) > get_cost(
                chain(selected_features, worst_group, *undecided_groups)
            ):
                selected_features = selected_features + worst_group


SEARCHES = {
    "full": _search_prefixes,
    "forward": _search_forward,
    "bidirectional": _search_bidirectional,
}


def find_best_subset(
    order: Sequence[int],
    evaluate_subset: Callable[[Subset], float],
    search: str = "full",
    tolerance: float = 0.0,
    step: int = 1,
    max_feature_count: int | None = None,
) -> Subset:
    """Return the smallest evaluated subset whose cost is within `tolerance` of the minimum.

    The full set is always evaluated for comparison, and no subset is evaluated twice.

    Args:
        order: The column indices from best to worst.
        evaluate_subset: Returns the cost of a subset.
        search: A key of `SEARCHES`.
        tolerance: The allowed excess, as a fraction of the minimum cost.
        step: Number of features added or removed at a time.
        max_feature_count: The size of the largest subset that may be returned.
    """
    if not len(order):
        raise ValueError("order contains no features")
    costs: dict[Subset, float] = {}

    def get_cost(columns: Iterable[int]) -> float:
        subset = tuple(sorted(map(int, columns)))
        if subset not in costs:
            costs[subset] = evaluate_subset(subset)
        return costs[subset]

    max_feature_count = max_feature_count or len(order)
    step = min(step, max_feature_count)
    SEARCHES[search](
        [list(order[start : start + step]) for start in range(0, len(order), step)], get_cost
    )
    get_cost(order)
    eligible_costs = {
        subset: cost for subset, cost in costs.items() if len(subset) <= max_feature_count
    }
    min_cost = min(eligible_costs.values())
    acceptable_subsets = (
        subset for subset in eligible_costs if costs[subset] <= min_cost + tolerance * abs(min_cost)
    )
    return min(acceptable_subsets, key=lambda subset: (len(subset), costs[subset]))
