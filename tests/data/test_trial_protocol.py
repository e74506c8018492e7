import itertools
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hydra.utils import instantiate
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.core.sample import AudioSource, ImageSource, Sample
from persid.data.trial_protocol import Trials, sample_trial_pairs
from persid.detection.detectors import DEFAULT_DETECTORS


def create_samples(people, sample_count=3, **fields):
    return [
        Sample(f"{person}/{index}", person, ImageSource(f"{person}/{index}"), **fields)
        for person in people
        for index in range(sample_count)
    ]


@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=14), st.integers(2, 100))
def test_sample_trial_pairs_returns_distinct_pairs_and_prefers_targets(labels, max_count):
    all_pairs = list(itertools.combinations(range(len(labels)), 2))
    pairs = [tuple(pair) for pair in sample_trial_pairs(labels, max_count, 0).tolist()]
    assert pairs == sorted(set(pairs) & set(all_pairs))
    assert len(pairs) == min(max_count, len(all_pairs))
    sampled_count, total_count = (
        sum(labels[first_index] == labels[second_index] for first_index, second_index in group)
        for group in (pairs, all_pairs)
    )
    assert sampled_count >= min(total_count, max_count // 2)


def test_sample_trial_pairs_handles_more_pairs_than_fit_in_memory():
    labels = np.arange(200_000) // 100
    pairs = sample_trial_pairs(labels, 1000, 0)
    assert np.equal(*labels[pairs].T).sum() == 500 and len(np.unique(labels[pairs])) > 900


@given(st.integers(4, 26), st.integers(0, 99))
def test_trials_fold_partitions_people(person_count, seed):
    samples = create_samples("abcdefghijklmnopqrstuvwxyz"[:person_count])
    background = create_samples(["background"], background=True)
    [fold] = Trials().create_folds(samples + background, seed)
    splits = (fold.train, fold.validation, fold.test)
    people = [{sample.person for sample in split} for split in splits]
    assert sum(map(len, people)) == person_count + 1 and set(background) < set(fold.train)
    assert sum(map(len, splits)) == len(samples + background)
    assert len(people[2]) == max(2, round(person_count / 4))
    assert bool(people[1]) == (person_count >= 6)


def test_trials_pair_only_samples_that_share_a_modality():
    recordings = [Sample(f"{person}.wav", person, voice=AudioSource(person, 1)) for person in "ab"]
    pairs, targets = Trials().create_trials(create_samples("ab", 2) + recordings, 0)
    assert (len(pairs), targets.sum()) == (6 + 1, 2)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"a\nzed\n", "no usable sample of 'zed'"),
        (b"a\n", "at least two test people"),
        (b"a\nb\nc\n", "none is left to train on"),
        (b"\n", "lists no person"),
        ("a\nb\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_test_people_file_raises_descriptive_error(tmp_path, content, expected):
    (path := tmp_path / "people.txt").write_bytes(content)
    with pytest.raises(PersidError, match=expected):
        protocol = Trials(test_people=path).load_files(Cache(), DEFAULT_DETECTORS)
        protocol.create_folds(create_samples("abc"), 0)


def test_trials_config_matches_class_defaults():
    assert (
        instantiate(OmegaConf.load(Path(__file__).parents[2] / "conf/protocol/trials.yaml"))
        == Trials()
    )


def test_people_of_kaldi_list_outside_root_are_excluded_from_training(tmp_path):
    paths = {name: tmp_path / "audio" / name[0] / f"{name}.wav" for name in ("a1", "a2", "b1")}
    for seed, path in enumerate(paths.values()):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.random.default_rng(seed).normal(0, 0.1, 8000), 16000)
    (root := tmp_path / "data").mkdir()
    (root / "wav.scp").write_text("".join(f"{name} {path}\n" for name, path in paths.items()))
    (root / "trials").write_text("a1 a2 target\na1 b1 nontarget\n")
    samples = [*create_samples("acd"), *create_samples(["_background/b"], background=True)]
    protocol = Trials(trials=root / "trials").load_files(Cache(), DEFAULT_DETECTORS)
    [fold] = protocol.create_folds(samples, 0)
    assert {sample.person for sample in (*fold.train, *fold.validation)} == {"c", "d"}
