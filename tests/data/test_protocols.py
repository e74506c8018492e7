import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hydra.utils import instantiate
from hypothesis import given, reject
from hypothesis import strategies as st
from omegaconf import OmegaConf

from persid.core.errors import PersidError
from persid.core.sample import AudioSource, ImageSource, Modality, Sample, list_people
from persid.data.protocols import (
    All,
    ByTime,
    CrossSession,
    Holdout,
    KFold,
    OneSession,
    OpenSet,
    validate_negatives,
)
from persid.data.splits import create_validation_folds, create_validation_split

PROTOCOLS = [Holdout(), CrossSession(), KFold(), ByTime(), OneSession(), OpenSet(), All()]


def create_sample(person, sample_number, session=None, face=True, seconds=3.0, **fields):
    name = f"{person}/{session}/{sample_number}"
    voice = AudioSource(name, seconds) if seconds else None
    return Sample(name, person, ImageSource(name) if face else None, voice, session, **fields)


def create_grid(people="abc", sessions=(None,), sample_count=2, **fields):
    return [
        create_sample(person, sample_number, session, **fields)
        for person in people
        for session in sessions
        for sample_number in range(sample_count)
    ]


def get_sessions(samples, person="a"):
    return {sample.session for sample in samples if sample.person == person}


def sum_durations(samples):
    return sum(sample.voice.duration for sample in samples if sample.voice)


def assert_disjoint(first_samples, second_samples):
    assert not {sample.face.digest for sample in first_samples if sample.face} & {
        sample.face.digest for sample in second_samples if sample.face
    }
    for first_voice in (sample.voice for sample in first_samples if sample.voice):
        for second_voice in (
            sample.voice
            for sample in second_samples
            if sample.voice and sample.voice.digest == first_voice.digest
        ):
            assert (
                first_voice.start + first_voice.duration <= second_voice.start + 1e-9
                or second_voice.start + second_voice.duration <= first_voice.start + 1e-9
            )


def assert_modalities_retained(samples, train, excluded_people=()):
    for modality in Modality:
        people = {
            sample.person
            for sample in samples
            if sample.has_modality(modality) and not sample.background
        }
        assert people - set(excluded_people) <= {
            sample.person for sample in train if sample.has_modality(modality)
        }


@st.composite
def generate_corpus(draw):
    sources = st.sampled_from([(True, 0), (True, 3.0), (False, 1.0), (False, 5.0), (True, 47.3)])
    rows = st.lists(
        st.tuples(st.sampled_from([None, "1", "2", "10"]), sources), min_size=1, max_size=7
    )
    people = ["a", "b", "c", "x", "y"][draw(st.integers(0, 2)) : draw(st.integers(3, 5))]
    return [
        create_sample(person, sample_number, session, *source, background=person > "c")
        for person in people
        for sample_number, (session, source) in enumerate(draw(rows))
    ]


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)
@given(samples=generate_corpus(), seed=st.integers(0, 9))
def test_folds_have_no_overlap_and_lose_no_samples(protocol, samples, seed):
    try:
        folds = protocol.create_folds(samples, seed)
    except PersidError:
        reject()  # Hypothesis fails the test if the protocol refuses every corpus.
    for fold, repeated_fold in zip(folds, protocol.create_folds(samples, seed), strict=True):
        assert [sample.name for sample in fold.test] == [
            sample.name for sample in repeated_fold.test
        ]
        assert_disjoint(fold.train, [*fold.validation, *fold.test])
        assert_disjoint(fold.validation, fold.test)
        unknown_people = set(list_people(samples)) - set(list_people(fold.train))
        assert not unknown_people or protocol.name == "open_set"
        assert_modalities_retained(samples, fold.train, excluded_people=unknown_people)
        assert len({sample.person for sample in fold.train}) >= min(
            2, len({sample.person for sample in samples})
        )
        all_samples = [*fold.train, *fold.validation, *fold.test]
        assert sum_durations(all_samples) == pytest.approx(sum_durations(samples))
        assert sum(bool(sample.face) for sample in all_samples) == sum(
            bool(sample.face) for sample in samples
        )
        assert len({sample.name for sample in all_samples}) == len(all_samples)


