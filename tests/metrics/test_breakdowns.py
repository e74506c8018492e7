from itertools import combinations

import numpy as np
import pytest
from score_tables import create_fusion_table

from persid.core.sample import Sample
from persid.core.scores import Scores
from persid.metrics.breakdowns import MAX_GROUP_COUNT, compute_breakdowns, compute_trial_breakdowns
from persid.metrics.table import ScoreTable


def get_error_rates(breakdowns):
    return {
        group.value: (
            group.metrics["claim_miss_rate"]["mean"],
            group.metrics["claim_false_accept_rate"]["mean"],
        )
        for group in breakdowns
    }


def test_breakdowns_group_by_condition_and_duration():
    table = create_fusion_table()
    groups = {(group.by, group.value): group for group in compute_breakdowns(table)}
    durations = [value for name, value in groups if name == "trial length"]
    assert durations == ["0–15 s", "16–25 s", "26–35 s"]
    group = groups["@<b>line", "007"]
    rows = (table["condition:@<b>line"] == "007") & table["enrolled"]
    assert group.sample_count == 16
    assert group.metrics["accuracy"]["mean"] == pytest.approx(table.correct[rows].mean())
    expected_miss_rate = 1 - table["claim_accepted"][rows].mean()
    assert group.metrics["claim_miss_rate"]["mean"] == pytest.approx(expected_miss_rate)


def test_breakdowns_pool_rare_values():
    samples = [
        Sample(str(index), "ab"[index % 2], conditions={"note": str(index)}) for index in range(50)
    ]
    groups = compute_breakdowns(ScoreTable.from_scores(samples, Scores(("a", "b"), np.eye(50, 2))))
    assert len(groups) == MAX_GROUP_COUNT
    assert sum(group.sample_count for group in groups) == 50


def test_breakdowns_of_raw_scores_share_eer_threshold():
    # Each subgroup alone is separable, but no common threshold separates both.
    samples = [
        Sample(f"{person}/{site}", person, conditions={"site": site})
        for site in ("high", "low")
        for person in "ab"
    ]
    values = np.array([[4.0, 3], [3, 4], [2, 1], [1, 2]])
    groups = compute_breakdowns(ScoreTable.from_scores(samples, Scores(("a", "b"), values)))
    assert get_error_rates(groups) == {"high": (0, 1), "low": (1, 0)}
    assert [group.metrics["eer"]["mean"] for group in groups] == [0, 0]


def test_trial_breakdowns_count_only_trials_within_subgroup():
    people, sites = np.arange(8) // 2, np.repeat(["high", "low"], 4)
    pairs = np.array(list(combinations(range(8), 2)))
    targets = people[pairs[:, 0]] == people[pairs[:, 1]]
    is_high = (sites[pairs] == "high").all(axis=1)
    scores = 2.0 * targets + 3 * is_high
    groups = compute_trial_breakdowns(scores, targets, pairs, {"site": sites})
    assert get_error_rates(groups) == {"high": (0, 1), "low": (0, 0)}
    assert [group.sample_count for group in groups] == [4, 4]
