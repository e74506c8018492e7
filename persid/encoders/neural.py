"""Saved torch networks, and the encoders that run them on face crops and on frame windows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from persid.augment.audio import AudioAugment
from persid.augment.images import ImageAugment
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import Encoder, Vectors
from persid.core.registry import serializable
from persid.core.sample import Modality, Sample
from persid.encoders.face_descriptors import flag_non_faces
from persid.features.context_windows import ContextWindows, WindowLayout
from persid.features.extraction import augment_faces, extract_frames, load_face_images
from persid.features.face_alignment import Aligner
from persid.features.frontend import FrontEnd

_FACE_BATCH_SIZE = 32
_WINDOW_BATCH_SIZE = 512


@dataclass(frozen=True)
class SavedNetwork:
    """A trained network as plain values. Each `@network` class has a serializable subclass."""

    architecture: ClassVar[type[nn.Module]]

    settings: Mapping[str, Any]  # The constructor's arguments.
    weights: Mapping[str, Tensor]

    @torch.no_grad()
    def __call__(self, inputs: Tensor, device: str) -> Tensor:
        """Return (batch, dimensions) embeddings of `inputs`, always in float32."""
        modules_by_device = vars(self).setdefault("_modules_by_device", {})
        if device not in modules_by_device:
            modules_by_device[device] = self.build_module().to(device)
        return modules_by_device[device](inputs.to(device)).flatten(1)

    def embed(self, inputs: Vectors, device: str) -> Vectors:
        """Run the network on the NumPy array `inputs`."""
        return self(torch.from_numpy(inputs), device).numpy(force=True)

    def build_module(self) -> nn.Module:
        """Return a new module with the saved weights, in evaluation mode on the CPU."""
        try:
            with torch.random.fork_rng([]):  # Initialization must not advance the global state.
                module = self.architecture(**deepcopy(dict(self.settings)))
            module.load_state_dict(self.weights)
        except (RuntimeError, TypeError) as error:
            class_name, cause = self.architecture.__name__, " ".join(str(error).split())
            raise PersidError(
                f"{class_name} has changed since this model was saved: {cause}"
            ) from error
        return module.eval()


@serializable("face_network")
@dataclass(frozen=True)
class FaceNetworkEncoder(Encoder):
    """Embeds face crops with a network that persid trained."""

    modality = Modality.FACE

    network: SavedNetwork | None  # With None, the embedding is the pixels.
    image_size: int
    color: bool
    mirror: bool  # Whether to average the embeddings of a face and of its horizontal flip.
    augmentation: ImageAugment
    normalize: bool = False
    aligner: Aligner | None = None

    def encode(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        """Return an embedding for each of `samples`, or NaN for a blank image."""
        faces = self._load_faces(samples, context)
        view_embeddings = [self._embed_faces(view, context) for view in self.create_views(faces)]
        is_blank = faces.flatten(2).std(2).amax(1, keepdim=True) < 1e-4
        return torch.stack(view_embeddings).mean(0).masked_fill(is_blank, torch.nan).numpy()

    def encode_for_enrollment(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[Vectors, Vectors]:
        """Embed each face of `samples`, its flip and its augmented copies, all with weight 1."""
        faces = self._load_faces(samples, context)
        copies = augment_faces(samples, faces, self.augmentation)
        embeddings = self._embed_faces(torch.cat([*self.create_views(faces), *copies]), context)
        return embeddings.numpy(), torch.ones(len(embeddings)).numpy()

    def detect_non_faces(self, samples: Sequence[Sample], context: RunContext) -> list[bool]:
        """Return whether each of `samples` is clearly unlike the aligner's mean face."""
        return flag_non_faces(self.aligner, samples, context)

    def create_views(self, faces: Tensor) -> list[Tensor]:
        """Return `faces` and, if `mirror` is set, their horizontal flips."""
        return [faces, faces.flip(3)] if self.mirror else [faces]

    def _load_faces(self, samples: Sequence[Sample], context: RunContext) -> Tensor:
        faces = load_face_images(samples, self.image_size, context, self.color)
        return self.aligner(faces) if self.aligner else faces

    def _embed_faces(self, faces: Tensor, context: RunContext) -> Tensor:
        if self.network is None:
            return faces.flatten(1)
        batches = faces.split(_FACE_BATCH_SIZE)
        embeddings = torch.cat([self.network(batch, context.device).cpu() for batch in batches])
        return F.normalize(embeddings) if self.normalize else embeddings


