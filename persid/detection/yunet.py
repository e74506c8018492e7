"""Multi-scale face and landmark detection with YuNet.

The network detects faces of about 10 to 300 pixels, and is accurate only on upright ones, so
detection has two stages. Passes over the whole image propose regions. Each region is then warped
upright and detected again, which confirms the face and locates its landmarks, unless the first pass
already had such an input. Other scales and rotations are tried only if they may find more faces.

Points are complex numbers, x + iy, in pixels of the original image. Angles are in degrees.
"""

import cmath
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from persid.core.registry import serializable
from persid.core.sample import Box, Landmarks
from persid.detection.faces import FaceDetection
from persid.media.face_crops import ALIGNED_FACE_SIZE, ARCFACE_TEMPLATE, compute_alignment_box
from persid.media.image_decoder import LazyImage
from persid.media.image_warping import downscale_image
from persid.onnx_models.weights import YUNET
from persid.onnx_models.yunet import POINTS, SCORE, SIZE, Detections, compute_overlaps, run_yunet

_MIN_ANCHOR_SCORE = 0.25
_MIN_RETRY_PROPOSAL_SCORE = 0.5  # A weaker proposal is refined only once.
_ACCEPT_SCORE = 0.75
_RETRY_ACCEPT_SCORE = 0.82  # The threshold is higher because a retry also adds false positives.
_CONFIDENT_SCORE = 0.88
_UPRIGHT_SCORE = 0.9  # An inverted or strongly rotated face can score up to this.
_MAX_RESIDUAL_TILT = 6
_MAX_PROPOSALS = 2000
_FALLBACK_ROTATIONS = (90, -90, 180, 45, -45)

# Sizes in pixels of the network's input.
_INITIAL_SIZE, _VIDEO_FRAME_SIZE, _MAX_SIZE = 512, 640, 4096  # The image's longer side.
_CLOSE_UP_SIZE, _CLOSE_UP_MARGIN = 96, 32  # The sizes in the pass for a face that fills the image.
_MIN_FACE_SIZE, _RELIABLE_FACE_SIZE, _MAX_FACE_SIZE = 12, 24, 200
_TILE_SIZE, _TILE_OVERLAP = 1280, 256
_REGION_SIZE = 128
_REGION_FACE_SIZE, _RETRY_FACE_SIZE = 72, 92  # The face's height within a region.
_ACCURATE_FACE_SIZES = (48, 128)  # The range in which landmarks are as accurate as in a region.

# The first zoom detects most faces that are large enough to identify, and the second detects all.
_DEFAULT_ZOOM, _MAX_ZOOM = 0.5, 0.75

_FILL_LEVEL, _DARK_LEVEL = 128, 100  # Gray levels.

# The output box, and its downward offset, relative to the aligned face. These match the cascade's
# framing, so that a model trained with one detector also works with the other.
_BOX_WIDTH, _BOX_HEIGHT, _BOX_OFFSET = 0.86, 0.96, 0.066


