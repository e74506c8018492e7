"""GMM speaker recognizers: MAP adaptation of a UBM, or a separate mixture for each person."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import torch
from torch import Tensor

from persid.augment.rng import create_generator
from persid.backends.base import rename_key
from persid.backends.frame_recognizer import FrameRecognizer
from persid.core.context import RunContext
from persid.core.names import get_natural_sort_key
from persid.core.registry import serializable
from persid.core.sample import Sample
from persid.features.gmm import Mixtures, fit_mixtures, initialize_mixtures

_MAX_PERSON_FRAMES = 60_000  # The frame limit for fitting one person's mixture.


@dataclass(frozen=True)
class _GmmRecognizer[T](FrameRecognizer):
    """Scores by the mean frame log-likelihood ratio of each person's mixture to the UBM."""

    ubm: Mixtures
    templates: Mapping[str, T]  # Background people contribute only to the UBM.

    @cached_property
    def people(self) -> tuple[str, ...]:
        return tuple(sorted(self.templates, key=get_natural_sort_key))

    def remove(self, *people: str) -> Self:
        templates = {
            name: template for name, template in self.templates.items() if name not in people
        }
        return replace(self, templates=templates)

    def rename(self, old_name: str, new_name: str) -> Self:
        return replace(self, templates=rename_key(self.templates, old_name, new_name))


@serializable("adapted_gmms")
@dataclass(frozen=True)
class AdaptedGmms(_GmmRecognizer[Tensor]):
    """GMM-UBM with MAP-adapted means. The UBM's alignment makes each score a dot product."""

    relevance: float  # The MAP relevance factor.
    sharpness: float  # The logit scale of the component posteriors.

    @override
    def enroll(self, samples: Sequence[Sample], context: RunContext) -> Self:
        templates = dict(self.templates)
        targets = [sample for sample in samples if not sample.background]
        for person, frames in self._extract_person_frames(targets, context):
            statistics = self._compute_statistics(frames.to(context.device)).cpu()
            templates[person] = statistics + templates.get(person, 0)
        return replace(self, templates=templates)

    def _compute_statistics(self, frames: Tensor) -> Tensor:
        """Return counts and whitened, centered sums of `frames`: (components, 1 + features)."""
        soft_counts, sums, _ = self.ubm.accumulate_statistics(frames.T, self.sharpness)
        centered_sums = sums - soft_counts * self.ubm.means.to(sums)
        whitened_sums = self._whitening.to(sums) @ centered_sums[..., None]
        return torch.cat([soft_counts, whitened_sums[..., 0]], -1)[0]

    @cached_property
    def _whitening(self) -> Tensor:
        covariances = (
            self.ubm.covariances
            if self.ubm.has_full_covariance
            else self.ubm.covariances.diag_embed()
        )
        return torch.linalg.inv(torch.linalg.cholesky(covariances))

    @cached_property
    def _scoring_weights(self) -> Tensor:
        statistics = torch.stack([self.templates[person] for person in self.people])
        # A component with few of a person's frames stays near the UBM's mean.
        offsets = statistics[..., 1:] / (statistics[..., :1] + self.relevance)
        return torch.cat([-0.5 * offsets.square().sum(-1, keepdim=True), offsets], -1).flatten(1)

    def _score_frames(self, frames: Tensor) -> Tensor:
        statistics = self._compute_statistics(frames).flatten()
        return self._scoring_weights.to(frames) @ statistics / len(frames)


@serializable("own_gmm")
@dataclass(frozen=True)
class PersonGmm:
    """One person's mixture, and its training frames."""

    mixture: Mixtures
    frames: Tensor  # They allow refitting the mixture when more speech is enrolled.


@serializable("separate_gmms")
@dataclass(frozen=True)
class SeparateGmms(_GmmRecognizer[PersonGmm]):
    """A mixture fitted to each person by EM. The UBM only normalizes scores across recordings."""

    iterations: int
    seed: int

    @override
    def enroll(self, samples: Sequence[Sample], context: RunContext) -> Self:
        frames_by_person = {}
        targets = [sample for sample in samples if not sample.background]
        for person, frames in self._extract_person_frames(targets, context):
            if template := self.templates.get(person):
                frames = torch.cat([template.frames.float(), frames])
            frames_by_person[person] = frames[:: 1 + len(frames) // _MAX_PERSON_FRAMES].contiguous()
        if not frames_by_person:
            return self
        component_count, is_full = self.ubm.weights.shape[1], self.ubm.has_full_covariance
        initial_mixtures = [
            initialize_mixtures(
                [frames], component_count, is_full, create_generator(self.seed, name)
            )
            for name, frames in frames_by_person.items()
        ]
        frame_sets = list(frames_by_person.values())
        mixtures = fit_mixtures(
            frame_sets, Mixtures.concatenate(initial_mixtures), self.iterations, context
        )
        updated_gmms = {
            person: PersonGmm(mixtures.get_mixture(index), frames.half())
            for index, (person, frames) in enumerate(frames_by_person.items())
        }
        return replace(self, templates={**self.templates, **updated_gmms})

    @cached_property
    def _all_mixtures(self) -> Mixtures:
        mixtures = (self.templates[person].mixture for person in self.people)
        return Mixtures.concatenate([self.ubm, *mixtures])

    def _score_frames(self, frames: Tensor) -> Tensor:
        log_likelihoods = self._all_mixtures.compute_log_likelihoods(frames)
        return log_likelihoods[1:] - log_likelihoods[0]
