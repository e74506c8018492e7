"""Open-set error rates on real people, with the default settings."""

from dataclasses import replace

import numpy as np
import pytest

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.data.discovery import find_samples
from persid.detection.detectors import Detectors
from persid.detection.preprocessing import preprocess_samples
from persid.launch.api import build_trainer
from persid.models.pretrained import PRETRAINED_DETECTORS

CONTEXT = RunContext()


class OpenSetExperiment:
    """Twelve people of brno31, enrolled from two sessions. The others are impostors."""

    def __init__(self, model_name, corpora):
        self.corpora, self.is_pretrained = corpora, model_name == "pretrained"
        self.max_fpir = 0.02 if self.is_pretrained else 0.03
        self.detectors = PRETRAINED_DETECTORS
        if not self.is_pretrained:
            self.detectors = Detectors(speech=PRETRAINED_DETECTORS.speech)
        root, people = corpora / "brno31", [str(person_number) for person_number in range(1, 32)]
        samples = [
            sample
            for person in people[::2][:12]
            for sample in self.load_samples(person, *(root / "train" / person).glob("*_0[12]_*"))
        ]
        self.model = build_trainer(f"model={model_name}").fit(samples, CONTEXT)
        self.probes = [
            probe for person in people for probe in self.load_samples(person, root / "dev" / person)
        ]

    def load_samples(self, person, *paths):
        preprocessing_result = preprocess_samples(
            find_samples(sorted(paths)), CONTEXT.cache, self.detectors
        )
        return [
            replace(sample.drop_empty_sources(), person=person)
            for sample in preprocessing_result.samples
        ]

    def load_new_person_and_impostors(self, corpus):
        directories = sorted(path for path in (self.corpora / corpus).iterdir() if path.is_dir())
        new_person_files, *impostor_files = (
            sorted(directory.iterdir()) for directory in directories[:35]
        )
        impostors = self.load_samples("impostor", *(files[-1] for files in impostor_files))
        return self.load_samples("new", *new_person_files[:3]), impostors

    def compute_outcomes(self, model):
        """Return whether each impostor is identified, and each enrolled person correctly so."""
        names = identify_probes(model, self.probes)
        labels = np.array([probe.person for probe in self.probes])
        is_enrolled = np.isin(labels, model.people)
        return names[~is_enrolled].astype(bool), (names == labels)[is_enrolled]


def identify_probes(model, probes):
    return np.array([*model.people, None])[model.score(probes, CONTEXT).get_identified_indices()]


@pytest.fixture(scope="module", params=["fusion", "pretrained"])
def experiment(request, corpora):
    if request.param == "pretrained":
        request.getfixturevalue("weights")
    return OpenSetExperiment(request.param, corpora)


def test_model_identifies_enrolled_people_within_target_fpir(experiment):
    false_positives, true_positives = experiment.compute_outcomes(experiment.model)
    assert false_positives.mean() <= experiment.max_fpir and true_positives.mean() >= 0.85


@pytest.mark.parametrize("gallery_size", [1, 2, 4])
def test_fpir_holds_after_removing_people(experiment, gallery_size):
    people = experiment.model.people
    outcomes = []
    for start in range(0, len(people), gallery_size):
        removed_people = people[:start] + people[start + gallery_size :]
        outcomes.append(experiment.compute_outcomes(experiment.model.remove(*removed_people)))
    false_positives, true_positives = map(np.concatenate, zip(*outcomes, strict=True))
    assert false_positives.mean() <= experiment.max_fpir and true_positives.mean() >= 0.5


@pytest.mark.parametrize("corpus", ["orl", "libri17"])
def test_person_enrolled_from_other_corpus_rejects_impostors_from_that_corpus(experiment, corpus):
    new_person_samples, impostors = experiment.load_new_person_and_impostors(corpus)
    extended_model = experiment.model.enroll(new_person_samples, CONTEXT)
    is_accepted = extended_model.score(impostors, CONTEXT).get_accepted_mask()
    assert is_accepted[:, extended_model.people.index("new")].sum() <= 1


def test_telephone_enrollment_is_refused_only_by_model_trained_on_wideband_speech(experiment):
    new_person_samples, impostors = experiment.load_new_person_and_impostors("an4")
    if experiment.is_pretrained:
        extended_model = experiment.model.enroll(new_person_samples, CONTEXT)
        is_accepted = extended_model.score(impostors, CONTEXT).get_accepted_mask()
        assert is_accepted[:, extended_model.people.index("new")].sum() <= 1
    else:
        with pytest.raises(PersidError, match=r"cannot enroll 'new'.*bandwidth.*persid new"):
            experiment.model.enroll(new_person_samples, CONTEXT)


def test_person_with_training_conditions_is_enrolled_and_identified(experiment):
    model, new_people = experiment.model, ("2", "10", "20", "30")
    for person in new_people:
        samples = experiment.load_samples(person, experiment.corpora / "brno31/train" / person)
        model = model.enroll(samples, CONTEXT)
    probes = [probe for probe in experiment.probes if probe.person in new_people]
    assert np.mean(identify_probes(model, probes) == [probe.person for probe in probes]) >= 0.75


def test_fpir_holds_for_model_with_background_codebook(corpora):
    experiment = OpenSetExperiment("voice_pnn", corpora)
    false_positives, _ = experiment.compute_outcomes(experiment.model)
    assert false_positives.mean() <= experiment.max_fpir


def test_face_and_voice_of_different_people_conflict(experiment):
    targets = [probe for probe in experiment.probes if probe.person in experiment.model.people]
    pairs = list(zip(targets, targets[2:] + targets[:2], strict=True))
    mixed_samples = [
        replace(face_sample, voice=voice_sample.voice) for face_sample, voice_sample in pairs
    ]
    scores = experiment.model.score(mixed_samples, CONTEXT)
    columns = [[scores.people.index(sample.person) for sample in pair] for pair in pairs]
    assert np.take_along_axis(scores.get_accepted_mask(), np.array(columns), 1).mean() <= 0.2
    assert scores.conflicts.any(axis=1).mean() >= 0.8