@serializable("yunet")
@dataclass(frozen=True)
class YuNet:
    """The YuNet face detector, whose weights file has the checksum `sha256`."""

    sha256: str = YUNET.sha256

    @property
    def version(self) -> object:
        """A part of the cache key, which must change whenever the detections change."""
        return self.sha256, 6

    @property
    def misses_crops(self) -> bool:
        """False, because a dedicated pass detects a face that fills the image."""
        return False

    def detect(self, image: LazyImage, is_video_frame: bool = False) -> list[FaceDetection]:
        """Return the faces in `image`, at one scale and upright only if `is_video_frame`."""
        # Tracking compares boxes between frames, so every face of a video is refined equally.
        face_search = _FaceSearch(image, self.sha256, always_refine=is_video_frame)
        if is_video_frame:
            face_search.search_coarse_scales(
                0, min(1.0, _VIDEO_FRAME_SIZE / face_search.image_size)
            )
        else:
            face_search.search_image()
        return [face.to_detection() for face in face_search.faces]

    def redetect(self, image: LazyImage, detection: FaceDetection) -> FaceDetection | None:
        """Return the face in `image` near `detection`, without searching the rest of the image."""
        box, score, landmarks = detection
        points = np.array([complex(*point) for point in landmarks or ()])
        proposal = FaceCandidate(score, complex(*box.center), box.height, points, box.tilt)
        face = _FaceSearch(image, self.sha256).refine_detection(proposal)
        return face.to_detection() if face and face.score > _ACCEPT_SCORE else None

    def locate_landmarks(self, image: LazyImage, box: Box | None) -> Landmarks:
        """Return the landmarks of the face in `box`, or in the whole image if `box` is None.

        If no face is detected there, the result is the template's positions within the box.
        """
        box = box or Box(0, 0, *image.size)
        center = complex(*box.center)
        face = detect_in_region(image, center, max(box.width, box.height), box.tilt, self.sha256)
        if face and (face := _FaceSearch(image, self.sha256).redetect_face(face)):
            return face.landmarks
        scale_rotation = compute_rotation(box.tilt) * box.width / _BOX_WIDTH
        offsets = np.array(ARCFACE_TEMPLATE) / ALIGNED_FACE_SIZE - complex(0.5, 0.5 + _BOX_OFFSET)
        return FaceCandidate(
            0, center, box.height, center + scale_rotation * offsets, box.tilt
        ).landmarks


@dataclass(frozen=True, eq=False)
class FaceCandidate:
    """One output of the network, mapped to the coordinates of the original image."""

    score: float
    center: complex
    size: float  # The longer side of the network's box.
    points: NDArray[np.complex128]  # The landmarks.
    view_tilt: float  # The rotation of the network's input.
    view_size: float = 0.0  # `size` in pixels of the network's input

    @cached_property
    def landmarks(self) -> Landmarks:
        """The landmarks as rounded (x, y) pairs."""
        return tuple((round(point.real, 2), round(point.imag, 2)) for point in self.points.tolist())

    @cached_property
    def alignment_box(self) -> Box:
        """The square that alignment maps to the encoder's input."""
        return compute_alignment_box(self.landmarks)

    @property
    def residual_tilt(self) -> float:
        """The estimated tilt within the network's input; the landmarks show only a third of it."""
        landmark_tilt = (self.alignment_box.tilt - self.view_tilt + 180) % 360 - 180
        return min(max(3 * landmark_tilt, -30), 30)

    @property
    def is_accurate(self) -> bool:
        """Whether the face was upright in the network's input, at a size that is accurate."""
        return (
            self.score > _UPRIGHT_SCORE
            and abs(self.residual_tilt) <= _MAX_RESIDUAL_TILT
            and _ACCURATE_FACE_SIZES[0] <= self.view_size <= _ACCURATE_FACE_SIZES[1]
        )

    def to_detection(self) -> FaceDetection:
        """Return this candidate with the box that all detectors share."""
        return FaceDetection(_compute_face_box(self.alignment_box), self.score, self.landmarks)

    def is_same_face(self, other: FaceCandidate) -> bool:
        """Return whether the center of `other` is close enough for it to be this face."""
        return abs(self.center - other.center) < 0.35 * max(self.size, other.size)


