"""Test images for the face detectors. The only real face is scikit-image's astronaut portrait."""

import numpy as np
import skimage.data
from PIL import Image

from persid.core.cache import Cache
from persid.core.sample import ImageSource, Sample
from persid.detection.detectors import Detectors
from persid.detection.preprocessing import preprocess_samples
from persid.media.face_crops import load_faces

PORTRAIT_IMAGE = Image.fromarray(skimage.data.astronaut()).crop((120, 10, 330, 220))
CROP = PORTRAIT_IMAGE.crop((50, 35, 155, 165))


def render_scene(*heads, size=(900, 600)):
    """Paste `heads`, each given as (size, center, tilt), onto a brick texture."""
    scene = Image.fromarray(skimage.data.brick()).convert("RGB").resize(size)
    for head_size, (x, y), tilt in heads:
        head = PORTRAIT_IMAGE.convert("RGBA").resize((head_size, head_size))
        head = head.rotate(-tilt, Image.Resampling.BICUBIC)
        scene.paste(head, (x - head_size // 2, y - head_size // 2), head)
    return scene


def preprocess_image(image, detector, detect_faces=True):
    """Return the `PreprocessingResult` of one PIL image."""
    sample = Sample("a", face=ImageSource.from_array(np.asarray(image.convert("RGB"))))
    return preprocess_samples([sample], Cache(), Detectors(detector, detect_faces=detect_faces))


def find_dominant_face(image, detector, detect_faces=True):
    """Return the preprocessed face source of one PIL image."""
    return preprocess_image(image, detector, detect_faces).samples[0].face


def correlate_faces(first_face, second_face):
    """Return the Pearson correlation of two face crops."""
    return np.corrcoef(load_faces([first_face, second_face], 40, Cache()).reshape(2, -1))[0, 1]
