"""An immutable snapshot of a model, configured for one call."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from persid.core.cache import Cache
from persid.core.context import Logger, RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import Recognizer
from persid.core.names import MAX_NAME_LENGTH, format_name_list, normalize_name
from persid.core.sample import Modality
from persid.detection.detectors import DEFAULT_DETECTORS, Detectors
from persid.inference.errors import NotFoundError

# The cache holds the hour of audio that is decoded at once, and its features.
_MAX_CACHE_BYTES = 192 << 20
_MAX_LISTED_PEOPLE = 8


@dataclass(frozen=True)
class InferenceContext:
    """The components of a model that every task receives.

    Attributes:
        recognizer: The fitted model.
        detectors: The face and speech detectors.
        metadata: The model's training settings, metrics and sample hashes, as JSON values.
        log: Receives warnings and progress.
        device: Where the encoders run: `cpu` or `cuda`.
    """

    recognizer: Recognizer
    detectors: Detectors = DEFAULT_DETECTORS
    metadata: Mapping[str, Any] = field(default_factory=dict)
    log: Logger = field(default_factory=Logger)
    device: str = "cpu"

    def create_run_context(self) -> RunContext:
        """Return a run context with a new in-memory cache, so that probes never reach the disk."""
        cache = Cache(max_memory_bytes=_MAX_CACHE_BYTES)
        return RunContext(device=self.device, cache=cache, logger=self.log)

    def resolve_modalities(self, only: str | None = None) -> frozenset[Modality]:
        """Return the model's modalities, or the single one that `only` selects."""
        if only is None:
            return self.recognizer.inputs
        if not isinstance(only, str) or only not in tuple(Modality):
            raise PersidError(f"only must be face or voice, got {only!r:.40}")
        if only not in self.recognizer.inputs:
            raise PersidError(f"only is {only}, but this model has no {only} input")
        return frozenset({Modality(only)})

    def resolve_person_name(self, name: object, extra_names: Iterable[str] = ()) -> str:
        """Return the model's spelling of `name`, among its people and `extra_names`."""
        people = self.recognizer.people
        candidates = [*people, *extra_names]
        if str(name) in candidates:
            return str(name)
        normalized_name = normalize_name(str(name))
        for candidate in candidates:
            if normalize_name(candidate) == normalized_name:
                return candidate
        normalized_name = normalized_name[:MAX_NAME_LENGTH]
        if close_matches := difflib.get_close_matches(normalized_name, people, n=1):
            hint = f"did you mean {close_matches[0]}?"
        else:
            hint = f"it has {format_name_list(people, _MAX_LISTED_PEOPLE) or 'no enrolled person'}"
        raise NotFoundError(f"the model has no person named {normalized_name}; {hint}")

    def with_face_detection(self, detect: bool | None) -> Self:
        """Return a copy with face detection set by `detect`. None keeps the model's setting."""
        return replace(self, detectors=self.detectors.with_face_detection(detect))

    def with_device(self, device: str | None) -> Self:
        """Return a copy whose encoders run on `device`. None keeps the current one."""
        if device is None:
            return self
        if not (isinstance(device, str) and re.fullmatch(r"cpu|cuda(:\d+)?", device)):
            raise PersidError(f"device must be cpu, cuda or cuda:N, got {device!r:.40}")
        return replace(self, device=device)

    def with_error_rates(
        self, stranger_rate: float | None = None, claim_rate: float | None = None
    ) -> Self:
        """Return a copy that targets `stranger_rate` and `claim_rate`.

        None keeps the model's rate.
        """
        if stranger_rate is None and claim_rate is None:
            return self
        if not self.recognizer.calibrated:
            raise PersidError(
                "stranger_rate and claim_rate require a calibrated model; train it with "
                "calibration=default"
            )
        recognizer = self.recognizer.with_target_rates(stranger_rate, claim_rate)
        return replace(self, recognizer=recognizer)
