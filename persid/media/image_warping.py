"""Affine warps that extract the contents of a rotated box from an image."""

import math

import numpy as np
from PIL import Image

from persid.core.sample import Box


def scale_box(box: Box, factor: float) -> Box:
    """Return `box` with its position and size multiplied by `factor`."""
    return Box(
        box.left * factor, box.top * factor, box.width * factor, box.height * factor, box.tilt
    )


def warp_box(image: Image.Image, box: Box, size: tuple[int, int]) -> Image.Image:
    """Resample `box`, rotated clockwise about its center by its tilt, bicubically to `size`."""
    x, y = box.center
    radius = math.hypot(box.width, box.height) / 2 + 2
    left, top = math.floor(x - radius), math.floor(y - radius)
    region = _crop_with_edge_padding(image, left, top, math.ceil(x + radius), math.ceil(y + radius))
    # An affine transform has no anti-aliasing, so it is applied near the source resolution.
    factor = max(1, int(box.width / size[0] / 2))
    region = region.reduce(factor)
    width, height = (max(1, round(length / factor)) for length in (box.width, box.height))
    width, height = max(width, size[0]), max(height, size[1])
    x_step, y_step = box.width / factor / width, box.height / factor / height
    cos, sin = math.cos(math.radians(box.tilt)), math.sin(math.radians(box.tilt))
    a, b, d, e = cos * x_step, -sin * y_step, sin * x_step, cos * y_step
    c = (x - left) / factor - (a * width + b * height) / 2
    f = (y - top) / factor - (d * width + e * height) / 2
    upright_image = region.transform(
        (width, height), Image.Transform.AFFINE, (a, b, c, d, e, f), Image.Resampling.BICUBIC
    )
    return upright_image.resize(size, Image.Resampling.BICUBIC)


def _crop_with_edge_padding(
    image: Image.Image, left: int, top: int, right: int, bottom: int
) -> Image.Image:
    """Crop `image`, replicating its border pixels, because black padding would add an edge."""
    columns = np.arange(left, right).clip(0, image.width - 1)
    rows = np.arange(top, bottom).clip(0, image.height - 1)
    crop = image.crop((int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1))
    if crop.size == (len(columns), len(rows)):
        return crop
    return Image.fromarray(np.asarray(crop)[rows - rows[0]][:, columns - columns[0]])


def warp_square(image: Image.Image, box: Box, size: int, fill_level: int = 0) -> Image.Image:
    """Resample a square `box` bilinearly, with gray level `fill_level` outside the image.

    This takes a third of the time of `warp_box`.
    """
    (x, y), step = box.center, box.width / size
    cos, sin = math.cos(math.radians(box.tilt)), math.sin(math.radians(box.tilt))
    x_zoom = y_zoom = 1.0
    if step > 1.5:  # An affine transform has no anti-aliasing, so the region is downscaled first.
        radius = box.width / 2 * (abs(cos) + abs(sin)) + 2 * step
        left, top = max(0.0, x - radius), max(0.0, y - radius)
        right, bottom = min(image.width, x + radius), min(image.height, y + radius)
        if min(right - left, bottom - top) < 1:
            return Image.new("RGB", (size, size), (fill_level,) * 3)
        region_size = (math.ceil((right - left) / step), math.ceil((bottom - top) / step))
        image = downscale_image(image, region_size, (left, top, right, bottom))
        x_zoom, y_zoom = region_size[0] / (right - left), region_size[1] / (bottom - top)
        x, y = x - left, y - top
    a, b, d, e = (
        step * coefficient
        for coefficient in (cos * x_zoom, -sin * x_zoom, sin * y_zoom, cos * y_zoom)
    )
    matrix = (a, b, x * x_zoom - (a + b) * size / 2, d, e, y * y_zoom - (d + e) * size / 2)
    return image.transform(
        (size, size),
        Image.Transform.AFFINE,
        matrix,
        Image.Resampling.BILINEAR,
        fillcolor=(fill_level,) * 3,
    )


def downscale_image(
    image: Image.Image,
    size: tuple[int, int],
    region: tuple[float, float, float, float] | None = None,
) -> Image.Image:
    """Resize `region` of `image`, or all of it, to `size` with fast anti-aliasing."""
    return image.resize(size, Image.Resampling.BILINEAR, region, reducing_gap=1.0)
