import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from score_tables import create_closed_set_table, create_table

from persid.core.sample import AudioSource, ImageSource, Sample
from persid.core.scores import Scores, SegmentPredictions
from persid.metrics.summary import get_headline_metric, summarise
from persid.metrics.table import ScoreTable

NAN = np.nan


def compute_means(table):
    return {name: metric["mean"] for name, metric in summarise(table).items()}


def test_summary_has_mean_std_best_and_runs():
    metrics = summarise(create_closed_set_table(repeats=3))
    for name, select_best in (("accuracy", max), ("eer", min)):
        metric, runs = metrics[name], metrics[name]["runs"]
        assert len(runs) == 3
        assert min(runs) < max(runs)
        assert metric["mean"] == pytest.approx(np.mean(runs))
        assert metric["std"] == pytest.approx(np.std(runs, ddof=1))
        assert metric["best"] == select_best(runs)


def test_accuracy_pools_folds():
    folds = (
        create_table("aaa", "ab", [[1, 0]] * 3, fold="1"),
        create_table("b", "ab", [[1, 0]], fold="2"),
    )
    assert compute_means(ScoreTable.concat(folds))["accuracy"] == 0.75


def test_unscored_sample_is_incorrect_at_every_rank():
    means = compute_means(create_table("aab", "ab", [[1, 0], [NAN, NAN], [0, 1]]))
    assert means["accuracy"] == means["top5_accuracy"] == pytest.approx(2 / 3)
    assert means["unscored_rate"] == pytest.approx(1 / 3)


def test_tied_scores_give_chance_accuracy():
    means = compute_means(create_table("abcdef", "abcdef", np.zeros((6, 6))))
    assert [means[key] for key in ("accuracy", "top3_accuracy", "eer")] == [1 / 6, 0.5, 0.5]


def test_trials_exclude_people_outside_fold_gallery():
    folds = (
        create_table("a", "ab", [[50, -50]], fold="1"),
        create_table("c", "bc", [[-50, 50]], fold="2"),
    )
    assert compute_means(ScoreTable.concat(folds))["cllr"] == pytest.approx(0, abs=1e-12)


def test_unenrolled_training_person_counts_as_mated_error():
    samples = [Sample("1", "a"), Sample("2", "c")]
    scores = Scores(("a", "b"), np.array([[1, 0], [NAN, NAN]]))
    means = compute_means(ScoreTable.from_scores(samples, scores, training_people="abc"))
    assert means["accuracy"] == 0.5
    assert "stranger_accept_rate" not in means


def test_open_set_metrics_match_worked_example():
    # 1% of the non-mated scores exceed 98.5, and 5% exceed 94.5.
    non_mated_scores = [[score, -1] for score in range(100)]
    mated_scores = [[98.5, 0], [98, 0], [94.5, 0], [94, 0], [0, 200]]
    means = compute_means(
        create_table("x" * 100 + "a" * 5, "ab", non_mated_scores + mated_scores, threshold=98)
    )
    assert means["accuracy"] == 0.8
    assert means["dir_at_1pct"] == pytest.approx(0.2)
    assert means["dir_at_5pct"] == pytest.approx(0.6)
    assert means["stranger_accept_rate"] == 0.02
    assert means["known_named_rate"] == 0.4
    assert means["claim_miss_rate"] == 0.6
    assert means["claim_false_accept_rate"] == 3 / 205


def test_raw_scores_accept_every_non_mated_probe():
    means = compute_means(create_table("ax", "ab", [[1, 0], [-9, -8]]))
    assert means["stranger_accept_rate"] == 1
    assert "claim_miss_rate" not in means


def test_single_person_gallery_has_eer_and_no_accuracy():
    samples = [Sample(str(index), "target") for index in range(4)]
    samples += [Sample(str(index), f"other-{index}", background=True) for index in range(4, 8)]
    values = np.array([[3.0], [2], [1], [-2], [-1], [-3], [-4], [-5]])
    metrics = summarise(ScoreTable.from_scores(samples, Scores(("target",), values)))
    assert get_headline_metric(metrics) == "eer"
    assert metrics["eer"]["mean"] == 0.25
    assert not [name for name in metrics if "accuracy" in name]


def test_member_accuracy_covers_only_its_modalities():
    face, voice = ImageSource(""), AudioSource("", 1)
    samples = [Sample("1", "a", face), Sample("2", "a", face), Sample("3", "b", voice=voice)]
    face_scores = Scores(("a", "b"), np.array([[1, 0], [NAN, NAN], [NAN, NAN]]))
    voice_scores = Scores(("a", "b"), np.array([[NAN, NAN], [NAN, NAN], [0, 1]]))
    fused_scores = Scores(("a", "b"), np.fmax(face_scores.values, voice_scores.values))
    means = compute_means(
        ScoreTable.from_scores(
            samples, replace(fused_scores, members={"face": face_scores, "voice": voice_scores})
        )
    )
    assert (means["face_accuracy"], means["voice_accuracy"]) == (0.5, 1)


def test_window_accuracy_counts_unscored_sample_as_one_error():
    segment_predictions = {
        "window": SegmentPredictions(np.array([0, 0, 0, 1]), np.zeros(4), np.array([0, 0, 1, 1]))
    }
    table = create_table(
        "abb", "ab", [[1, 0], [0, 1], [NAN, NAN]], segment_predictions=segment_predictions
    )
    assert compute_means(table)["window_accuracy"] == 3 / 5


score_strategy = st.sampled_from([NAN, -1e6, -1.0, 0.0, 2.0, 1e6])
row_list_strategy = st.lists(
    st.tuples(st.sampled_from("abx"), score_strategy, score_strategy), min_size=1, max_size=6
)


@given(
    st.lists(row_list_strategy, min_size=1, max_size=3),
    st.sampled_from([None, 0]),
    st.integers(1, 2),
)
@pytest.mark.filterwarnings("error")
def test_metrics_are_finite_and_inside_intervals(repeats, threshold, person_count):
    tables = [
        create_table(
            [row[0] for row in rows],
            "ab"[:person_count],
            [row[1 : 1 + person_count] for row in rows],
            repeat,
            "f",
            threshold,
        )
        for repeat, rows in enumerate(repeats)
    ]
    metrics = summarise(ScoreTable.concat(tables))
    json.dumps(metrics, allow_nan=False)
    for name, metric in metrics.items():
        low, high = metric["ci95"]
        assert 0 <= low <= metric["mean"] <= high
        assert type(low) is type(high) is float
        assert name == "cllr" or high <= 1
