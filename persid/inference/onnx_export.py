"""Export of a model's neural encoder to ONNX, with its input convention in the metadata."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict, dataclass
from functools import singledispatch
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from persid.core.errors import PersidError
from persid.core.filesystem import open_atomically
from persid.core.interfaces import Encoder, Recognizer
from persid.core.sample import SAMPLE_RATE, Modality
from persid.encoders.adapters import (
    MIN_WAVEFORM_LENGTH,
    AlignedFaceEncoder,
    Embedder,
    WaveformEncoder,
)
from persid.encoders.campplus import CamPlusPlus
from persid.encoders.neural import FaceNetworkEncoder, SavedNetwork, VoiceNetworkEncoder
from persid.encoders.sface import SFace
from persid.features.filter_bank import MEL_BAND_COUNT
from persid.media.face_crops import ALIGNED_FACE_SIZE
from persid.models.backbone_networks import CamPlusPlusSpeakerNetwork
from persid.models.backbones.sface import SFaceNetwork
from persid.onnx_models.runtime import create_session
from persid.onnx_models.standalone_graphs import build_campplus_model, build_sface_model

# The cosine between the outputs of the exported graph and of torch, on a test input.
_MIN_COSINE = 0.9999
_NOT_NEURAL_MESSAGE = "only a neural encoder that persid trained or ships can be exported"
_ALIGNED_FACE_DESCRIPTION = (
    "RGB faces, float32 in [0, 1], aligned by a similarity transform to ArcFace's five-landmark "
    "template, which is scaled from 112 pixels to the input size."
)
_CHUNKING_DESCRIPTION = (
    "persid first removes long pauses, and averages the embeddings of the chunks of a long "
    "recording."
)


@dataclass(frozen=True)
class _ExportSpec:
    """What is exported for one type of encoder."""

    network: nn.Module
    input_name: str
    input_shape: tuple[int | str, ...]  # A string names a dynamic axis.
    metadata: dict[str, str]
    # Pre- and postprocessing around the network. It takes the network and the inputs.
    apply: Callable[[nn.Module, Tensor], Tensor] = lambda network, inputs: network(inputs)


class _ExportedModule(nn.Module):
    def __init__(self, spec: _ExportSpec) -> None:
        super().__init__()
        self.network, self.apply_network = spec.network, spec.apply

    def forward(self, inputs: Tensor) -> Tensor:
        return F.normalize(self.apply_network(self.network, inputs).flatten(1))


def export_encoder(
    recognizer: Recognizer, path: Path, modality: Modality | None = None, float32: bool = False
) -> None:
    """Write the encoder of `recognizer` for `modality` to the ONNX file `path`.

    The file holds no enrolled person. `modality` may be None if there is only one encoder. With
    `float32`, an 8-bit encoder is replaced by the network that it approximates.
    """
    encoder = _select_encoder(recognizer, modality)
    if isinstance(encoder, SFace | CamPlusPlus) and encoder.bits == 8 and not float32:
        content = _serialize_quantized_encoder(encoder)
    else:
        content = _serialize_network(_create_export_spec(encoder))
    with open_atomically(path) as file:
        file.write(content)


def _serialize_quantized_encoder(encoder: SFace | CamPlusPlus) -> bytes:
    """Return the ONNX model of the 8-bit graph that `encoder` runs."""
    input_shape: tuple[int | str, ...]
    if isinstance(encoder, SFace):
        model, description = build_sface_model(encoder.sha256), _ALIGNED_FACE_DESCRIPTION
        input_shape = "batch", 3, ALIGNED_FACE_SIZE, ALIGNED_FACE_SIZE
    else:
        # Rounding errors of a filter bank in the graph would change the quantized activations.
        model = build_campplus_model(encoder.sha256)
        input_shape = "batch", "frames", MEL_BAND_COUNT
        description = (
            f"Kaldi's log mel filter bank of mono speech at {SAMPLE_RATE} Hz, float32, less the "
            f"mean of each band over time. It has no dither, and {encoder.floor_db} dB less than "
            "the mean energy is added before the logarithm, as in "
            f"persid.features.filter_bank.compute_log_mel(waveform, {encoder.floor_db}). "
            f"{_CHUNKING_DESCRIPTION}"
        )
    _add_metadata(model, input_shape, {"input": description})
    return bytes(model.SerializeToString())


def _serialize_network(spec: _ExportSpec) -> bytes:
    """Return the ONNX model of `spec`, after checking its output against that of torch."""
    module = _ExportedModule(spec).eval()
    test_inputs = _create_inputs(spec, batch_size=3, sample_count=3 * SAMPLE_RATE + 123)
    with torch.no_grad():  # This also fills the caches of the preprocessing before tracing.
        expected_output = module(test_inputs).numpy()
    dynamic_axes = {
        axis: torch.export.Dim.DYNAMIC
        for axis, size in enumerate(spec.input_shape)
        if isinstance(size, str)
    }
    try:
        with _silence_exporter():
            program = torch.onnx.export(
                module,
                (_create_inputs(spec, batch_size=2, sample_count=5 * SAMPLE_RATE),),
                input_names=[spec.input_name],
                output_names=["embeddings"],
                dynamic_shapes=(dynamic_axes,),
                verbose=False,
            )
        assert program is not None
        model = program.model_proto
        _add_metadata(model, spec.input_shape, spec.metadata)
        content = model.SerializeToString()
        [actual_output] = create_session(content).run(None, {spec.input_name: test_inputs.numpy()})
    except Exception as error:  # A user's network can fail in torch, onnxscript or ONNX Runtime.
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise PersidError(f"cannot export {type(spec.network).__name__}: {cause}") from error
    if not (cosine := float(np.sum(actual_output * expected_output, 1).min())) >= _MIN_COSINE:
        raise PersidError(
            f"the exported {type(spec.network).__name__} differs from the network: their cosine "
            f"must be at least {_MIN_COSINE}, got {cosine:.4f}"
        )
    return bytes(content)


def _select_encoder(recognizer: Recognizer, modality: Modality | None) -> Encoder:
    encoders = recognizer.encoders
    if modality is None and len(encoders) > 1:
        raise PersidError(
            "the model has a face and a voice encoder; select one with --only face or "
            '--only voice (only="face" or only="voice")'
        )
    if not encoders or (modality and modality not in encoders):
        raise PersidError(f"the model has no {modality or 'neural'} encoder to export")
    return encoders[modality] if modality else next(iter(encoders.values()))


@singledispatch
def _create_export_spec(encoder: Encoder) -> _ExportSpec:
    raise PersidError(f"{_NOT_NEURAL_MESSAGE}, got {type(encoder).__name__}")


@_create_export_spec.register
def _create_sface_spec(encoder: SFace) -> _ExportSpec:
    return _create_face_input_spec(SFaceNetwork(), ALIGNED_FACE_SIZE)


@_create_export_spec.register
def _create_aligned_face_spec(encoder: AlignedFaceEncoder) -> _ExportSpec:
    return _create_face_input_spec(_build_network(encoder.embedder), encoder.image_size)


@_create_export_spec.register
def _create_campplus_spec(encoder: CamPlusPlus) -> _ExportSpec:
    return _create_waveform_input_spec(
        CamPlusPlusSpeakerNetwork(encoder.floor_db, spec_augment=False)
    )


@_create_export_spec.register
def _create_waveform_spec(encoder: WaveformEncoder) -> _ExportSpec:
    return _create_waveform_input_spec(_build_network(encoder.embedder))


@_create_export_spec.register
def _create_face_crop_spec(encoder: FaceNetworkEncoder) -> _ExportSpec:
    def embed_faces(network: nn.Module, faces: Tensor) -> Tensor:
        views = encoder.create_views(encoder.aligner(faces) if encoder.aligner else faces)
        embeddings = torch.stack([network(view).flatten(1) for view in views])
        return (F.normalize(embeddings, dim=2) if encoder.normalize else embeddings).mean(0)

    channels = "RGB" if encoder.color else "gray (the mean of R, G and B)"
    shape = "batch", 3 if encoder.color else 1, encoder.image_size, encoder.image_size
    metadata = {"input": f"Square face crops, {channels}, float32 in [0, 1]."}
    return _ExportSpec(_build_network(encoder.network), "faces", shape, metadata, embed_faces)


@_create_export_spec.register
def _create_frame_window_spec(encoder: VoiceNetworkEncoder) -> _ExportSpec:
    def embed_recording(network: nn.Module, windows: Tensor) -> Tensor:
        outputs = network(encoder.standardize_features(windows)).flatten(1)
        return encoder.normalize_embeddings(outputs.mean(0, keepdim=True))

    shape = "windows", encoder.stacking.frames, len(encoder.feature_mean)
    metadata = {
        "input": "All context windows of one recording, float32: the features of `front_end`, "
        "stacked as `stacking` specifies and not standardized. The output has one row.",
        "front_end": json.dumps(asdict(encoder.front_end)),
        "stacking": json.dumps(asdict(encoder.stacking)),
    }
    return _ExportSpec(
        _build_network(encoder.network), "features", shape, metadata, embed_recording
    )


def _build_network(embedder: Embedder | None) -> nn.Module:
    if not isinstance(embedder, SavedNetwork):
        raise PersidError(f"{_NOT_NEURAL_MESSAGE}; this model's encoder is not a torch network")
    return embedder.build_module()


def _create_face_input_spec(network: nn.Module, image_size: int) -> _ExportSpec:
    metadata = {"input": _ALIGNED_FACE_DESCRIPTION}
    return _ExportSpec(network, "faces", ("batch", 3, image_size, image_size), metadata)


def _create_waveform_input_spec(network: nn.Module) -> _ExportSpec:
    metadata = {
        "input": f"Mono speech at {SAMPLE_RATE} Hz, float32 in [-1, 1], of at least "
        f"{MIN_WAVEFORM_LENGTH} samples. {_CHUNKING_DESCRIPTION}",
        "sample_rate": str(SAMPLE_RATE),
    }
    return _ExportSpec(network, "waveforms", ("batch", "samples"), metadata)


def _create_inputs(spec: _ExportSpec, batch_size: int, sample_count: int) -> Tensor:
    """Return random inputs in the range of `spec`, without using the global random state."""
    sizes = {"batch": batch_size, "windows": batch_size, "samples": sample_count}
    shape = [sizes[size] if isinstance(size, str) else size for size in spec.input_shape]
    inputs = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    return inputs if spec.input_name == "faces" else inputs - 0.5


def _add_metadata(
    model: onnx.ModelProto, input_shape: tuple[int | str, ...], metadata: dict[str, str]
) -> None:
    """Name the dynamic axes of `model`, and replace the exporter's metadata with `metadata`."""
    graph = model.graph
    graph.input[0].type.CopyFrom(
        onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, input_shape)
    )
    if "batch" in input_shape:
        graph.output[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    for node in graph.node:  # Node metadata holds stack traces, which contain local paths.
        node.ClearField("metadata_props")
    onnx.helper.set_model_props(
        model,
        {
            "input_name": graph.input[0].name,
            "input_shape": json.dumps(input_shape),
            **metadata,
            "output": "L2-normalized embeddings, float32. Compare them by their cosine.",
        },
    )


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's warnings and graph dumps, which a user cannot act on."""
    previous_level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(previous_level)
