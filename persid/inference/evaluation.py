"""Evaluation of a saved model on labeled files."""

from dataclasses import dataclass, replace
from pathlib import Path

from persid.core.errors import PersidError
from persid.core.names import format_name_list
from persid.core.sample import list_people
from persid.data.corpus import Corpus
from persid.data.dataset_factory import open_dataset
from persid.data.sample_hashes import find_training_overlap, format_leakage_warning
from persid.inference.context import InferenceContext
from persid.inference.inputs import MEDIA_NOUNS, select_modalities
from persid.metrics.summary import Metrics, summarise
from persid.metrics.table import ScoreTable

_BATCH_SIZE = 256


@dataclass(frozen=True)
class Evaluation:
    """The result of `Model.evaluate`.

    Attributes:
        metrics: The metrics, as in a run's `metrics.json`.
        table: The score of every tested sample against every person.
        corpus: The tested samples, the skipped files and notes.
    """

    metrics: Metrics
    table: ScoreTable
    corpus: Corpus


def evaluate_model(
    context: InferenceContext, root: str | Path, only: str | None = None
) -> Evaluation:
    """Score the dataset at `root`. If it has several splits, test `test`, or else `dev`."""
    recognizer, detectors = context.recognizer, context.detectors
    modalities, run_context = context.resolve_modalities(only), context.create_run_context()
    if not recognizer.people:
        raise PersidError("cannot evaluate a model that has no enrolled person")
    corpus = open_dataset(root, detectors.detect_faces).load(run_context.cache, detectors)
    samples, notes = list(corpus.samples), list(corpus.notes)
    splits = {sample.split for sample in samples}
    test_split = next((split for split in ("test", "dev") if split in splits), None)
    if test_split and len(splits) > 1:
        samples = [sample for sample in samples if sample.split == test_split]
        notes.append(f"only the {test_split} split was tested")
    samples = [select_modalities(sample, modalities) for sample in samples]
    if not any(sample.face or sample.voice for sample in samples):
        media_description = " or ".join(MEDIA_NOUNS[modality] for modality in sorted(modalities))
        raise PersidError(f"there are no {media_description} to test")

    enrolled_people = set(recognizer.people)
    if impostors := [person for person in list_people(samples) if person not in enrolled_people]:
        notes.append(f"not in the model, so tested as impostors: {format_name_list(impostors)}")
    if leaked_names := find_training_overlap(context.metadata, samples):
        notes.append(format_leakage_warning(leaked_names, len(samples)))

    tables = []
    for start in run_context.track_progress(range(0, len(samples), _BATCH_SIZE), "Scoring"):
        batch = samples[start : start + _BATCH_SIZE]
        scores = recognizer.score([sample.drop_empty_sources() for sample in batch], run_context)
        tables.append(ScoreTable.from_scores(batch, scores))
    table = ScoreTable.concat(tables)
    return Evaluation(summarise(table), table, replace(corpus, samples=samples, notes=notes))
