from dataclasses import replace

import numpy as np
import pytest

from persid.core.errors import PersidError
from persid.core.sample import Sample
from persid.metrics.trial_table import TrialTable


def create_table(people, repeat):
    samples = [
        Sample(f'={person},"{index}"\n', person, conditions={"room": f"+{index}a"})
        for person in people
        for index in range(3)
    ]
    pairs = np.column_stack(np.triu_indices(len(samples), 1))
    targets = pairs[:, 0] // 3 == pairs[:, 1] // 3
    scores = np.random.default_rng(repeat).normal(2.0 * targets)
    scores[3] = np.nan
    return TrialTable.from_scores(samples, pairs, targets, scores, repeat)


def test_trial_table_round_trips_through_csv(tmp_path):
    table = TrialTable.concat([create_table("abc", 0), create_table("cde", 1)])
    table.write(tmp_path)
    loaded_table = TrialTable.read(tmp_path)
    assert (loaded_table.fingerprint, loaded_table.summarize()) == (
        table.fingerprint,
        table.summarize(),
    )
    assert loaded_table.scores.tobytes() == table.scores.tobytes()
    assert loaded_table.conditions["room"].tolist() == table.conditions["room"].tolist()
    assert '"=' not in (tmp_path / "trial_scores.csv").read_text()


def test_concat_preserves_each_repeats_trials_and_metrics():
    tables = [create_table("cde", 0), create_table("abc", 1)]
    merged_table = TrialTable.concat(tables)
    expected_names = np.concatenate([table.names[table.pairs] for table in tables])
    assert (
        len(merged_table.names) == 15
        and (merged_table.names[merged_table.pairs] == expected_names).all()
    )
    assert merged_table.summarize()["eer"]["runs"] == [
        table.summarize()["eer"]["mean"] for table in tables
    ]


def test_fingerprint_depends_on_trials_but_not_scores_or_repeat_count():
    table = TrialTable.concat([create_table("abc", 0)])
    repeated_table = TrialTable.concat([create_table("abc", 0), create_table("abc", 1)])
    assert table.fingerprint == repeated_table.fingerprint
    assert table.fingerprint != replace(table, targets=~table.targets).fingerprint


def test_read_rejects_corrupt_file(tmp_path):
    create_table("ab", 0).write(tmp_path)
    (tmp_path / "trial_scores.csv").write_text("repeat,enrollment,test,target,score\n0,x,y,1")
    with pytest.raises(PersidError, match="corrupt"):
        TrialTable.read(tmp_path)
