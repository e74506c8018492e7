"""Synthetic faces: proportions define a person; lighting, pose and noise define a session."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

IMAGE_SIZE = 80
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Appearance:
    """The parameters that are constant for a person."""

    shape: Floats  # (16,) proportions, from -1 to 1
    skin: Floats  # (3,)
    hair: Floats  # (3,)
    skin_marks: Floats  # (marks, 4): x, y, radius, darkness
    shading_waves: Floats  # (waves, 3): two frequencies and a phase of the skin's shading


@dataclass(frozen=True)
class Scene:
    """The parameters that are constant for a session."""

    background: Floats  # (IMAGE_SIZE, IMAGE_SIZE, 3)
    tint: Floats  # (3,)
    light_gradients: Floats  # (2,) the horizontal and vertical brightness gradients
    pose: Floats  # (5,) roll, yaw, zoom and two shifts, from -1 to 1
    hairline_offset: float
    noise: float


def sample_appearance(generator: Generator) -> Appearance:
    """Sample a random person's appearance."""
    return Appearance(
        shape=_sample_uniform(generator, -1, 1, 16),
        skin=np.array([0.85, 0.66, 0.55], np.float32) * _sample_uniform(generator, 0.65, 1.05, 1),
        hair=np.array([0.45, 0.33, 0.22], np.float32) * _sample_uniform(generator, 0.2, 1.1, 1),
        skin_marks=_sample_uniform(
            generator, [-0.45, -0.35, 0.025, 0.1], [0.45, 0.6, 0.06, 0.4], (5, 4)
        ),
        shading_waves=_sample_uniform(generator, [-14, -14, 0], [14, 14, 2 * np.pi], (6, 3)),
    )


def sample_scene(generator: Generator) -> Scene:
    """Sample a random session's imaging conditions."""
    patches = Image.fromarray(
        generator.integers(70, 220, (3, 3, 1)).astype(np.uint8).repeat(3, axis=2)
    )
    background = (
        np.asarray(patches.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC), np.float32)
        / 255
    )
    return Scene(
        background=np.asarray(background * _sample_uniform(generator, 0.8, 1.1, 3), np.float32),
        tint=_sample_uniform(generator, 0.9, 1.1, 3) * _sample_uniform(generator, 0.7, 1.15, 1),
        light_gradients=_sample_uniform(generator, [-0.45, -0.25], [0.45, 0.25], 2),
        pose=_sample_uniform(generator, -1, 1, 5),
        hairline_offset=generator.uniform(-0.06, 0.06),
        noise=generator.uniform(0.005, 0.03),
    )


def render_face(appearance: Appearance, scene: Scene, generator: Generator) -> NDArray[np.uint8]:
    """Render `appearance` in `scene` as a square RGB image, with random expression and jitter."""
    roll, yaw, zoom, shift_x, shift_y = (
        0.65 * scene.pose + 0.35 * _sample_uniform(generator, -1, 1, 5)
    ).tolist()
    smile, gaze, blink = generator.uniform(-1, 1, 3).tolist()
    shape = appearance.shape.tolist()
    grid_y, grid_x = np.meshgrid(
        *[np.linspace(-1, 1, IMAGE_SIZE, dtype=np.float32)] * 2, indexing="ij"
    )
    cos, sin = float(np.cos(0.2 * roll)), float(np.sin(0.2 * roll))
    x = (cos * grid_x + sin * grid_y) / (1 + 0.1 * zoom) - 0.08 * shift_x
    y = (cos * grid_y - sin * grid_x) / (1 + 0.1 * zoom) - 0.08 * shift_y
    image = scene.background.copy()

    def blend_color(mask: Floats, color: Floats | float) -> None:
        image[...] += mask[..., None] * (color - image)

    width = 0.64 + 0.05 * shape[0]
    blend_color(_render_ellipse(x, y + 0.15, width + 0.1, 0.8 + 0.05 * shape[1]), appearance.hair)
    blend_color(_render_ellipse(x, y - 1, 0.36, 0.5), 0.75 * appearance.skin)
    head = _render_ellipse(
        x * (1 + (0.2 + 0.12 * shape[2]) * y.clip(0)), y - 0.05, width, 0.82 + 0.04 * shape[3]
    )
    hairline = -0.52 + 0.08 * shape[4] + scene.hairline_offset + 0.15 * shape[5] * x + 0.45 * x**2
    head *= ((y - hairline) * 25).clip(0, 1)
    x = x - 0.12 * yaw * (1 - (x / width) ** 2).clip(0)  # Yaw displaces the midline most.
    shade = (
        1
        - 0.3 * x**2
        + 0.025
        * sum(
            np.sin(frequency_x * x + frequency_y * y + phase)
            for frequency_x, frequency_y, phase in appearance.shading_waves
        )
    )
    for mark_x, mark_y, radius, darkness in appearance.skin_marks:
        shade *= 1 - darkness * _render_ellipse(x - mark_x, y - mark_y, radius, radius)
    blend_color(head, shade[..., None] * appearance.skin)

    eye_x, eye_y = np.abs(x) - (0.27 + 0.035 * shape[6]), y + 0.14 + 0.035 * shape[7]
    eye = _render_ellipse(
        eye_x, eye_y, 0.115 + 0.02 * shape[8], 0.055 + 0.012 * shape[9] + 0.01 * blink
    )
    blend_color(eye, 0.88)
    blend_color(
        eye * _render_ellipse(eye_x - 0.025 * gaze * np.sign(x), eye_y, 0.05, 0.055),
        0.5 * appearance.hair,
    )
    brow_y = eye_y + 0.14 + 0.02 * shape[10] + 0.22 * shape[11] * eye_x - 1.5 * eye_x**2
    blend_color(
        _render_ellipse(eye_x, brow_y, 0.15, 0.028 + 0.01 * shape[12]), 0.8 * appearance.hair
    )
    nose_y = y - 0.2 - 0.04 * shape[13]
    blend_color(
        0.3 * _render_ellipse(np.abs(x) - 0.07, nose_y + 0.14, 0.025, 0.17), 0.5 * appearance.skin
    )
    blend_color(
        0.7 * _render_ellipse(x, nose_y, 0.11 + 0.03 * shape[14], 0.035), 0.5 * appearance.skin
    )
    lips = _render_ellipse(
        x, y - 0.47 + (0.5 + 0.9 * smile) * x**2, 0.21 + 0.04 * shape[15], 0.05 + 0.01 * smile
    )
    blend_color(lips, appearance.skin * np.array([0.75, 0.5, 0.55], np.float32))

    image *= (1 + scene.light_gradients[0] * grid_x + scene.light_gradients[1] * grid_y)[
        ..., None
    ] * scene.tint
    image += scene.noise * generator.standard_normal(image.shape, np.float32)
    return np.asarray(np.rint(255 * image.clip(0, 1)), np.uint8)


def _render_ellipse(x: Floats, y: Floats, width: float, height: float) -> Floats:
    """Return the mask, antialiased over one pixel, of an ellipse centered at `x` = `y` = 0."""
    distance = np.sqrt((x / width) ** 2 + (y / height) ** 2)
    return np.asarray((0.5 + (1 - distance) * min(width, height) * IMAGE_SIZE / 3).clip(0, 1))


def _sample_uniform(
    generator: Generator,
    low: float | list[float],
    high: float | list[float],
    size: int | tuple[int, int],
) -> Floats:
    return generator.uniform(low, high, size).astype(np.float32)
