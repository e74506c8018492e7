"""`protocol=trials`: train on some people, and score pairs of samples of other people."""

import os
import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.core.hashing import compute_fingerprint, derive_seed
from persid.core.names import format_name_list, normalize_name
from persid.core.sample import Modality, Sample, list_people
from persid.core.validation import validate_minimum
from persid.data.corpus import BACKGROUND_LABEL
from persid.data.protocols import Fold, validate_fraction
from persid.data.trial_lists import read_trial_list, resolve_trial_samples
from persid.detection.detectors import Detectors
from persid.detection.preprocessing import preprocess_samples

_MIN_GROUP_SIZE = 2  # A split with fewer people has no non-target trials.


class TrialPairs(NamedTuple):
    """Trials as (count, 2) indices into a split's samples, and whether each is a target trial."""

    pairs: NDArray[np.int64]
    targets: NDArray[np.bool_]


@dataclass(frozen=True)
class TrialFold(Fold):
    """A fold whose splits have disjoint people, with the trials of each evaluation split."""

    trials: Mapping[str, TrialPairs] = field(default_factory=dict)


@dataclass(frozen=True)
class Trials:
    """Verification of people on whom the model is not trained.

    `conf/protocol/trials.yaml` explains each setting. The test people come from the trial list
    `trials`, or else from `test_people`, or else they are a seeded `test_fraction` of the dataset.
    """

    name: ClassVar[str] = "trials"

    trials: Path | None = None
    root: Path | None = None
    test_people: Path | None = None
    test_fraction: float = 0.25
    validation_fraction: float = 0.1
    max_trials: int = 1_000_000
    backend: Literal["cosine", "wccn", "plda"] = "cosine"
    score_norm: Literal["none", "as_norm"] = "none"
    cohort_size: int | None = None

    def __post_init__(self) -> None:
        validate_fraction("test_fraction", self.test_fraction)
        if self.validation_fraction != 0:
            validate_fraction("validation_fraction", self.validation_fraction)
        validate_minimum(self, 100, "max_trials")
        validate_minimum(self, 2, "cohort_size")
        if self.trials and self.test_people:
            raise PersidError("set either protocol.trials or protocol.test_people, not both")

    def find_inactive_settings(self) -> dict[str, str]:
        """Return the reason why each inactive setting cannot affect the results."""
        reasons = {}
        if not self.trials:
            reasons["root"] = "protocol.trials is not set"
        if self.trials or self.test_people:
            reasons["test_fraction"] = "a file lists the test people"
        if self.score_norm == "none":
            reasons["cohort_size"] = "protocol.score_norm is none"
        return reasons

    def load_files(self, cache: Cache, detectors: Detectors) -> LoadedTrials:
        """Read the list of test people, or the trial list, running `detectors` on its files."""
        settings = {setting.name: getattr(self, setting.name) for setting in fields(Trials)}
        if self.test_people:
            return LoadedTrials(**settings, listed_people=_read_people(Path(self.test_people)))
        if not self.trials:
            return LoadedTrials(**settings)
        trial_list = read_trial_list(Path(self.trials))
        root = Path(self.root or Path(self.trials).parent)
        modalities = [Modality.FACE] * bool(detectors.face) + [Modality.VOICE] * bool(
            detectors.speech
        )
        try:
            _, samples, sample_indices = resolve_trial_samples(trial_list.names, root, modalities)
        except PersidError as error:
            raise PersidError(str(error).replace("--root", "protocol.root=DIR")) from error
        preprocessing_result = preprocess_samples(samples, cache, detectors, keep_faceless=True)
        samples_by_name = {sample.name: sample for sample in preprocessing_result.samples}
        return LoadedTrials(
            **settings,
            # An unreadable file stays in its trials as a sample with no source.
            listed_samples=[
                samples_by_name.get(sample.name, Sample(sample.name)) for sample in samples
            ],
            listed_trials=TrialPairs(sample_indices[trial_list.pairs], trial_list.targets),
            directory_names=_list_directory_names(samples),
            skip_messages=[str(error) for error in preprocessing_result.errors],
        )

    def create_folds(self, samples: Sequence[Sample], seed: int) -> list[Fold]:
        """Return one fold of `samples`, whose training, validation and test people are disjoint."""
        people = _shuffle_people(samples, derive_seed(seed, "test people"))
        test_count = max(_MIN_GROUP_SIZE, round(self.test_fraction * len(list_people(samples))))
        return [self._hold_out_people(samples, people[:test_count], seed)]

    def create_trials(self, samples: Sequence[Sample], seed: int) -> TrialPairs:
        """Return the pairs of `samples` that share a modality, at most `max_trials` of them."""
        labels = np.array([str(sample.person) for sample in samples])
        pairs = sample_trial_pairs(labels, self.max_trials, seed)
        modalities = np.array([[*map(sample.has_modality, Modality)] for sample in samples], bool)
        pairs = pairs[modalities.reshape(-1, len(Modality))[pairs].all(axis=1).any(axis=1)]
        return TrialPairs(pairs, labels[pairs[:, 0]] == labels[pairs[:, 1]])

    def _hold_out_people(
        self, samples: Sequence[Sample], test_people: Collection[str], seed: int
    ) -> TrialFold:
        test_people = set(test_people)
        test_samples = [sample for sample in samples if sample.person in test_people]
        # A fixed seed gives the same trials to all repeats and runs that have the same people.
        trials = self.create_trials(test_samples, seed=0)
        if not _has_both_trial_types(trials):
            raise PersidError(
                "protocol=trials requires at least two test people, one of them with two samples; "
                f"got {len(test_people)} people with {len(test_samples)} samples"
            )
        fold = self._create_fold(samples, test_people, test_samples, trials, seed)
        pair_count = len(test_samples) * (len(test_samples) - 1) // 2
        note = (
            f"the test samples form {pair_count:,} pairs, of which {len(trials.pairs):,} are "
            "scored; protocol.max_trials sets this limit"
        )
        return replace(fold, notes=[note]) if pair_count > self.max_trials else fold

    def _create_fold(
        self,
        samples: Sequence[Sample],
        test_people: Collection[str],
        test_samples: Sequence[Sample],
        test_trials: TrialPairs,
        seed: int,
    ) -> TrialFold:
        """Divide the people other than `test_people` into training and validation people."""
        train_samples = [sample for sample in samples if sample.person not in test_people]
        person_count = len(list_people(train_samples))
        if not person_count:
            raise PersidError(
                "every person in the dataset is a test person, so none is left to train on; use "
                "a dataset with other people, or score a saved model with persid compare --trials"
            )
        validation_count = max(_MIN_GROUP_SIZE, round(self.validation_fraction * person_count))
        if self.validation_fraction and person_count - validation_count >= _MIN_GROUP_SIZE:
            validation_people = set(
                _shuffle_people(train_samples, derive_seed(seed, "validation people"))[
                    :validation_count
                ]
            )
            validation_samples = [
                sample for sample in train_samples if sample.person in validation_people
            ]
            if _has_both_trial_types(
                validation_trials := self.create_trials(validation_samples, seed=0)
            ):
                train_samples = [
                    sample for sample in train_samples if sample.person not in validation_people
                ]
                trials = {"test": test_trials, "validation": validation_trials}
                return TrialFold(
                    self.name, train_samples, validation_samples, test_samples, trials=trials
                )
        return TrialFold(self.name, train_samples, test=test_samples, trials={"test": test_trials})


