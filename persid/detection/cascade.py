"""Face detection with the LBP cascade that scikit-image ships.

The cascade only accepts or rejects an upright window of 24 pixels; an accepted window is a vote.
A sparse scan of the image proposes regions, and each region is then scanned densely over sizes and
tilts. A face collects hundreds of votes whereas clutter collects a few, and the mean of the votes
is a much more stable box than any single vote.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from persid.core.registry import serializable
from persid.core.sample import Box
from persid.detection.faces import (
    THUMBNAIL_SIZE,
    TINY_IMAGE_SIZE,
    FaceDetection,
    Size,
    compute_area_fraction,
    is_crop_shaped,
    is_face_crop,
)
from persid.detection.lbp import WINDOW_SIZE, detect_windows
from persid.media.image_decoder import LazyImage
from persid.media.image_warping import scale_box, warp_box

_Window = NDArray[np.float64]  # shape (4,): the center's x and y, the size, and the tilt
_Votes = NDArray[np.float64]  # shape (votes, 4): one window per row


class _PyramidScan(NamedTuple):
    """A sliding-window scan, over pyramid levels whose longer side lies between two sizes."""

    max_size: int
    min_size: int
    stride: int
    tilts: tuple[float, ...]


_SCANS = (  # The later scans, for difficult and small faces, run only while no face is confident.
    _PyramidScan(max_size=560, min_size=0, stride=2, tilts=(0, -17, 17)),
    _PyramidScan(max_size=340, min_size=0, stride=1, tilts=(0, -10, 10, -20, 20)),
    _PyramidScan(max_size=1200, min_size=560, stride=2, tilts=(0, -17, 17)),
)
_THUMBNAIL_SCAN = _PyramidScan(max_size=THUMBNAIL_SIZE, min_size=0, stride=2, tilts=(0,))
_PYRAMID_FACTOR = 1.2
_MAX_PROPOSALS = 60
_MAX_GROUPED_VOTES = 5000

_TILTS = (-18.0, -12.0, -6.0, 0.0, 6.0, 12.0, 18.0)
_ZOOMS = tuple(1.08**step for step in range(-4, 5))
# The size in pixels of the patch around a proposal, scaled so that its window measures 24.
_PATCH_SIZE = 36
# The size of the region from which patches are resampled, without and with padding for rotation.
_REGION_SIZE, _PADDED_REGION_SIZE = 72, 96

_MIN_VOTES, _CONFIDENT_VOTES = 45, 130
# Votes for a face below this fraction of the longer side are discounted.
_TYPICAL_FACE_FRACTION = 0.07
_MIN_AREA_FRACTION, _MIN_THUMBNAIL_AREA_FRACTION = 0.06, 0.15

# The output box in window sizes. It lies between a square crop from brow to chin and a taller one
# that includes the hair, so that a model trained on either kind of crop can use it.
_BOX_WIDTH, _BOX_HEIGHT = 0.97, 1.08


@serializable("cascade")
@dataclass(frozen=True)
class Cascade:
    """A frontal face detector that needs no pretrained network and gives no landmarks."""

    @property
    def version(self) -> object:
        """A part of the cache key, which must change whenever the detections change."""
        return "cascade", 8

    @property
    def misses_crops(self) -> bool:
        """True, because the cascade needs context around a face."""
        return True

    def detect(self, image: LazyImage, is_video_frame: bool = False) -> list[FaceDetection]:
        """Return the confident faces in `image`, or else the best candidate, if there is one."""
        gray_image, scale = _convert_to_gray(image), image.initial.scale
        is_small_crop = max(gray_image.size) <= THUMBNAIL_SIZE and is_crop_shaped(gray_image.size)
        if is_small_crop and not _may_contain_smaller_face(gray_image):
            return []
        faces = [
            FaceDetection(
                _compute_box(votes),
                min(1, _compute_weighted_vote_count(votes, gray_image) / _CONFIDENT_VOTES),
            )
            for votes in _find_faces(gray_image, _SCANS[:1] if is_video_frame else _SCANS)
        ]
        if (
            faces
            and is_crop_shaped(gray_image.size)
            and _may_be_face_part(faces[0], gray_image.size)
        ):
            return []
        return [face._replace(box=scale_box(face.box, scale)) for face in faces]


def contains_face(image: LazyImage) -> bool:
    """Search `image` fully, even if it is a small crop, which `Cascade.detect` does not confirm."""
    return bool(_find_faces(_convert_to_gray(image), _SCANS))


def _convert_to_gray(image: LazyImage) -> Image.Image:
    return image.initial.image.getchannel("R")  # Skin is brightest, and least shaded, in red.


def _may_be_face_part(face: FaceDetection, size: Size) -> bool:
    """Return whether `face` may be an eye or nose of a crop. Small images are often crops."""
    is_uncertain, area_fraction = face.score < 1, compute_area_fraction(face.box, size)
    if max(size) <= TINY_IMAGE_SIZE:
        return is_uncertain or area_fraction < _MIN_THUMBNAIL_AREA_FRACTION
    if max(size) <= THUMBNAIL_SIZE:
        return is_uncertain and area_fraction < _MIN_THUMBNAIL_AREA_FRACTION
    return is_uncertain and area_fraction < _MIN_AREA_FRACTION


def _may_contain_smaller_face(gray_image: Image.Image) -> bool:
    """Return whether one sparse scan suggests a face that does not fill `gray_image`.

    Corpora contain thousands of crops, and a full search of each would take longer than training.
    """

    def is_smaller_face(votes: _Votes) -> bool:
        return not is_face_crop(_compute_box(votes), gray_image.size)

    proposals = _propose_windows(_scan_pyramid(gray_image, _THUMBNAIL_SCAN))
    vote_sets = (
        _collect_sparse_votes(gray_image, proposal)
        for proposal in proposals
        if is_smaller_face(proposal[None])
    )
    return any(len(votes) >= _MIN_VOTES // 6 and is_smaller_face(votes) for votes in vote_sets)


def _find_faces(gray_image: Image.Image, scans: Iterable[_PyramidScan]) -> list[_Votes]:
    """Return the votes of each face in `gray_image`, in descending order of face size."""
    candidates: list[tuple[float, _Votes]] = []
    for scan in scans:
        for proposal in _propose_windows(_scan_pyramid(gray_image, scan)):
            if not any(
                weight >= _CONFIDENT_VOTES and _is_same_face(proposal, votes.mean(axis=0))
                for weight, votes in candidates
            ):
                votes = _refine_proposal(gray_image, proposal)
                candidates.append((_compute_weighted_vote_count(votes, gray_image), votes))
        if any(weight >= _CONFIDENT_VOTES for weight, _ in candidates):
            break
    faces: list[_Votes] = []
    for weight, votes in sorted(candidates, key=lambda candidate: -candidate[0]):
        if weight >= (_CONFIDENT_VOTES if faces else _MIN_VOTES) and not any(
            _is_same_face(votes.mean(axis=0), face.mean(axis=0)) for face in faces
        ):
            faces.append(votes)
    return sorted(faces, key=lambda votes: -votes[:, 2].mean())


def _compute_weighted_vote_count(votes: _Votes, gray_image: Image.Image) -> float:
    """Count `votes`, discounting small windows, of which many more are accepted by chance."""
    size_fraction = float(votes[:, 2].mean()) / max(gray_image.size) if len(votes) else 0.0
    return len(votes) * min(1.25, size_fraction / _TYPICAL_FACE_FRACTION)


def _propose_windows(votes: _Votes) -> Iterator[_Window]:
    """Group similar `votes`, and yield the mean of each group, starting with the largest."""
    groups: list[list[_Window]] = []
    for vote in votes[:_MAX_GROUPED_VOTES]:
        group = next((group for group in groups if _is_same_window(vote, group[0])), None)
        if group is None:
            groups.append([vote])
        else:
            group.append(vote)
    for group in sorted(groups, key=len, reverse=True)[:_MAX_PROPOSALS]:
        yield np.mean(group, axis=0)


def _refine_proposal(gray_image: Image.Image, proposal: _Window) -> _Votes:
    """Collect votes near `proposal`, recentering on their mean so that its offset has no effect."""
    votes = _collect_sparse_votes(gray_image, proposal)
    for min_votes in (_MIN_VOTES // 10, _MIN_VOTES // 2):
        if len(votes) < min_votes:
            break
        votes = _collect_votes(gray_image, votes.mean(axis=0), _TILTS, _ZOOMS)
    return votes


def _is_same_window(first_window: _Window, second_window: _Window) -> bool:
    distance = math.hypot(first_window[0] - second_window[0], first_window[1] - second_window[1])
    return bool(
        distance < 0.25 * max(first_window[2], second_window[2])
        and 2 / 3 < first_window[2] / second_window[2] < 3 / 2
    )


def _is_same_face(window: _Window, face: _Window) -> bool:
    return bool(math.hypot(window[0] - face[0], window[1] - face[1]) < 0.5 * face[2])


def _compute_box(votes: _Votes) -> Box:
    x, y, size, tilt = votes.mean(axis=0).tolist()
    return Box.from_center(x, y, _BOX_WIDTH * size, _BOX_HEIGHT * size, tilt)


def _scan_pyramid(gray_image: Image.Image, scan: _PyramidScan) -> _Votes:
    views, poses = [], []
    level, zoom = gray_image, min(1.0, scan.max_size / max(gray_image.size))
    while (
        max(gray_image.size) * zoom > scan.min_size
        and min(gray_image.size) * zoom >= 0.8 * WINDOW_SIZE
    ):
        size = (round(gray_image.width * zoom), round(gray_image.height * zoom))
        level = level.resize(size, Image.Resampling.BICUBIC)
        padded_level = _pad_edges(np.asarray(level))
        for tilt in scan.tilts:
            rotated_level = tilt and Image.fromarray(padded_level).rotate(
                tilt, Image.Resampling.BILINEAR, True
            )
            views.append(np.asarray(rotated_level or padded_level))
            poses.append((1 / zoom, tilt, 1))
        zoom /= _PYRAMID_FACTOR
    return _scan_views(views, poses, scan.stride, complex(*gray_image.size) / 2)


def _pad_edges(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Replicate the border of `pixels`, so that faces at the edge are detected."""
    rows, columns = (np.arange(-4, length + 4) for length in pixels.shape)
    return pixels.take(rows, 0, mode="clip").take(columns, 1, mode="clip")


