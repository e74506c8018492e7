"""Previews of indexed faces and enrolled samples.

A preview is always encoded again from a file whose digest matches the recorded one, so a file's own
bytes and metadata never leave the server. Any other file gets a placeholder.
"""

import io
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from fastapi import Response

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.core.sample import Box, ImageSource
from persid.formats.embeddings import Embedding
from persid.inference.embedding import Embedder
from persid.inference.galleries import EnrolledSample
from persid.inference.model import Model
from persid.inference.stored_embeddings import check_file_unchanged, load_face_thumbnails
from persid.media.audio import index_audio_file
from persid.media.face_crops import load_faces
from persid.media.image_decoder import decode_image
from persid.media.media_type import probe_video
from persid.report.previews import encode_face, encode_voice

PREVIEW_RESPONSES: dict[int | str, dict[str, object]] = {
    200: {
        "description": "The preview, or an SVG placeholder if the file is missing or has changed.",
        "content": {"image/jpeg": {}, "audio/flac": {}, "image/svg+xml": {}},
    }
}

_THUMBNAIL_SIZE = 160
_PHOTO_SIZE = 1600
_CACHED_FILE_COUNT = 512
_PLACEHOLDER = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 80 80" width="160" height="160" '
    'fill="#aab2bd"><circle cx="40" cy="31" r="14"/><path d="M13 80a27 29 0 0 1 54 0z"/></svg>'
)


def create_placeholder() -> Response:
    """Return a placeholder silhouette for media that cannot be shown."""
    return Response(_PLACEHOLDER, media_type="image/svg+xml")


class ThumbnailCache:
    """Thumbnails of indexed faces. All the faces of a file are cropped in one decoding pass."""

    def __init__(self, get_model: Callable[[], Model]) -> None:
        """Create a cache. `get_model` supplies the model that finds a face in a video again."""
        self._get_model = get_model
        self._encode_cached = lru_cache(_CACHED_FILE_COUNT)(self._encode_thumbnails)

    def create_response(self, row: Embedding, file_rows: Sequence[Embedding]) -> Response:
        """Return the thumbnail of `row`, which is one of its file's `file_rows`."""
        try:
            stat = Path(row.file or "").stat()
            thumbnails = self._encode_cached(tuple(file_rows), stat.st_size, stat.st_ctime_ns)
        except PersidError, OSError:
            return create_placeholder()
        return Response(thumbnails[file_rows.index(row)], media_type="image/jpeg")

    def _encode_thumbnails(self, rows: tuple[Embedding, ...], *file_version: int) -> list[bytes]:
        """Return a JPEG for each of `rows`. `file_version` only serves as part of the cache key."""
        is_video = rows[0].time is not None
        embedder = (
            Embedder.from_context(self._get_model().inference_context, "face") if is_video else None
        )
        return list(map(encode_face, load_face_thumbnails(rows, _THUMBNAIL_SIZE, embedder)))


def create_photo_preview(row: Embedding) -> Response:
    """Return the whole photo that holds the face `row`, at a size for a screen."""
    try:
        image = decode_image(check_file_unchanged(row), _PHOTO_SIZE).image
    except PersidError:
        return create_placeholder()
    image.thumbnail((_PHOTO_SIZE, _PHOTO_SIZE))
    image.info.clear()
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return Response(file.getvalue(), media_type="image/jpeg")


def create_sample_preview(sample: EnrolledSample) -> Response:
    """Return the face crop or a speech clip of the enrolled `sample`."""
    if not (sample.file and sample.is_file_unchanged()):
        return create_placeholder()
    path, cache = Path(sample.file), Cache()
    try:
        if sample.modality == "voice":
            source = index_audio_file(path, cache)
            start = sample.start or 0.0
            segment = source.get_segment(start, (sample.end or source.duration) - start)
            return Response(encode_voice(segment, cache), media_type="audio/flac")
        if probe_video(path):  # The gallery records no position within a video's frames.
            return create_placeholder()
        face = ImageSource(sample.id, path, box=Box(*sample.box) if sample.box else None)
        thumbnail = encode_face(load_faces([face], _THUMBNAIL_SIZE, cache)[0])
        return Response(thumbnail, media_type="image/jpeg")
    except PersidError:
        return create_placeholder()
