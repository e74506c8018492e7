"""Load a job's dataset with its detectors, once for all the jobs that share both."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from persid.core.cache import Cache, get_cache_directory
from persid.core.interfaces import ModelTrainer
from persid.core.names import format_name_list
from persid.core.sample import Modality, Sample, list_people
from persid.data.corpus import Corpus
from persid.detection.detectors import Detectors
from persid.launch.instantiation import instantiate_node

_DETECTOR_GROUPS = ("detector", "vad")
_AUTO_DETECTOR_NODES = {
    "yunet": {"_target_": "persid.detection.yunet.YuNet"},
    "cascade": {"_target_": "persid.detection.cascade.Cascade"},
}
# Evicted entries are read back from disk, so memory does not grow with the corpus.
_MAX_CACHE_MEMORY_BYTES = 128 << 20


class DetectorConfig(NamedTuple):
    """The config node of each detector, or None for a modality that the model does not use.

    It is saved in run.json, so that a finished run is recognized without importing its model.
    """

    face: dict[str, Any] | None
    speech: dict[str, Any] | None

    @classmethod
    def from_members(cls, values: Mapping[str, Any], members: Iterable[ModelTrainer]) -> Self:
        """Select the detectors in the config `values` that `members` need."""
        members = list(members)
        modalities = {modality for member in members for modality in member.inputs}
        auto_name = "yunet" if any(member.requires_landmarks for member in members) else "cascade"
        face_node = values["detector"] or _AUTO_DETECTOR_NODES[auto_name]
        return cls(
            face_node if Modality.FACE in modalities else None,
            values["vad"] if Modality.VOICE in modalities else None,
        )

    def resolve_choices(self, choices: Mapping[str, Any]) -> dict[str, Any]:
        """Return `choices` with `detector=auto` resolved and unused detectors removed."""
        unused_groups = [
            group for group, node in zip(_DETECTOR_GROUPS, self, strict=True) if node is None
        ]
        resolved_choices = {
            group: name for group, name in choices.items() if group not in unused_groups
        }
        if resolved_choices.get("detector") == "auto":
            names = (name for name, node in _AUTO_DETECTOR_NODES.items() if node == self.face)
            resolved_choices["detector"] = next(names, "own")
        return resolved_choices

    def build_detectors(self) -> Detectors:
        """Instantiate the detectors."""
        face_detector, speech_detector = (
            None if node is None else instantiate_node(node, group)
            for node, group in zip(self, _DETECTOR_GROUPS, strict=True)
        )
        return Detectors(face_detector, speech_detector)


@lru_cache(maxsize=1)
def get_shared_cache(command_id: str) -> Cache:
    """Return the feature cache of the jobs that have this `command_id`."""
    return Cache(get_cache_directory(), max_memory_bytes=_MAX_CACHE_MEMORY_BYTES)


def load_corpus(
    command_id: str, dataset: Mapping[str, Any], detector_config: DetectorConfig
) -> Corpus:
    """Load the `dataset` node once per `command_id`, so the next command sees changed files."""
    return _load_corpus(command_id, json.dumps([dataset, detector_config]))


@lru_cache(maxsize=4)
def _load_corpus(command_id: str, config_json: str) -> Corpus:
    dataset, detector_nodes = json.loads(config_json)
    detectors = DetectorConfig(*detector_nodes).build_detectors()
    cache = get_shared_cache(command_id)
    corpus: Corpus = instantiate_node(dataset, "dataset").load(cache, detectors)
    return corpus


def clear_shared_caches() -> None:
    """Release the corpora and features, which would otherwise live as long as a notebook."""
    _load_corpus.cache_clear()
    get_shared_cache.cache_clear()


def describe_unused_samples(corpus: Corpus, used_samples: Sequence[Sample]) -> Iterator[str]:
    """Yield warnings about the samples and people of `corpus` that are not in `used_samples`.

    They are excluded instead of counted as errors: a photo does not test a voice model.
    """
    used_sample_set = set(used_samples)
    unused_samples = [
        sample
        for sample in (*corpus.samples, *corpus.unread_samples)
        if sample not in used_sample_set
    ]
    if unused_samples:
        media_type = "photos" if unused_samples[0].face else "recordings"
        yield f"{len(unused_samples)} samples are only {media_type}, which this model does not use"
    used_people = set(list_people(used_samples))
    if excluded_people := [
        person for person in list_people(unused_samples) if person not in used_people
    ]:
        yield f"excluded, with no sample that this model uses: {format_name_list(excluded_people)}"