def _collect_sparse_votes(gray_image: Image.Image, proposal: _Window) -> _Votes:
    return _collect_votes(gray_image, proposal, _TILTS[1::2], _ZOOMS[1::2])


def _collect_votes(
    gray_image: Image.Image, proposal: _Window, tilts: Sequence[float], zooms: tuple[float, ...]
) -> _Votes:
    """Test every window near `proposal` and its mirror image, which cancels the cascade's bias."""
    x, y, size, base_tilt = proposal.tolist()
    extent = size * _PATCH_SIZE / WINDOW_SIZE * max(_ZOOMS) * _PADDED_REGION_SIZE / _REGION_SIZE
    box = Box.from_center(x, y, extent, extent, base_tilt)
    region = warp_box(gray_image, box, (_PADDED_REGION_SIZE, _PADDED_REGION_SIZE))
    inner_slice = slice(
        (_PADDED_REGION_SIZE - _REGION_SIZE) // 2, (_PADDED_REGION_SIZE + _REGION_SIZE) // 2
    )
    rotated_regions = [np.asarray(region.rotate(tilt, Image.Resampling.BICUBIC)) for tilt in tilts]
    regions, matrices = (
        np.array(rotated_regions, np.float32)[:, None, inner_slice, inner_slice],
        _build_resizers(zooms),
    )
    patches = np.rint(matrices @ regions @ matrices.mT).clip(0, 255).astype(np.uint8)
    views = np.stack([patches, patches[..., ::-1]], axis=2).reshape(-1, _PATCH_SIZE, _PATCH_SIZE)
    poses = [
        (size * zoom / WINDOW_SIZE, base_tilt + tilt, flip)
        for tilt in tilts
        for zoom in zooms
        for flip in (1, -1)
    ]
    return _scan_views(list(views), poses, 1, complex(x, y))


