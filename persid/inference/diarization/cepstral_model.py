"""A model of each speaker's long-term spectrum, which complements the embeddings.

The encoder subtracts the mean log spectrum, because it changes between recordings. Within one
recording it is evidence, because it depends on each speaker's level, microphone and position.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from persid.features.filter_bank import compute_log_mel
from persid.inference.diarization.linkage import Clusters
from persid.inference.diarization.similarity import Floats, Ints
from persid.media.resampling import Waveform

_COEFFICIENT_COUNT = 30
_FLOOR_DB = 45.0


def compute_mean_cepstrum(waveform: Waveform) -> Floats:
    """Return the first `_COEFFICIENT_COUNT` cepstra of the mean log mel spectrum of `waveform`."""
    return np.fft.irfft(compute_log_mel(waveform, _FLOOR_DB).mean(0))[:_COEFFICIENT_COUNT].copy()


@dataclass(frozen=True)
class CepstralModel:
    """The mean cepstrum of each speaker, and a diagonal covariance that all speakers share."""

    speakers: Clusters
    variances: Floats

    @classmethod
    def fit(cls, cepstra: Floats, sizes: Floats, labels: Ints) -> Self:
        """Estimate the model from the `cepstra`, `sizes` and speaker `labels` of all windows."""
        speaker_sizes = np.bincount(labels, sizes)
        means = np.zeros((len(speaker_sizes), cepstra.shape[1]))
        np.add.at(means, labels, cepstra * (sizes / speaker_sizes[labels])[:, None])
        variances = np.average((cepstra - means[labels]) ** 2, 0, sizes)
        return cls(Clusters(means, speaker_sizes), variances + 1e-9)

    def compute_distances(self, cepstra: Floats, sizes: Floats, labels: Ints) -> Floats:
        """Return squared Mahalanobis distances per coefficient, of shape (windows, speakers).

        The distance to a window's own speaker in `labels` is leave-one-out.
        """
        differences = cepstra[:, None] - self.speakers.means
        distances = (differences**2 / self.variances).mean(2)
        speaker_sizes = self.speakers.sizes[labels]
        distances[np.arange(len(labels)), labels] *= (
            speaker_sizes / (speaker_sizes - sizes).clip(1e-3)
        ) ** 2
        return np.asarray(distances)
