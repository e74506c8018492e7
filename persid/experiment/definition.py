"""The definition of an experiment: its trainer, protocol, samples and output options."""

from collections.abc import Sequence
from dataclasses import dataclass

from persid.core.context import Logger, RunContext
from persid.core.interfaces import ModelTrainer
from persid.core.sample import Sample
from persid.data.face_selection import select_labeled_faces
from persid.data.protocols import EvaluationProtocol, Fold, validate_negatives
from persid.detection.detectors import DEFAULT_DETECTORS, Detectors
from persid.experiment.checkpoints import validate_checkpoint

_MAX_FACE_WARNINGS = 5


@dataclass(frozen=True)
class Experiment:
    """Everything that determines a run.

    Attributes:
        trainer: The model to fit in each fold.
        protocol: Splits `samples` into folds.
        samples: The corpus, restricted to the modalities of `trainer`.
        context: The seed of the first repeat, the device, the cache and Lightning's options.
        detectors: The detectors that preprocessed `samples`; they are saved with the model.
        repeats: Number of repeats. Repeat k uses `context.seed + k`.
        save_model: Whether to write `model/`.
        report: Whether to write `report.html`.
        report_media: Whether faces, voices and their embeddings may be written outside `model/`.
        uses_lightning: Whether `trainer` trains a network, and therefore writes checkpoints.
        member_names: The members of a fusion, which have their own checkpoint directories.
    """

    trainer: ModelTrainer
    protocol: EvaluationProtocol
    samples: Sequence[Sample]
    context: RunContext
    detectors: Detectors = DEFAULT_DETECTORS
    repeats: int = 1
    save_model: bool = True
    report: bool = True
    report_media: bool = True
    uses_lightning: bool = False
    member_names: Sequence[str] = ()

    def create_folds(self, repeat: int) -> Sequence[Fold]:
        """Return the folds of `repeat`; raise `PersidError` if one cannot be used."""
        requires_negatives = self.trainer.requires_negatives
        if requires_negatives:
            validate_negatives(self.samples)
        folds = self.protocol.create_folds(self.samples, self.context.seed + repeat)
        for fold in folds if requires_negatives else ():
            validate_negatives(fold.train)
        if self.uses_lightning and self.context.ckpt_path:
            for fold in folds:
                validate_checkpoint(self.context.ckpt_path, fold, self.samples)
        return folds

    def prepare_training_samples(self, samples: Sequence[Sample], logger: Logger) -> list[Sample]:
        """Select the labeled face in each group photo of `samples`, and drop empty samples.

        This uses the labels, so it must not be applied to test samples.
        """
        selection = select_labeled_faces(samples, self.context.cache)
        for note in selection.notes[:_MAX_FACE_WARNINGS]:
            logger.warn(note)
        if omitted_count := len(selection.notes[_MAX_FACE_WARNINGS:]):
            logger.warn(f"{omitted_count} more photos have several faces; persid check lists them")
        return drop_empty_samples(selection.samples)


def drop_empty_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return those of `samples` with a detected face or speech, without their empty sources."""
    stripped_samples = (sample.drop_empty_sources() for sample in samples)
    return [sample for sample in stripped_samples if sample.face or sample.voice]
