"""Cluttered backgrounds on which the accuracy and performance scripts place faces."""

import functools

import numpy as np
import skimage.data
from PIL import Image, ImageDraw

from persid.core.sample import Box

SCENE_SIZE = (1600, 1200)


@functools.cache
def _load_textures():
    """Return photos without people, which scikit-image ships."""
    names = ("brick", "grass", "gravel", "coffee", "rocket", "coins", "page", "text", "moon")
    return [Image.fromarray(getattr(skimage.data, name)()).convert("RGB") for name in names]


def render_clutter(generator):
    """Return an image of `SCENE_SIZE` that is covered with random textures and shapes."""
    textures = _load_textures()
    scene = textures[generator.integers(len(textures))].resize(SCENE_SIZE)
    drawing_context = ImageDraw.Draw(scene)
    for _ in range(80):
        left, top = generator.integers(-100, SCENE_SIZE).tolist()
        width, height = generator.integers(20, 420, 2).tolist()
        if shape_index := generator.integers(6):
            draw_shape = (drawing_context.ellipse, drawing_context.rectangle, drawing_context.line)[
                shape_index % 3
            ]
            color = tuple(generator.integers(0, 256, 3).tolist())
            draw_shape((left, top, left + width, top + height), fill=color, width=6)
        else:
            texture = textures[generator.integers(len(textures))]
            scene.paste(texture.resize((width, height)), (left, top))
    return scene


def paste_face(face, scene, generator, max_tilt):
    """Paste `face` into `scene` at a random position, size and tilt, and return its box."""
    zoom = generator.uniform(130, 420) / face.width
    size = (round(face.width * zoom), round(face.height * zoom))
    tilt = generator.uniform(-max_tilt, max_tilt)
    rotated_face = (
        face.convert("RGBA").resize(size).rotate(-tilt, Image.Resampling.BICUBIC, expand=True)
    )
    left, top = generator.integers(0, np.subtract(SCENE_SIZE, rotated_face.size)).tolist()
    scene.paste(rotated_face, (left, top), rotated_face)
    return Box.from_center(
        left + rotated_face.width / 2, top + rotated_face.height / 2, *size, tilt
    )