@dataclass
class _FaceSearch:
    """The search of one image, which accumulates the confirmed `faces`."""

    image: LazyImage
    sha256: str
    always_refine: bool = False
    faces: list[FaceCandidate] = field(default_factory=list)

    @property
    def image_size(self) -> float:
        return max(self.image.size)

    @property
    def has_confident_face(self) -> bool:
        return any(face.score > _CONFIDENT_SCORE for face in self.faces)

    def search_image(self) -> None:
        """Search at the initial zoom, and then at the higher ones that `select_zoom` returns.

        Until a score exceeds `_CONFIDENT_SCORE`, the initial search is repeated with gamma
        correction and at each of `_FALLBACK_ROTATIONS`.
        """
        zoom = min(_DEFAULT_ZOOM, _INITIAL_SIZE / self.image_size)
        self.search_coarse_scales(0, zoom)
        if not self.has_confident_face:
            self.confirm_proposals(
                propose_regions(self.image, zoom, 0, 0, self.sha256, brighten=True)
            )
        best_rotation = 0
        for rotation in _FALLBACK_ROTATIONS:
            if not self.has_confident_face:
                # Rotations multiply the false positives, so only a confident face is accepted.
                rotated_zoom = zoom if rotation % 90 == 0 else zoom / 2
                self.search_coarse_scales(rotation, rotated_zoom, _CONFIDENT_SCORE)
                best_rotation = rotation if self.has_confident_face else 0
        while (next_zoom := min(self.select_zoom(), _MAX_SIZE / self.image_size)) > 1.3 * zoom:
            zoom = next_zoom
            self.confirm_proposals(propose_regions(self.image, zoom, best_rotation, 0, self.sha256))

    def search_coarse_scales(
        self, rotation: int, zoom: float, min_score: float = _ACCEPT_SCORE
    ) -> None:
        """Search for the faces that are detectable at `zoom`, and for all larger ones."""
        close_up_zoom = _CLOSE_UP_SIZE / self.image_size
        if zoom > close_up_zoom:
            proposals = propose_regions(self.image, zoom, rotation, 0, self.sha256)
            self.confirm_proposals(proposals, min_score)
        if not self.has_confident_face or zoom * min(self.image.size) > _MAX_FACE_SIZE:
            proposals = propose_regions(
                self.image, close_up_zoom, rotation, _CLOSE_UP_MARGIN, self.sha256
            )
            self.confirm_proposals(proposals, min_score)

    def select_zoom(self) -> float:
        """Return the next zoom, which is higher for smaller and more numerous faces so far."""
        sizes = [face.size for face in self.faces]
        if not sizes:  # A thumbnail is upscaled.
            return max(_DEFAULT_ZOOM, min(2.0, _INITIAL_SIZE / self.image_size))
        is_portrait = len(sizes) == 1 or (len(sizes) == 2 and max(sizes) > self.image_size / 6)
        if is_portrait:
            max_zoom = min(_DEFAULT_ZOOM, 2 * _INITIAL_SIZE / self.image_size)
            zoom = min(_MIN_FACE_SIZE / (max(sizes) / 10), max_zoom)
        else:
            zoom = min(_RELIABLE_FACE_SIZE / min(max(sizes) / 10, min(sizes) / 3), _MAX_ZOOM)
        # Faces near the detection limit suggest that there are more below it.
        return max(zoom, min(_RELIABLE_FACE_SIZE / min(sizes), 2.0))

    def confirm_proposals(
        self, proposals: Iterable[FaceCandidate], min_score: float = _ACCEPT_SCORE
    ) -> None:
        """Refine `proposals`, and add those above `min_score` with non-maximum suppression."""
        for proposal in sorted(proposals, key=lambda proposal: -proposal.score)[:_MAX_PROPOSALS]:
            if any(
                face.score > _CONFIDENT_SCORE and face.is_same_face(proposal) for face in self.faces
            ):
                continue
            is_final = proposal.is_accurate and not self.always_refine
            face = proposal if is_final else self.refine_detection(proposal)
            if face and face.score > min_score:
                duplicates = [
                    other_face for other_face in self.faces if other_face.is_same_face(face)
                ]
                if all(face.score > other_face.score for other_face in duplicates):
                    self.faces = [
                        face,
                        *(other_face for other_face in self.faces if other_face not in duplicates),
                    ]

    def refine_detection(self, proposal: FaceCandidate) -> FaceCandidate | None:
        """Detect `proposal` upright, retry and rotate it if uncertain, and remove residual tilt."""
        face = self.redetect_face(proposal)
        if (
            not face
            and proposal.score < _MIN_RETRY_PROPOSAL_SCORE
            and not self.is_at_edge(proposal)
        ):
            return None
        if not face or face.score < _CONFIDENT_SCORE:
            retried_face = self.redetect_face(face or proposal, is_retry=True)
            if retried_face and (
                retried_face.score > _RETRY_ACCEPT_SCORE or self.is_at_edge(retried_face)
            ):
                face = _select_best_candidate(face, retried_face)
        if face and _ACCEPT_SCORE < face.score < _UPRIGHT_SCORE:
            rotated_face = _select_best_candidate(
                *(self.redetect_face(face, roll) for roll in (180, 30, -30))
            )
            if rotated_face and rotated_face.score > max(_CONFIDENT_SCORE, face.score + 0.01):
                face = rotated_face
        if face and face.score > _ACCEPT_SCORE and abs(face.residual_tilt) > _MAX_RESIDUAL_TILT:
            leveled_face = self.redetect_face(face)
            if leveled_face and leveled_face.score > max(_ACCEPT_SCORE, face.score - 0.02):
                face = leveled_face
        return face

    def redetect_face(
        self, face: FaceCandidate, rotation: int = 0, is_retry: bool = False
    ) -> FaceCandidate | None:
        """Detect `face` in its own region, warped upright and then rotated by `rotation`."""
        tilt = face.view_tilt + face.residual_tilt + rotation
        return detect_in_region(self.image, face.center, face.size, tilt, self.sha256, is_retry)

    def is_at_edge(self, face: FaceCandidate) -> bool:
        (x, y), (width, height) = (face.center.real, face.center.imag), self.image.size
        return min(x, y, width - x, height - y) < face.size / 2