@given(samples=generate_corpus(), seed=st.integers(0, 9))
def test_validation_splits_have_no_overlap_and_lose_no_samples(samples, seed):
    for train_samples, held_out_samples in [
        create_validation_split(samples, seed),
        *create_validation_folds(samples, seed),
    ]:
        assert_disjoint(train_samples, held_out_samples)
        assert_modalities_retained(samples, train_samples)
        assert sum_durations(train_samples + held_out_samples) == pytest.approx(
            sum_durations(samples)
        )


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)
def test_protocol_config_matches_class_defaults(protocol):
    path = Path(__file__).parents[2] / "conf" / "protocol" / f"{protocol.name}.yaml"
    assert instantiate(OmegaConf.load(path)) == protocol


def test_validate_negatives_rejects_single_person():
    (fold,) = All().create_folds(create_grid("a", "12"), 0)
    with pytest.raises(PersidError, match="requires negative examples"):
        validate_negatives(fold.train)


def test_holdout_uses_dataset_split():
    train_samples, dev_samples, test_samples = (
        create_grid(sessions=[name], split=name) for name in ("train", "dev", "test")
    )
    [fold] = Holdout().create_folds(train_samples + dev_samples + test_samples, 0)
    assert (fold.train, fold.validation, fold.test) == (train_samples, dev_samples, test_samples)
    [fold] = Holdout().create_folds(train_samples + dev_samples, 0)
    assert (fold.train, fold.validation, fold.test) == (train_samples, [], dev_samples)


def test_holdout_removes_duplicate_from_test_set():
    train_samples, test_samples = (
        create_grid(split="train"),
        create_grid(sessions="2", split="test"),
    )
    [fold] = Holdout().create_folds(
        [*train_samples, *test_samples, replace(train_samples[0], split="test")], 0
    )
    assert fold.test == test_samples


@pytest.mark.parametrize("sample_count", [2, 5, 6, 15])
def test_holdout_tests_last_session_or_fifth_of_samples(sample_count):
    samples = create_grid("a", ["9", "10"]) + create_grid("b", sample_count=sample_count)
    [fold] = Holdout().create_folds(samples, 0)
    assert get_sessions(fold.test) == {"10"}
    assert sum(sample.person == "b" for sample in fold.test) == math.ceil(sample_count / 5)
    assert len({tuple(Holdout().create_folds(samples, seed)[0].test) for seed in range(8)}) > 1


def test_cross_session_assigns_sessions_to_folds_by_rank():
    samples = (
        create_grid("a", [str(session_number) for session_number in range(1, 13)])
        + create_grid("b", ["x", "y"])
        + create_grid("c", ["z"])
    )
    folds = CrossSession().create_folds(samples, 0)
    assert [get_sessions(fold.test) for fold in folds[:2]] == [{"1", "6", "11"}, {"2", "7", "12"}]
    assert [get_sessions(fold.test, "b") for fold in folds] == [{"x"}, {"y"}, set(), set(), set()]
    assert not any(get_sessions(fold.test, "c") for fold in folds)
    with pytest.raises(PersidError, match="kfold"):
        CrossSession().create_folds(create_grid(), 0)


def test_one_session_trains_on_each_session_in_turn():
    folds = OneSession().create_folds(create_grid("a", "123") + create_grid("b", "xy"), 0)
    assert [get_sessions(fold.train) for fold in folds] == [{"1"}, {"2"}, {"3"}]
    assert [get_sessions(fold.train, "b") for fold in folds] == [{"x"}, {"y"}, {"x"}]


def test_kfold_tests_each_sample_once_with_stratification():
    samples = create_grid(sample_count=10)
    folds = KFold().create_folds(samples, 0)
    assert Counter(sample for fold in folds for sample in fold.test) == Counter(samples)
    assert all(
        Counter(sample.person for sample in fold.test) == Counter("aabbcc") for fold in folds
    )