@serializable("voice_network")
@dataclass(frozen=True)
class VoiceNetworkEncoder(Encoder):
    """Embeds speech as the mean of a frame network's embeddings of its context windows."""

    modality = Modality.VOICE

    network: SavedNetwork
    front_end: FrontEnd
    stacking: WindowLayout
    feature_mean: Tensor  # The mean of the training frames.
    feature_std: Tensor
    augmentation: AudioAugment
    chunk_seconds: float  # The speech duration of one enrollment embedding.
    enroll_stride: int
    normalize: bool

    def encode(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        """Return an embedding for each of `samples`, or NaN where there is no speech."""
        windows_by_sample = (self.extract_windows(sample, context) for sample in samples)
        return torch.cat(
            [self._pool_embeddings(windows, context) for windows in windows_by_sample]
        ).numpy()

    def encode_for_enrollment(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[Vectors, Vectors]:
        """Return an embedding for each chunk of `samples` and of their augmented copies."""
        stacking = replace(self.stacking, stride=self.enroll_stride)
        stride_samples = self.front_end.hop * stacking.stride
        windows_per_chunk = self.chunk_seconds * self.front_end.rate / stride_samples
        chunk_embeddings = []
        for copies in extract_frames(samples, self.front_end, context, self.augmentation):
            for frames in copies:
                windows = stacking.create_windows(frames, self.front_end)
                window_count = len(windows.starts)
                chunk_count = min(window_count, round(window_count / windows_per_chunk))
                chunk_embeddings.append(
                    self._pool_embeddings(windows, context, max(1, chunk_count))
                )
        embeddings = torch.cat(chunk_embeddings)
        return embeddings.numpy(), torch.ones(len(embeddings)).numpy()

    def extract_windows(self, sample: Sample, context: RunContext) -> ContextWindows:
        """Return the context windows of the recording in `sample`."""
        [frames] = next(extract_frames([sample], self.front_end, context))
        return self.stacking.create_windows(frames, self.front_end)

    def embed_windows(self, windows: ContextWindows, context: RunContext) -> Iterator[Tensor]:
        """Yield the network's outputs for `windows`, one batch at a time."""
        for starts in windows.starts.split(_WINDOW_BATCH_SIZE):
            features = self.stacking.gather_windows(windows.rows, starts)
            yield self.network(self.standardize_features(features), context.device).cpu()

    def standardize_features(self, features: Tensor) -> Tensor:
        """Scale `features` by the mean and standard deviation of the training frames."""
        return (features - self.feature_mean) / self.feature_std

    def normalize_embeddings(self, embeddings: Tensor) -> Tensor:
        """L2-normalize `embeddings` after a signed square root, which limits dominant units."""
        if not self.normalize:
            return embeddings
        return F.normalize(embeddings.abs().sqrt() * embeddings.sign(), dim=-1)

    def _pool_embeddings(
        self, windows: ContextWindows, context: RunContext, chunk_count: int = 1
    ) -> Tensor:
        """Return the mean embedding of each of `chunk_count` equal runs of `windows`."""
        if not len(windows.starts):
            placeholder = torch.zeros(1, self.stacking.frames, len(self.feature_mean))
            return self.network(placeholder, context.device).cpu() * torch.nan
        chunks = windows.starts.tensor_split(chunk_count)
        window_counts = torch.tensor([len(chunk) for chunk in chunks])
        chunk_indices = torch.repeat_interleave(window_counts)
        sums = sum_by_index(self.embed_windows(windows, context), chunk_indices, chunk_count)
        return self.normalize_embeddings(sums / window_counts[:, None])


def sum_by_index(batches: Iterable[Tensor], indices: Tensor, row_count: int) -> Tensor:
    """Add each row of the `batches` of `embed_windows` to the output row given by `indices`."""
    sums = torch.zeros(0)
    for batch, batch_indices in zip(batches, indices.split(_WINDOW_BATCH_SIZE), strict=True):
        sums = sums if len(sums) else batch.new_zeros(row_count, batch.shape[1])
        sums.index_add_(0, batch_indices, batch)
    return sums
