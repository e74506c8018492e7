"""The quality check and the nuisance projection of SFace, through every task."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

import persid
from persid import PersidError
from persid.backends.base import l2_normalize
from persid.calibration.pair_scorer import create_pair_scorer
from persid.core.sample import Modality
from persid.encoders.sface import SFace


def compress_image(image, quality):
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality)
    return Image.open(content)


DEGRADATIONS = {
    "pixelated": lambda image: image.resize((36, 36), Image.BOX).resize((252, 252), Image.NEAREST),
    "compressed": lambda image: compress_image(image, quality=1),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(6)),
}


@pytest.fixture
def photos(corpora, weights):
    paths = sorted((corpora / "lfw" / "strangers").iterdir())[20:24]
    return [Image.open(path).convert("RGB") for path in paths]


def test_quality_check_accepts_undegraded_faces(photos):
    dominant_faces = {row.sample: row for row in reversed(persid.embed(photos))}
    assert all(row.clear and row.quality > 1.1 for row in dominant_faces.values())


@pytest.mark.parametrize("degradation", DEGRADATIONS)
def test_degraded_faces_are_reported_and_never_matched(photos, degradation):
    degraded_photos = list(map(DEGRADATIONS[degradation], photos))
    clustering = persid.cluster(degraded_photos)
    assert len(clustering) >= 3 and not clustering.groups
    with pytest.raises(PersidError, match="quality is too low"):
        persid.compare(degraded_photos[0], degraded_photos[2])
    model = persid.new().enroll("Ann", photos[0])
    [prediction] = model.predict(degraded_photos[0])
    assert prediction.best is None and "quality is too low" in prediction.notes[0]
    with pytest.warns(UserWarning, match="quality is too low"):
        model.enroll("Bob", degraded_photos[0], photos[1])


def test_nuisance_projection_removes_only_the_infant_direction(corpora):
    reference = json.loads((corpora.parent / "reference" / "sface_infant_mean.json").read_text())
    mean = np.array(reference["mean"], np.float32)
    np.testing.assert_allclose(SFace().remove_nuisance(mean), 0, atol=1e-6)
    vectors = l2_normalize(np.random.default_rng(0).normal(size=(200, 128)))
    assert np.linalg.norm(SFace().remove_nuisance(vectors), axis=1).min() > 0.9

    infant_embeddings = l2_normalize(
        mean + 0.8 * vectors
    )  # Impostor cosines of about 0.36, as measured.
    scorer = create_pair_scorer(persid.new().recognizer, Modality.FACE)
    pairs, threshold = np.triu_indices(len(infant_embeddings), 1), scorer.compute_threshold()
    projected_embeddings = scorer.standardize_embeddings(infant_embeddings)
    assert np.mean((infant_embeddings @ infant_embeddings.T)[pairs] >= threshold) > 0.2
    assert np.mean((projected_embeddings @ projected_embeddings.T)[pairs] >= threshold) < 0.01
