"""Evaluation protocols, which split a corpus into folds of training and test samples."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

from persid.core.errors import PersidError
from persid.core.hashing import derive_seed
from persid.core.names import get_natural_sort_key
from persid.core.sample import Sample, list_people
from persid.data.chronological_splits import Splits, split_by_count, split_by_duration
from persid.data.corpus import BACKGROUND_LABEL
from persid.data.splits import (
    MAX_FOLD_COUNT,
    Selector,
    count_session_folds,
    group_by_person,
    list_sessions,
    remove_overlap,
    segment_single_recordings,
    select_holdout,
    select_session_fold,
    select_stratified_fold,
    split_samples,
)

_FoldSelector = Callable[..., Iterable[Sample]]
"""A `Selector` that also takes `fold_index` and `fold_count`."""

_MAX_CONFIGURED_FOLD_COUNT = 1000


@dataclass(frozen=True)
class Fold:
    """The samples of one fit and its evaluation.

    Attributes:
        name: Identifies the fold in logs and score tables, and seeds its fit.
        train: The training samples.
        validation: The validation samples, if the dataset or the protocol defines them.
        test: The test samples.
        notes: What the user should know about how the fold was made.
    """

    name: str
    train: Sequence[Sample]
    validation: Sequence[Sample] = ()
    test: Sequence[Sample] = ()
    notes: Sequence[str] = ()

    @property
    def evaluation_splits(self) -> dict[str, Sequence[Sample]]:
        """The "test" and "validation" samples, omitting a split that is empty."""
        splits = {"test": self.test, "validation": self.validation}
        return {name: samples for name, samples in splits.items() if samples}


class EvaluationProtocol(Protocol):
    """The interface of a `protocol=` choice."""

    @property
    def name(self) -> str:
        """The name of its file in `conf/protocol/`."""

    def create_folds(self, samples: Sequence[Sample], seed: int) -> list[Fold]:
        """Split `samples` reproducibly; raise `PersidError` if they do not suit the protocol."""


@dataclass(frozen=True)
class Holdout:
    """Tests on the dataset's split, or else on each person's last session or a `share`."""

    name: ClassVar[str] = "holdout"
    share: float = 0.2

    def __post_init__(self) -> None:
        validate_fraction("share", self.share)

    def create_folds(self, samples: Sequence[Sample], seed: int) -> list[Fold]:
        """Return one fold, from the splits of `samples` or from a seeded holdout."""
        train_samples = [sample for sample in samples if sample.split not in ("dev", "test")]
        dev_samples = [sample for sample in samples if sample.split == "dev"]
        test_samples = [sample for sample in samples if sample.split == "test"]
        if not dev_samples and not test_samples:
            selector = partial(
                select_holdout, seed=seed, fraction=self.share, cover_all_strata=False
            )
            fold_count = max(2, round(1 / self.share))
            fold = _create_fold(self.name, _prepare_samples(samples), selector, 0, fold_count, seed)
            return _require_test_samples([fold])
        if not train_samples:
            raise PersidError("the dataset has no train split; select a protocol such as kfold")
        _require_people(train_samples)
        splits = (
            (train_samples, dev_samples, test_samples)
            if test_samples
            else (train_samples, [], dev_samples)
        )
        return _require_test_samples([_create_disjoint_fold(self.name, splits)])


@dataclass(frozen=True)
class CrossSession:
    """Tests on each recording session in turn."""

    name: ClassVar[str] = "cross_session"
    max_folds: int = MAX_FOLD_COUNT

    def __post_init__(self) -> None:
        _validate_fold_count("max_folds", self.max_folds)

    def create_folds(self, samples: Sequence[Sample], seed: int) -> list[Fold]:
        """Return one fold for each test session of `samples`, up to `max_folds`."""
        return _create_session_folds(self.name, samples, self.max_folds, select_session_fold, seed)


@dataclass(frozen=True)
class OneSession:
    """Trains on each recording session in turn, and tests on the others."""

    name: ClassVar[str] = "one_session"
    max_folds: int = MAX_FOLD_COUNT

    def __post_init__(self) -> None:
        _validate_fold_count("max_folds", self.max_folds)

    def create_folds(self, samples: Sequence[Sample], seed: int) -> list[Fold]:
        """Return one fold for each training session of `samples`, up to `max_folds`."""
        return _create_session_folds(
            self.name, samples, self.max_folds, _select_other_sessions, seed
        )


@dataclass(frozen=True)
class KFold:
    """Stratified k-fold cross-validation, for data without recording sessions."""

    name: ClassVar[str] = "kfold"
    count: int = MAX_FOLD_COUNT

    def __post_init__(self) -> None:
        _validate_fold_count("count", self.count)

    def create_folds(self, samples: Sequence[Sample], seed: int) -> list[Fold]:
        """Return at most `count` stratified folds of `samples`."""
        selector = partial(select_stratified_fold, seed=seed)
        folds = _create_folds("fold", _prepare_samples(samples), selector, self.count, seed)
        return _require_test_samples(folds)


@dataclass(frozen=True)
class OpenSet:
    """Like `cross_session` or `kfold`, with every k-th person unknown in each of the k folds."""

    name: ClassVar[str] = "open_set"
    max_folds: int = MAX_FOLD_COUNT

    def __post_init__(self) -> None:
        _validate_fold_count("max_folds", self.max_folds)

    def create_folds(self, samples: Sequence[Sample], seed: int) -> list[Fold]:
        """Return folds of `samples` that each exclude different people from training."""
        samples = _prepare_samples(samples)
        people = list_people(samples)
        if len(people) < (2 if any(sample.background for sample in samples) else 3):
            raise PersidError(
                f"open_set requires three people, one unknown and two enrolled; got {len(people)}"
            )
        fold_count = count_session_folds(
            (sample for sample in samples if not sample.background), self.max_folds
        )
        if fold_count > 1:
            closed_folds = _create_folds("session", samples, select_session_fold, fold_count, seed)
        else:
            fold_count, selector = self.max_folds, partial(select_stratified_fold, seed=seed)
            closed_folds = _create_folds("fold", samples, selector, fold_count, seed)
        folds = []
        for index, fold in enumerate(closed_folds):
            # Without the limit, two folds of three people would leave one person in training.
            unknown_people = set(people[index::fold_count][: max(1, len(people) - 2)])
            train_samples = [sample for sample in fold.train if sample.person not in unknown_people]
            mated_samples = [sample for sample in fold.test if sample.person not in unknown_people]
            non_mated_samples = [sample for sample in samples if sample.person in unknown_people]
            folds.append(
                Fold(
                    fold.name,
                    train_samples,
                    test=mated_samples + remove_overlap(non_mated_samples, train_samples),
                )
            )
        return _require_test_samples(folds)


@dataclass(frozen=True)
class ByTime:
    """Tests on the last fraction of each person's audio, and validates on the fraction before it.

    If there is no audio, the fractions are of their photos. Each held-out part has at least
    `min_seconds` of speech, so that it is long enough to score.
    """

    name: ClassVar[str] = "by_time"
    validation: float = 0.025
    test: float = 0.025
    min_seconds: float = 1.0

    def __post_init__(self) -> None:
        validate_fraction("test", self.test)
        if self.validation != 0:
            validate_fraction("validation", self.validation)
            validate_fraction("validation + test", self.validation + self.test)

    def create_folds(self, samples: Sequence[Sample], seed: int) -> list[Fold]:
        """Return one fold that splits each person's `samples` chronologically."""
        _require_people(samples)
        has_audio = any(sample.voice for sample in samples)
        impostors = _select_test_impostors(samples, 0, MAX_FOLD_COUNT, seed)
        only_impostor = _find_only_impostor(samples)
        splits: Splits = ([], [], [])
        for person, group in group_by_person(samples).items():
            if group[0].background and person != only_impostor:
                person_splits: Splits = ([], [], group) if person in impostors else (group, [], [])
            elif has_audio:
                person_splits = split_by_duration(
                    group, self.validation, self.test, self.min_seconds
                )
            else:
                person_splits = split_by_count(group, self.validation, self.test)
            for split, person_split in zip(splits, person_splits, strict=True):
                split.extend(person_split)
        return _require_test_samples([_create_disjoint_fold(self.name, splits)])


