from types import SimpleNamespace

import numpy as np

from persid.core.context import RunContext
from persid.core.sample import AudioSource, ImageSource, Modality, Sample
from persid.data.trial_protocol import Trials
from persid.experiment.trial_scoring import score_trials
from persid.metrics.detection import DetCurve


def create_noisy_encoder(modality, seed):
    """Return an encoder whose embedding is the person's mean plus noise for each sample."""

    def encode(samples, context):
        embeddings = np.array(
            [
                np.random.default_rng([seed, int(sample.person)]).normal(size=16)
                + np.random.default_rng([seed, *map(int, sample.name.split("/")), 1]).normal(
                    size=16
                )
                for sample in samples
            ]
        )
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)

    return SimpleNamespace(modality=modality, encode_with_augmentation=encode)


def test_fused_trial_scores_outperform_each_modality_and_cover_single_modality_pairs():
    samples = [
        Sample(
            f"{person}/{index}", str(person), ImageSource(""), AudioSource("", 1) if index else None
        )
        for person in range(60)
        for index in range(8)
    ]
    [fold] = Trials().create_folds(samples, 0)
    pairs, targets = fold.trials["test"]
    is_paired = np.array([bool(sample.voice) for sample in fold.test])[pairs].all(axis=1)
    encoders = {
        modality: create_noisy_encoder(modality, index) for index, modality in enumerate(Modality)
    }
    eers = []
    for modalities in ([Modality.FACE], [Modality.VOICE], list(Modality)):
        scores = score_trials([*map(encoders.get, modalities)], fold, Trials(), RunContext())[
            "test"
        ]
        assert (np.isfinite(scores) == (is_paired | (Modality.FACE in modalities))).all()
        curve = DetCurve.from_scores(scores[is_paired & targets], scores[is_paired & ~targets])
        eers.append(curve.compute_eer())
    assert eers[2] < min(eers[:2])