def propose_regions(
    image: LazyImage, zoom: float, rotation: int, margin: int, sha256: str, brighten: bool = False
) -> Iterator[FaceCandidate]:
    """Yield the faces that are tilted clockwise by about `rotation`, from `image` at `zoom`.

    The image is padded by `margin` pixels, and processed in tiles that bound the memory. With
    `brighten`, a dark image is gamma-corrected and any other image yields nothing.
    """
    resized_image, scale, _ = image.decode_at_zoom(zoom)
    factor = max(1, round(1 / (zoom * scale)))
    if 0.85 < factor * zoom * scale < 1.15:  # An integer factor is several times faster.
        resized_image, zoom = resized_image.reduce(factor), 1 / (factor * scale)
    else:
        size = math.ceil(image.size[0] * zoom), math.ceil(image.size[1] * zoom)
        resized_image = downscale_image(resized_image, size)
    if rotation:
        fill_color = (_FILL_LEVEL,) * 3
        resized_image = resized_image.rotate(
            rotation, Image.Resampling.BILINEAR, expand=True, fillcolor=fill_color
        )
    pixels = np.asarray(resized_image)
    if brighten:
        if pixels.mean() > _DARK_LEVEL:
            return
        pixels = _brighten_pixels(pixels, pixels.mean())
    height, width = pixels.shape[:2]
    padded_shape = [32 * math.ceil((length + 2 * margin) / 32) for length in (height, width)]
    padded_pixels = np.full([*padded_shape, 3], _FILL_LEVEL, np.uint8)
    top, left = (padded_pixels.shape[0] - height) // 2, (padded_pixels.shape[1] - width) // 2
    padded_pixels[top : top + height, left : left + width] = pixels
    image_center, scale_rotation = complex(*image.size) / 2, compute_rotation(rotation) / zoom
    for rows in _split_into_tiles(padded_pixels.shape[0]):
        for columns in _split_into_tiles(padded_pixels.shape[1]):
            origin = complex(left + width / 2 - columns.start, top + height / 2 - rows.start)
            yield from _detect_candidates(
                padded_pixels[rows, columns], origin, image_center, scale_rotation, sha256
            )


