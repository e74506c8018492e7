import json

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torchaudio.compliance.kaldi import fbank

from persid.core.errors import PersidError
from persid.models.backbones.campplus import CamPlusPlusNetwork
from persid.models.backbones.ecapa import EcapaTdnn
from persid.models.backbones.iresnet import IResNet
from persid.models.backbones.layers import create_shortcut
from persid.models.backbones.mobilefacenet import MobileFaceNet
from persid.models.backbones.resnet import ResNet34
from persid.models.backbones.sface import SFaceNetwork
from persid.models.backbones.xvector import XVector

REFERENCE_STEM = "brno31/train/1/f401_01_r10_i0_0"


@pytest.fixture
def reference_outputs(corpora, weights):
    return json.loads((corpora.parent / "reference/published.json").read_text())


@pytest.mark.parametrize(
    ("backbone", "expected_millions"),
    [(XVector, 4.61), (EcapaTdnn, 6.19), (ResNet34, 6.63), (MobileFaceNet, 0.99), (IResNet, 24.0)],
)
def test_default_parameter_count_matches_publication(backbone, expected_millions):
    with torch.device("meta"):
        parameter_count = sum(parameter.numel() for parameter in backbone().parameters())
    assert parameter_count / 1e6 == pytest.approx(expected_millions, rel=0.05)


@pytest.mark.parametrize(
    ("backbone", "input_shape"),
    [
        (XVector, (49, 80)),
        (EcapaTdnn, (49, 80)),
        (ResNet34, (49, 80)),
        (MobileFaceNet, (3, 112, 112)),
        (IResNet, (3, 112, 112)),
    ],
)
def test_backbone_trains_every_parameter_and_embeds_samples_independently(backbone, input_shape):
    torch.manual_seed(0)
    network, inputs = backbone(width=8, embedding_size=6), torch.rand(3, *input_shape)
    network(inputs)[0].sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    embeddings = network.eval()(inputs)
    assert embeddings.shape == (3, 6)
    torch.testing.assert_close(network(inputs[:1]), embeddings[:1], atol=1e-4, rtol=1e-4)


def test_backbones_reject_invalid_sizes():
    with pytest.raises(PersidError, match="width must be a positive multiple of 8, got 12"):
        EcapaTdnn(width=12)
    with pytest.raises(PersidError, match="depth must be one of"):
        IResNet(depth=19)


@torch.no_grad()
def test_pretrained_campplus_matches_reference_embedding(corpora, reference_outputs):
    waveform = soundfile.read(corpora / f"{REFERENCE_STEM}.flac", dtype="float32")[0][40000:120000]
    features = fbank(torch.from_numpy(waveform)[None], num_mel_bins=80)
    embedding = CamPlusPlusNetwork().eval()((features - features.mean(0))[None])[0]
    np.testing.assert_allclose(embedding, reference_outputs["campp"], atol=1e-3)


@torch.no_grad()
def test_pretrained_sface_matches_reference_embedding(corpora, reference_outputs):
    image = Image.new("RGB", (112, 112), (128, 128, 128))
    image.paste(Image.open(corpora / f"{REFERENCE_STEM}.png"), (16, 16))
    faces = torch.tensor(np.asarray(image)).permute(2, 0, 1)[None] / 255
    embedding = SFaceNetwork().eval()(faces)[0]
    np.testing.assert_allclose(embedding, reference_outputs["sface"], atol=1e-3)


@pytest.mark.parametrize("stride", [(2, 2), (2, 1)])
def test_narrow_channels_last_shortcut_has_gradient_of_strided_convolution(stride):
    projection = create_shortcut(4, 8, stride)[0].to(memory_format=torch.channels_last)
    features = torch.rand(4, 4, 31, 32, generator=torch.Generator().manual_seed(0))
    weight = torch.zeros(8, 4, 1, 1).copy_(projection.weight.detach()).requires_grad_()
    torch.nn.functional.conv2d(features, weight, stride=stride).square().mean().backward()
    projection(features.contiguous(memory_format=torch.channels_last)).square().mean().backward()
    torch.testing.assert_close(projection.weight.grad, weight.grad)