@pytest.mark.parametrize(("sessions", "fold_count"), [("123", 3), ([None], 5)])
def test_open_set_excludes_every_kth_person_from_training(sessions, fold_count):
    samples = create_grid("abcdefg", sessions, 5)
    folds = OpenSet().create_folds(samples, 0)
    assert len(folds) == fold_count
    for index, fold in enumerate(folds):
        unknown_people = set("abcdefg"[index::fold_count])
        assert set(list_people(fold.train)) == set("abcdefg") - unknown_people
        assert {sample for sample in samples if sample.person in unknown_people} < set(fold.test)


def test_by_time_tests_last_photos_without_audio():
    samples = [
        *create_grid("a", "12", seconds=0),
        *create_grid("b", sample_count=2, seconds=0),
        create_sample("c", 0, seconds=0),
    ]
    [fold] = ByTime().create_folds(samples, 0)
    assert [sample.name for sample in fold.test] == ["a/2/1", "b/None/1"]
    assert [sample.name for sample in fold.validation] == ["a/2/0"]


@pytest.mark.parametrize("protocol", [ByTime(), KFold()], ids=lambda protocol: protocol.name)
def test_silent_segments_are_never_held_out(protocol):
    speech = (1.0, 9.0), (14.0, 16.0)
    recordings = [Sample(name, name, voice=AudioSource(name, 20.0, speech=speech)) for name in "ab"]
    held_out_samples = [
        sample
        for fold in protocol.create_folds(recordings, 0)
        for sample in (*fold.validation, *fold.test)
    ]
    assert held_out_samples and not any(sample.voice.empty for sample in held_out_samples)


def test_by_time_splits_total_duration_and_cuts_recordings():
    samples = [
        create_sample(person, file_number, face=False, seconds=seconds)
        for person in "ab"
        for file_number, seconds in ((10, 3), (9, 197))
    ]
    [fold] = ByTime().create_folds(samples, 0)
    assert [sum_durations(split) for split in (fold.train, fold.validation, fold.test)] == [
        380,
        10,
        10,
    ]
    assert [sample.name for sample in fold.test[:2]] == ["a/None/9@195.00-197.00", "a/None/10"]
    assert not ByTime(validation=0).create_folds(samples, 0)[0].validation


@pytest.mark.parametrize("sessions", [[None], ["may", "june"]])
def test_holdout_keeps_both_modalities_with_single_recording(sessions):
    people = [f"person-{person_number}" for person_number in range(12)]
    recordings = [create_sample(person, "memo", face=False, seconds=90) for person in people]
    [fold] = Holdout().create_folds(create_grid(people, sessions, 3, seconds=0) + recordings, 0)
    train_samples, held_out_samples = create_validation_split(fold.train, 0)
    for split in (train_samples, held_out_samples, fold.test):
        assert_modalities_retained(fold.train, split)
    assert {sample.voice.duration for sample in fold.train if sample.voice} == {10}


def test_background_people_are_tested_only_with_single_target():
    background = create_grid("uvwxyz", "12", background=True)
    for fold in CrossSession().create_folds(create_grid("ab", "12") + background, 0):
        assert set(background) < set(fold.train)
    folds = CrossSession().create_folds(create_grid("a", "12") + background, 0)
    assert Counter(
        sample for fold in folds for sample in fold.test if sample.background
    ) == Counter(background)
    for fold in folds:
        assert {sample.person for sample in fold.train} & {
            sample.person for sample in fold.test
        } == {"a"}


def test_holdout_suggests_protocol_all_for_one_sample_per_person():
    with pytest.raises(PersidError, match="protocol=all"):
        Holdout().create_folds(create_grid(sample_count=1), 0)
    assert create_validation_split(create_grid(sample_count=1), 0)[1] == []


@pytest.mark.parametrize(
    ("protocol", "arguments"),
    [(Holdout, [1.0]), (KFold, [1]), (CrossSession, [0]), (OpenSet, ["x"]), (ByTime, [0.6, 0.6])],
)
def test_protocol_rejects_out_of_range_setting(protocol, arguments):
    with pytest.raises(PersidError, match=r"(share|count|max_folds|test) must be"):
        protocol(*arguments)