def detect_in_region(
    image: LazyImage, center: complex, size: float, tilt: float, sha256: str, is_retry: bool = False
) -> FaceCandidate | None:
    """Detect the face at `center`, rescaled to the size at which the network is most accurate.

    A retry is magnified and brightened, for a face that is in shadow or cut off by the edge.
    """
    scale = size / (_RETRY_FACE_SIZE if is_retry else _REGION_FACE_SIZE)
    box = Box.from_center(
        center.real, center.imag, _REGION_SIZE * scale, _REGION_SIZE * scale, tilt
    )
    pixels = np.asarray(image.crop_square(box, _REGION_SIZE, _FILL_LEVEL))
    if is_retry:
        inner_slice = slice(_REGION_SIZE * 3 // 8, _REGION_SIZE * 5 // 8)
        pixels = _brighten_pixels(pixels, np.quantile(pixels[inner_slice, inner_slice], 0.3))
    origin = _REGION_SIZE * (0.5 + 0.5j)
    faces = _detect_candidates(pixels, origin, center, compute_rotation(tilt) * scale, sha256)
    return next((face for face in faces if abs(face.center - center) < 0.35 * size), None)


def compute_rotation(degrees: float) -> complex:
    """Return the unit complex number that rotates by `degrees`."""
    return cmath.rect(1, math.radians(degrees))


def _detect_candidates(
    pixels: NDArray[np.uint8],
    origin: complex,
    center: complex,
    scale_rotation: complex,
    sha256: str,
) -> Iterator[FaceCandidate]:
    """Run the network, and yield one candidate per face in descending order of score.

    A point p of `pixels` maps to `center + scale_rotation * (p - origin)` in the original image.
    """
    detections = run_yunet(pixels, _MIN_ANCHOR_SCORE, sha256)
    while len(detections):
        is_same_face = compute_overlaps(detections[0], detections) > 0.5
        is_same_face[0] = True
        yield _average_anchors(detections[is_same_face], origin, center, scale_rotation)
        detections = detections[~is_same_face]


def _average_anchors(
    anchors: Detections, origin: complex, center: complex, scale_rotation: complex
) -> FaceCandidate:
    """Return the score-weighted mean of one face's `anchors`, which is more stable than one."""
    weights = anchors[:, SCORE] ** 8
    mean = weights @ anchors / weights.sum()
    points = center + scale_rotation * (mean[POINTS].view(np.complex128) - origin)
    score, view_size = float(anchors[0, SCORE]), float(mean[SIZE].max())
    view_tilt = math.degrees(cmath.phase(scale_rotation))
    return FaceCandidate(
        score, complex(points[0]), view_size * abs(scale_rotation), points[1:], view_tilt, view_size
    )


def _brighten_pixels(pixels: NDArray[np.uint8], level: float) -> NDArray[np.uint8]:
    """Apply the gamma correction that raises the gray `level` to `_DARK_LEVEL`."""
    gamma = math.log(_DARK_LEVEL / 255) / math.log(min(max(level, 4), _DARK_LEVEL) / 255)
    return np.asarray((255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8)[pixels])


def _split_into_tiles(length: int) -> list[slice]:
    tile_count = max(1, math.ceil((length - _TILE_OVERLAP) / (_TILE_SIZE - _TILE_OVERLAP)))
    stride = 32 * math.ceil((length - _TILE_OVERLAP) / tile_count / 32)
    return [
        slice(index * stride, (index + 1) * stride + _TILE_OVERLAP) for index in range(tile_count)
    ]


def _select_best_candidate(*faces: FaceCandidate | None) -> FaceCandidate | None:
    return max(filter(None, faces), key=lambda face: face.score, default=None)


def _compute_face_box(alignment_box: Box) -> Box:
    size, tilt = alignment_box.width, alignment_box.tilt
    center = complex(*alignment_box.center) + 1j * compute_rotation(tilt) * _BOX_OFFSET * size
    return Box.from_center(center.real, center.imag, _BOX_WIDTH * size, _BOX_HEIGHT * size, tilt)
