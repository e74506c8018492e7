import numpy as np
import pytest
from scipy import stats
from score_tables import create_closed_set_table, create_table

from persid.metrics.intervals import compute_p_value, compute_t_quantile
from persid.metrics.repeat_metrics import RepeatMetrics
from persid.metrics.significance import RunEstimates, apply_holm_correction, run_paired_test
from persid.metrics.summary import summarise
from persid.metrics.table import ScoreTable

PEOPLE = [f"p{index:02}" for index in range(20)]


def create_table_from_outcomes(is_correct, repeat=0):
    """Create a table from the mask `is_correct`, of shape (people, samples per person)."""
    labels = np.arange(len(is_correct)).repeat(is_correct.shape[1])
    values = np.eye(len(is_correct))[(labels + ~is_correct.ravel()) % len(is_correct)]
    return create_table(
        [PEOPLE[index] for index in labels], PEOPLE[: len(is_correct)], values, repeat
    )


def compute_interval_width(table):
    low, high = summarise(table, metric_function=RepeatMetrics.compute_accuracy)["accuracy"]["ci95"]
    return high - low


@pytest.mark.parametrize("degrees_of_freedom", [1, 2.5, 30, 999])
def test_t_quantile_and_p_value_are_two_sided(degrees_of_freedom):
    assert compute_t_quantile(degrees_of_freedom) == pytest.approx(
        stats.t.ppf(0.975, degrees_of_freedom), rel=1e-3
    )
    assert compute_p_value(-2.2, degrees_of_freedom) == pytest.approx(
        2 * stats.t.sf(2.2, degrees_of_freedom), abs=1e-4
    )


def test_interval_has_nonzero_width_for_perfect_accuracy():
    assert (
        0.015 < compute_interval_width(create_table_from_outcomes(np.ones((20, 10), bool))) < 0.025
    )


def test_cllr_interval_is_wide_for_few_perfect_trials():
    metric = summarise(create_table("ab", "ab", [[99, -99], [-99, 99]]))["cllr"]
    assert metric["mean"] < 1e-9 < 0.5 < metric["ci95"][1]


def test_interval_widens_when_errors_cluster_by_person():
    is_correct = np.tile(np.arange(20) >= 4, (20, 1))
    assert compute_interval_width(
        create_table_from_outcomes(is_correct.T)
    ) > 3 * compute_interval_width(create_table_from_outcomes(is_correct))


def test_interval_reflects_variance_between_repeats():
    def create_repeats(*error_counts):
        rows = [np.tile(np.arange(20) >= error_count, (20, 1)) for error_count in error_counts]
        return ScoreTable.concat(
            [
                create_table_from_outcomes(is_correct, repeat)
                for repeat, is_correct in enumerate(rows)
            ]
        )

    assert compute_interval_width(create_repeats(4, 4, 4)) == pytest.approx(
        compute_interval_width(create_repeats(4))
    )
    assert compute_interval_width(create_repeats(1, 4, 7)) > 3 * compute_interval_width(
        create_repeats(4)
    )


def test_interval_covers_population_value_for_heterogeneous_people():
    def sample_trials(generator, person_count, samples_per_person=8):
        labels = np.arange(person_count).repeat(samples_per_person)
        score_gaps = generator.normal(3, 1, person_count)[labels, None]
        return labels, generator.normal(size=(len(labels), 20)) + score_gaps * (
            labels[:, None] % 20 == np.arange(20)
        )

    generator = np.random.default_rng(0)
    labels, values = sample_trials(generator, 40_000, 1)
    expected_values = {
        "accuracy": np.mean(values.argmax(1) == labels % 20),
        "eer": stats.norm.sf(3 / (1 + 2**0.5)),
    }
    coverage_counts = dict.fromkeys(expected_values, 0)
    for _ in range(200):
        labels, values = sample_trials(generator, 20)
        metrics = summarise(
            create_table([PEOPLE[index] for index in labels], PEOPLE, values),
            metric_function=RepeatMetrics.compute_primary_metrics,
        )
        for name, value in expected_values.items():
            coverage_counts[name] += metrics[name]["ci95"][0] <= value <= metrics[name]["ci95"][1]
    assert min(coverage_counts.values()) >= 184, coverage_counts


def test_paired_test_matches_t_test_of_person_differences():
    generator = np.random.default_rng(1)
    first_outcomes, second_outcomes = (
        generator.random((20, 10)) < 0.8,
        generator.random((20, 10)) < 0.72,
    )
    difference = run_paired_test(
        "accuracy",
        RunEstimates.from_table(create_table_from_outcomes(first_outcomes)),
        RunEstimates.from_table(create_table_from_outcomes(second_outcomes)),
    )
    assert difference.value == pytest.approx(first_outcomes.mean() - second_outcomes.mean())
    expected = stats.ttest_rel(first_outcomes.mean(1), second_outcomes.mean(1)).statistic
    assert stats.t.isf(difference.p_value / 2, 19) == pytest.approx(abs(expected), rel=0.15)


def test_paired_test_is_bounded_by_sign_test():
    better_outcomes = np.ones((20, 50), bool)
    worse_outcomes = better_outcomes & (np.arange(20) >= 4)[:, None]
    difference = run_paired_test(
        "accuracy",
        RunEstimates.from_table(create_table_from_outcomes(better_outcomes)),
        RunEstimates.from_table(create_table_from_outcomes(worse_outcomes)),
    )
    assert difference == (pytest.approx(0.2), 0.125)


def test_paired_test_controls_type_one_error():
    runs = [RunEstimates.from_table(create_closed_set_table(seed=seed)) for seed in range(200)]
    for metric in ("accuracy", "eer"):
        differences = [
            run_paired_test(metric, first_run, second_run)
            for first_run, second_run in zip(runs[::2], runs[1::2], strict=True)
        ]
        assert sum(difference.p_value < 0.05 for difference in differences) <= 9


def test_paired_test_requires_identical_trials():
    run = RunEstimates.from_table(create_closed_set_table())
    assert (
        run_paired_test(
            "accuracy", run, RunEstimates.from_table(create_closed_set_table(samples_per_person=5))
        )
        is None
    )
    assert (
        run_paired_test(
            "eer", run, RunEstimates.from_table(create_closed_set_table(score_gap=9, repeats=2))
        ).p_value
        < 0.001
    )


def test_holm_correction_matches_worked_example():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_interval_ignores_samples_repeated_across_folds():
    single_fold = create_table_from_outcomes(np.ones((20, 10), bool))
    assert compute_interval_width(ScoreTable.concat([single_fold] * 3)) == pytest.approx(
        compute_interval_width(single_fold)
    )
