"""The probes that calibration scores: original, degraded, shortened and concatenated samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched, cycle
from typing import Self

import numpy as np

from persid.augment.images import ImageAugment, create_image_source
from persid.augment.rng import create_generator
from persid.backends.pseudo_impostors import FACE_SIZE, subsample_uniformly
from persid.core.context import RunContext
from persid.core.interfaces import Recognizer, Vectors
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample
from persid.core.scores import Scores
from persid.features.extraction import load_face_images
from persid.media.resampling import concatenate_blocks
from persid.media.speech_segments import load_speech, split_into_chunks

_MAX_CONCATENATED_RECORDINGS = 24
_SHORT_PROBE_SECONDS, _LONG_PROBE_SECONDS = 1.5, 60.0  # Both durations count only speech.
_DEGRADATIONS = ImageAugment(damage=1, blur=0.04), ImageAugment(damage=1, noise=0.2)
_BATCH_SIZE = 64


@dataclass(frozen=True)
class EncodedProbes:
    """Samples that are encoded once, and then scored against several galleries of one encoder."""

    samples: Sequence[Sample]
    vectors: Vectors | None  # None if the recognizer has no encoder

    @classmethod
    def from_samples(
        cls, samples: Sequence[Sample], recognizer: Recognizer, context: RunContext
    ) -> Self:
        """Encode `samples` with the encoder of `recognizer`, if it has exactly one."""
        if len(recognizer.encoders) != 1 or not samples:
            return cls(samples, None)
        [encoder] = recognizer.encoders.values()
        batches = batched(samples, _BATCH_SIZE, strict=False)
        return cls(samples, np.concatenate([encoder.encode(batch, context) for batch in batches]))

    def compute_scores(
        self, recognizer: Recognizer, context: RunContext, indices: Sequence[int] | None = None
    ) -> Scores:
        """Score the samples at `indices`, or all samples, against `recognizer`."""
        indices = range(len(self.samples)) if indices is None else indices
        if self.vectors is None:
            return recognizer.score([self.samples[index] for index in indices], context)
        [modality] = recognizer.encoders
        return recognizer.score_embeddings(modality, self.vectors[list(indices)])


def create_degraded_probes(samples: Sequence[Sample], context: RunContext) -> list[Sample]:
    """Return two low-quality versions of one person's `samples`, and their concatenated speech."""
    probes: list[Sample] = []
    for sample, apply_degradation in zip(cycle(samples), _DEGRADATIONS, strict=False):
        face, voice = sample.face, sample.voice
        if face:
            images = load_face_images([sample], FACE_SIZE, context)
            face = create_image_source(
                apply_degradation(images, create_generator(face.key, apply_degradation))[0]
            )
        if voice:
            chunks = split_into_chunks(voice, _SHORT_PROBE_SECONDS)
            voice = chunks[(len(chunks) - 1) * (1 + len(probes)) // 3]
        probes.append(replace(sample, face=face, voice=voice))
    subset = subsample_uniformly(samples, _MAX_CONCATENATED_RECORDINGS)
    if voices := [sample.voice for sample in subset if sample.voice]:
        chunks = [
            split_into_chunks(voice_source, _LONG_PROBE_SECONDS / len(voices))[0]
            for voice_source in voices
        ]
        waveform = concatenate_blocks(load_speech(chunk, context.cache) for chunk in chunks)
        waveform = waveform[: int(_LONG_PROBE_SECONDS * SAMPLE_RATE)]
        probes.append(replace(samples[0], voice=AudioSource.from_array(waveform)))
    return probes
