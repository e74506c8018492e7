import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from persid.core.scores import Scores, SegmentPredictions
from persid.experiment.fold_results import FitLog, FoldResult, summarize_records


def test_fold_result_round_trips_exactly(tmp_path):
    @given(arrays(np.float64, (3, 2)), st.tuples(st.text(), st.text()))
    def check_round_trip(values, people):
        windows = SegmentPredictions(np.arange(3), values[:, 0], np.ones(3, np.int32))
        member = Scores(people, values[::-1])
        scores = Scores(people, values, values, None, {"a/b": member}, {"window": windows})
        splits = {"test": scores, "validation": values[:, 1]}
        FoldResult(splits, FitLog(records={"count": 1})).write(tmp_path / "fold")
        fold_result = FoldResult.read(tmp_path / "fold")
        actual = fold_result.scores["test"]
        assert (actual.people, actual.verification_thresholds) == (people, None)
        assert fold_result.log.records == {"count": 1}
        assert fold_result.scores["validation"].tobytes() == values[:, 1].tobytes()
        assert actual.values.tobytes() == values.tobytes()
        assert actual.identification_thresholds.tobytes() == values.tobytes()
        assert actual.members["a/b"].values.tobytes() == member.values.tobytes()
        start_seconds = actual.segment_predictions["window"].start_seconds
        assert start_seconds.tobytes() == windows.start_seconds.tobytes()

    check_round_trip()


def test_summarize_records_averages_folds_and_qualifies_only_ambiguous_names():
    def create_records(feature_count):
        return {
            "repeat0/1/voice/features_kept": feature_count,
            "repeat0/1/voice/calibration/features_kept": 99,
            "repeat0/1/voice/epochs": 3,
            "repeat0/1/expected_named_rate": 0.5,
            "repeat0/1/face/epochs": 4,
            "repeat0/1/face/chosen": {"C": 1},
            "repeat0/1/face/converged": True,
        }

    metrics = summarize_records([[*map(create_records, folds)] for folds in ((10, 20), (16, 18))])
    assert set(metrics) == {"features_kept", "voice_epochs", "face_epochs"}
    metric = metrics["features_kept"]
    assert (metric["runs"], metric["mean"], metric["best"]) == ([15, 17], 16, 15)
    assert metric["ci95"] == pytest.approx([16 - 12.706, 16 + 12.706], abs=0.01)