@dataclass(frozen=True)
class LoadedTrials(Trials):
    """`Trials` with the content of the files that its settings name."""

    listed_people: Sequence[str] = ()
    listed_samples: Sequence[Sample] = ()
    listed_trials: TrialPairs | None = None
    # The names of the directories that hold `listed_samples`.
    directory_names: Collection[str] = ()
    skip_messages: Sequence[str] = ()

    @property
    def fingerprint(self) -> str:
        """A hash of the listed people, trials and file contents."""
        digests = [sorted(_get_digests(sample)) for sample in self.listed_samples]
        return compute_fingerprint(sorted(self.listed_people), digests, *self.listed_trials or ())

    @override
    def create_folds(self, samples: Sequence[Sample], seed: int) -> list[Fold]:
        if self.listed_people:
            if unknown_people := sorted(set(self.listed_people) - set(list_people(samples))):
                names = format_name_list(repr(name[:80]) for name in unknown_people)
                raise PersidError(
                    f"protocol.test_people must list one person of the dataset on each line, but "
                    f"it has no usable sample of {names}"
                )
            return [self._hold_out_people(samples, self.listed_people, seed)]
        if self.listed_trials is None:
            return super().create_folds(samples, seed)
        # A trial list has no labels, so its people are recognized by file content and by name.
        listed_digests = {
            digest for sample in self.listed_samples for digest in _get_digests(sample)
        }
        matches = {
            digest: sample for sample in samples for digest in _get_digests(sample) & listed_digests
        }
        test_people = {
            str(sample.person)
            for sample in samples
            if str(sample.person).removeprefix(f"{BACKGROUND_LABEL}/") in self.directory_names
            or _get_digests(sample) & listed_digests
        }
        test_samples = []
        for sample in self.listed_samples:
            match = next(filter(None, map(matches.get, _get_digests(sample))), sample)
            test_samples.append(replace(sample, person=match.person, conditions=match.conditions))
        fold = self._create_fold(samples, test_people, test_samples, self.listed_trials, seed)
        note = (
            f"{len(test_people)} people of the dataset are in the trial list, and are not trained "
            f"on: {format_name_list(sorted(test_people))}"
        )
        return [replace(fold, notes=[note]) if test_people else fold]