@dataclass(frozen=True)
class All:
    """Trains on every sample and tests nothing, for a model to deploy."""

    name: ClassVar[str] = "all"

    def create_folds(self, samples: Sequence[Sample], seed: int) -> list[Fold]:
        """Return one fold that trains on all of `samples`, and has no test set."""
        return [Fold(self.name, _prepare_samples(samples))]


def validate_negatives(samples: Sequence[Sample]) -> None:
    """Raise `PersidError` if a discriminative model has no second person in `samples`."""
    people = list_people(samples)
    if len(people) == 1 and not any(sample.background for sample in samples):
        raise PersidError(
            f"{people[0]} is the only person, but this model requires negative examples; add "
            f"another person, put other people under {BACKGROUND_LABEL}/, or use model=pretrained"
        )


def validate_fraction(name: str, value: float) -> None:
    """Raise `PersidError` unless the protocol setting `name` is strictly between 0 and 1."""
    if not isinstance(value, int | float) or not 0 < value < 1:
        raise PersidError(f"{name} must be in the range (0, 1), got {value}")


def _validate_fold_count(name: str, value: int) -> None:
    if not isinstance(value, int) or not 2 <= value <= _MAX_CONFIGURED_FOLD_COUNT:
        raise PersidError(
            f"{name} must be an integer from 2 to {_MAX_CONFIGURED_FOLD_COUNT}, got {value}"
        )


