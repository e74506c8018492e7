"""Identification of people by face, by voice or by both."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from persid.core.environment import disable_telemetry, limit_thread_spinning
from persid.core.errors import PersidError, UnreadableFileError

if TYPE_CHECKING:
    from persid.formats.captions import Captions, SpeakerSummary, Turn
    from persid.formats.embeddings import Embedding, Embeddings
    from persid.formats.transcripts import Transcript, TranscriptSegment, Word
    from persid.inference.api import (
        cluster,
        compare,
        compare_trials,
        diarize,
        embed,
        new,
        search,
        transcribe,
    )
    from persid.inference.cluster_results import Clustering, ClusterMember
    from persid.inference.comparison import Comparison
    from persid.inference.diarization.streaming import LiveResult
    from persid.inference.errors import ConflictError, NotFoundError
    from persid.inference.evaluation import Evaluation
    from persid.inference.galleries import EnrolledSample
    from persid.inference.model import Model, load
    from persid.inference.results import (
        Claim,
        FacePrediction,
        MemberPrediction,
        Prediction,
        TrackPrediction,
        Verification,
    )
    from persid.inference.search import SearchMatch, SearchResults
    from persid.inference.trial_scoring import TrialResults
    from persid.launch.api import Run, train
    from persid.onnx_models.weights import weights

    __version__: str

disable_telemetry()
limit_thread_spinning()

# Each module is imported on first use, so that `persid --help` does not wait for NumPy.
_EXPORTS_BY_MODULE = {
    "formats.captions": ("Captions", "SpeakerSummary", "Turn"),
    "formats.embeddings": ("Embedding", "Embeddings"),
    "formats.transcripts": ("Transcript", "TranscriptSegment", "Word"),
    "inference.api": (
        "cluster",
        "compare",
        "compare_trials",
        "diarize",
        "embed",
        "new",
        "search",
        "transcribe",
    ),
    "inference.cluster_results": ("Clustering", "ClusterMember"),
    "inference.comparison": ("Comparison",),
    "inference.diarization.streaming": ("LiveResult",),
    "inference.errors": ("ConflictError", "NotFoundError"),
    "inference.evaluation": ("Evaluation",),
    "inference.galleries": ("EnrolledSample",),
    "inference.model": ("Model", "load"),
    "inference.results": (
        "Claim",
        "FacePrediction",
        "MemberPrediction",
        "Prediction",
        "TrackPrediction",
        "Verification",
    ),
    "inference.search": ("SearchMatch", "SearchResults"),
    "inference.trial_scoring": ("TrialResults",),
    "launch.api": ("Run", "train"),
    "onnx_models.weights": ("weights",),
}

__all__ = [
    "Captions",
    "Claim",
    "ClusterMember",
    "Clustering",
    "Comparison",
    "ConflictError",
    "Embedding",
    "Embeddings",
    "EnrolledSample",
    "Evaluation",
    "FacePrediction",
    "LiveResult",
    "MemberPrediction",
    "Model",
    "NotFoundError",
    "PersidError",
    "Prediction",
    "Run",
    "SearchMatch",
    "SearchResults",
    "SpeakerSummary",
    "TrackPrediction",
    "Transcript",
    "TranscriptSegment",
    "TrialResults",
    "Turn",
    "UnreadableFileError",
    "Verification",
    "Word",
    "cluster",
    "compare",
    "compare_trials",
    "diarize",
    "embed",
    "load",
    "new",
    "search",
    "train",
    "transcribe",
    "weights",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("persid")
    for module_name, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"persid.{module_name}"), name)
    raise AttributeError(f"module 'persid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})