@cache
def _build_resizers(zooms: tuple[float, ...]) -> NDArray[np.float32]:
    """Return a matrix for each of `zooms` that resizes a region's center to a patch, in 1-D."""
    identity = Image.fromarray(np.eye(_REGION_SIZE, dtype=np.float32))
    margins = [_REGION_SIZE * (1 - zoom / max(_ZOOMS)) / 2 for zoom in zooms]
    boxes = [(0, margin, _REGION_SIZE, _REGION_SIZE - margin) for margin in margins]
    size = _REGION_SIZE, _PATCH_SIZE
    return np.array([identity.resize(size, Image.Resampling.BICUBIC, box) for box in boxes])


def _scan_views(
    views: Sequence[NDArray[np.uint8]],
    poses: Sequence[tuple[float, float, int]],
    stride: int,
    center: complex,
) -> _Votes:
    """Return the accepted windows of `views`, in pixels of the image.

    Each view is centered on `center`. Its pose is its scale in image pixels per view pixel, its
    tilt, and -1 if it is mirrored or else 1.
    """
    view_indices, x, y = detect_windows(views, stride).T
    scale, tilt, flip = np.reshape(poses, (-1, 3))[view_indices.astype(int)].T
    centers = center + scale * np.exp(1j * np.radians(tilt)) * (flip * x + 1j * y)
    return np.column_stack([centers.real, centers.imag, WINDOW_SIZE * scale, tilt])