def _select_other_sessions(
    person_samples: list[Sample], fold_index: int, fold_count: int
) -> set[Sample]:
    # For a person with fewer sessions than folds, the training session wraps around.
    session_index = fold_index % len(list_sessions(person_samples))
    return set(person_samples) - set(select_session_fold(person_samples, session_index, fold_count))


def _create_session_folds(
    protocol_name: str,
    samples: Sequence[Sample],
    max_count: int,
    selector: _FoldSelector,
    seed: int,
) -> list[Fold]:
    samples = _prepare_samples(samples)
    fold_count = count_session_folds(
        (sample for sample in samples if not sample.background), max_count
    )
    if fold_count < 2:
        raise PersidError(
            f"{protocol_name} requires a person with at least two recording sessions; use "
            "protocol=kfold, or put each session in a subdirectory of its person"
        )
    return _require_test_samples(_create_folds("session", samples, selector, fold_count, seed))


def _create_folds(
    prefix: str, samples: Sequence[Sample], selector: _FoldSelector, fold_count: int, seed: int
) -> list[Fold]:
    folds = []
    for index in range(fold_count):
        fold_selector = partial(selector, fold_index=index, fold_count=fold_count)
        name = f"{prefix}-{index + 1}"
        folds.append(_create_fold(name, samples, fold_selector, index, fold_count, seed))
    return folds


def _create_fold(
    name: str, samples: Sequence[Sample], selector: Selector, index: int, fold_count: int, seed: int
) -> Fold:
    impostors = _select_test_impostors(samples, index, fold_count, seed)
    only_impostor = _find_only_impostor(samples)

    def select_test_samples(group: list[Sample]) -> Iterable[Sample]:
        is_training_only = group[0].background and group[0].person != only_impostor
        return () if is_training_only else selector(group)

    candidates = [sample for sample in samples if sample.person not in impostors]
    train_samples, test_samples = split_samples(candidates, select_test_samples)
    impostor_samples = [sample for sample in samples if sample.person in impostors]
    return Fold(
        name, train_samples, test=test_samples + remove_overlap(impostor_samples, train_samples)
    )


def _create_disjoint_fold(name: str, splits: Splits) -> Fold:
    train_samples, validation_samples, test_samples = splits
    test_samples = remove_overlap(test_samples, train_samples + validation_samples)
    return Fold(
        name, train_samples, remove_overlap(validation_samples, train_samples), test_samples
    )


def _list_impostors(samples: Sequence[Sample]) -> list[str]:
    """Return the background people of `samples` if only they provide non-target trials."""
    names = {sample.person for sample in samples if sample.background and sample.person is not None}
    return sorted(names, key=get_natural_sort_key) if len(list_people(samples)) == 1 else []


def _select_test_impostors(
    samples: Sequence[Sample], fold_index: int, fold_count: int, seed: int
) -> set[str]:
    """Return the background people that fold `fold_index` tests and does not train on."""
    impostors = _list_impostors(samples)
    random.Random(derive_seed(seed, "impostors")).shuffle(impostors)
    return set(impostors[fold_index::fold_count]) if len(impostors) > 1 else set()


def _find_only_impostor(samples: Sequence[Sample]) -> str | None:
    """Return the impostor of `samples` if there is only one, who is split like the target."""
    impostors = _list_impostors(samples)
    return impostors[0] if len(impostors) == 1 else None


def _prepare_samples(samples: Sequence[Sample]) -> list[Sample]:
    _require_people(samples)
    return segment_single_recordings(samples)


def _require_people(samples: Sequence[Sample]) -> None:
    if not list_people(samples):
        raise PersidError("no person to enroll: the training data has only background people")


def _require_test_samples(folds: list[Fold]) -> list[Fold]:
    """Return the `folds` that have test samples; raise `PersidError` if none tests a target."""
    if not any(list_people(fold.test) for fold in folds):
        raise PersidError(
            "no sample is left for testing, because each person keeps a face and a recording for "
            "training; add samples, or train without a test with protocol=all"
        )
    return [fold for fold in folds if fold.test]