def sample_trial_pairs(labels: ArrayLike, max_count: int, seed: int) -> NDArray[np.int64]:
    """Return sorted (count, 2) index pairs of the samples that have these person `labels`.

    These are all unordered pairs if there are at most `max_count`. Otherwise they are a uniform
    sample without replacement of `max_count` pairs, of which target trials are up to half. Memory
    is proportional to `max_count`, not to the number of possible pairs.
    """
    classes = np.unique(np.asarray(labels), return_inverse=True)[1]
    order = np.argsort(classes, kind="stable")
    # In `order`, a sample pairs with the rest of its class, and then with all later classes.
    class_ends = np.cumsum(np.bincount(classes))[classes[order]]
    successors = np.arange(1, len(order) + 1)
    target_count = int((class_ends - successors).sum())
    nontarget_count = int((len(order) - class_ends).sum())
    target_count = min(target_count, max(max_count // 2, max_count - nontarget_count))
    nontarget_count = min(nontarget_count, max_count - target_count)
    generator = np.random.default_rng(seed)
    pairs = np.concatenate(
        [
            _sample_from_ranges(successors, class_ends, target_count, generator),
            _sample_from_ranges(
                class_ends, np.full(len(order), len(order)), nontarget_count, generator
            ),
        ]
    )
    pairs = np.sort(order[pairs], axis=1)
    return pairs[np.lexsort(pairs.T[::-1])]


def _sample_from_ranges(
    starts: NDArray[Any], ends: NDArray[Any], pair_count: int, generator: np.random.Generator
) -> NDArray[np.int64]:
    """Sample `pair_count` distinct pairs (i, j) with `starts[i] <= j < ends[i]`."""
    offsets = np.concatenate([[0], np.cumsum(ends - starts)]).astype(np.int64)
    ranks = generator.choice(offsets[-1], pair_count, replace=False, shuffle=False)
    rows = offsets.searchsorted(ranks, "right") - 1
    return np.column_stack([rows, starts[rows] + ranks - offsets[rows]]).astype(np.int64)


def _shuffle_people(samples: Sequence[Sample], seed: int) -> list[str]:
    """Return the people of `samples` in seeded order, those who cannot form a target trial last."""
    people = list(list_people(samples))
    random.Random(seed).shuffle(people)
    sample_counts = Counter(sample.person for sample in samples)
    return sorted(people, key=lambda person: sample_counts[person] < 2)


def _has_both_trial_types(trials: TrialPairs) -> bool:
    return bool(trials.targets.any() and not trials.targets.all())


def _get_digests(sample: Sample) -> set[str]:
    return {source.digest for source in (sample.face, sample.voice) if source}


def _list_directory_names(samples: Sequence[Sample]) -> set[str]:
    """Return the names of the directories between the files of `samples` and their common parent.

    They need not be under `root`, because Kaldi's wav.scp may give any path.
    """
    directories = {
        source.path.absolute().parent
        for sample in samples
        for source in (sample.face, sample.voice)
        if source and source.path
    }
    common_parent = os.path.commonpath(directories)
    return {
        normalize_name(name)
        for directory in directories
        for name in directory.relative_to(common_parent).parts
    }


def _read_people(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise PersidError(f"protocol.test_people: {path} is not UTF-8 text") from error
    if not (people := [normalize_name(line.strip()) for line in lines if line.strip()]):
        raise PersidError(f"protocol.test_people: {path} lists no person")
    return list(dict.fromkeys(people))
