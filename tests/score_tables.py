"""Synthetic score tables and runs for the tests of metrics and reports."""

import json

import numpy as np

from persid.core.names import get_natural_sort_key
from persid.core.sample import AudioSource, Sample
from persid.core.scores import Scores, SegmentPredictions
from persid.metrics.export import write_results
from persid.metrics.table import ScoreTable

EDGE_CASE_NAMES = [
    "007",
    "NA",
    "=1+1",
    "'=1+1",
    "<script>alert(1)</script>",
    "a_b%c",
    'x,"y"\nz',
    "Žofie",
]


def create_table(labels, people, values, repeat=0, fold="a", threshold=None, **score_fields):
    values = np.array(values, dtype=float)
    thresholds = None if threshold is None else np.full(values.shape, float(threshold))
    samples = [Sample(f"{fold}{index}", label) for index, label in enumerate(labels)]
    scores = Scores(tuple(people), values, thresholds, thresholds, **score_fields)
    return ScoreTable.from_scores(samples, scores, repeat, fold)


def sample_scores(samples, people, generator, score_gap):
    is_target = np.array([[sample.person == person for person in people] for sample in samples])
    return generator.normal(-score_gap / 2, 1.5, is_target.shape) + score_gap * is_target


def create_closed_set_table(
    person_count=12, samples_per_person=6, score_gap=3.0, seed=0, repeats=1
):
    names = tuple(f"person-{index:04}" for index in range(person_count))
    samples = [
        Sample(f"{name}/{index}", name) for name in names for index in range(samples_per_person)
    ]
    generator = np.random.default_rng(seed)
    tables = []
    for repeat in range(repeats):
        scores = Scores(names, sample_scores(samples, names, generator, score_gap))
        tables.append(ScoreTable.from_scores(samples, scores, repeat))
    return ScoreTable.concat(tables)


def create_edge_case_samples():
    return [
        Sample(
            f"{name}/{index}",
            name,
            voice=AudioSource("", 10.0 * index + 1),
            conditions={"@<b>line": ["-<i>phone", "007"][index % 2]},
        )
        for name in EDGE_CASE_NAMES
        for index in range(4)
    ]


def create_fusion_table(samples=None):
    """Create two repeats of two open-set folds, with windows, ties and an unscored sample."""
    samples = samples or create_edge_case_samples()
    all_people = sorted({sample.person for sample in samples}, key=get_natural_sort_key)
    generator, tables = np.random.default_rng(0), []
    for repeat in range(2):
        for fold in range(2):
            people = tuple(name for index, name in enumerate(all_people) if index % 4 != fold)
            face, voice = (sample_scores(samples, people, generator, 2.5) for _ in range(2))
            values = (face + voice).round(1)
            values[-1] = np.nan
            rows = np.arange(len(samples) - 1).repeat(3)
            windows = SegmentPredictions(
                rows, generator.random(len(rows)), generator.normal(values[rows], 2).argmax(1)
            )
            members = {"face": Scores(people, face), "voice": Scores(people, voice)}
            thresholds = np.ones_like(values)
            scores = Scores(
                people, values, thresholds, thresholds - 1, members, {"window": windows}
            )
            tables.append(ScoreTable.from_scores(samples, scores, repeat, f"0{fold}"))
    return ScoreTable.concat(tables)


def save_run(
    directory, test_table, validation_table=None, overrides=(), data_description=None, **metadata
):
    write_results(directory, test_table, validation_table)
    metadata = {
        "status": "finished",
        "label": " ".join(overrides) or "a run",
        "overrides": list(overrides),
        "settings": {"seed": 0, "model": {"c": 1.0}, "folder": directory.name},
        "data": {"fingerprint": "same", "synthetic": True} | (data_description or {}),
    } | metadata
    (directory / "run.json").write_text(json.dumps(metadata))
    return directory
