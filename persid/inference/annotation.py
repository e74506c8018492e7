"""`--annotate`: copies of photos with each face's box and name drawn on them."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw

from persid.core.errors import UnreadableFileError
from persid.core.filesystem import create_private_directory, replace_atomically
from persid.core.hashing import compute_fingerprint
from persid.core.output_records import get_recorded_format, record_output
from persid.core.sample import Sample
from persid.inference.file_export import escape_directory_name, generate_file_paths
from persid.inference.inputs import list_input_files
from persid.inference.results import FacePrediction
from persid.media.fonts import load_font
from persid.media.image_decoder import decode_image, open_image

_MIN_IMAGE_SIZE = 2048  # A larger photo may be decoded at a reduced size, but not below this.
_JPEG_QUALITY = 90
_JPEG_COMMENT = b"Annotated by persid"
_IDENTIFIED_COLOR, _UNKNOWN_COLOR = "#007a3d", "#5f6368"
_MIN_FONT_SIZE = 12
_FONT_SIZE_FRACTION = 0.18  # A fraction of the face's width.


def write_annotated_photo(
    photo_path: Path, faces: Sequence[FacePrediction], directory: Path, sample_name: str
) -> Path:
    """Write the upright photo with `faces` drawn on it as `directory/sample_name.jpg`.

    An existing file is replaced only if it is an unchanged annotation of the same photo. Otherwise
    the new file's name gets a suffix.
    """
    decoded_image = decode_image(photo_path, _MIN_IMAGE_SIZE)
    image = decoded_image.image.copy()
    for face in reversed(faces):  # The dominant face is drawn last, on top.
        _draw_face(image, face, decoded_image.scale)
    content = io.BytesIO()
    image.save(content, "JPEG", quality=_JPEG_QUALITY, comment=_JPEG_COMMENT)

    *parent_names, stem = map(escape_directory_name, sample_name.split("/"))
    create_private_directory(directory)
    for name in parent_names:
        create_private_directory(directory := directory / name)
    photo_id = compute_fingerprint(os.path.realpath(photo_path))
    output_format = f"annotation of {photo_id}"
    path = next(
        path
        for path in generate_file_paths(directory / f"{stem}.jpg", photo_id)
        if not os.path.lexists(path) or _is_replaceable(path, content.getvalue(), output_format)
    )
    with replace_atomically(path, durable=False) as temporary_path:
        temporary_path.write_bytes(content.getvalue())
    record_output(path, output_format)
    return path


def exclude_annotated_copies(
    samples: Sequence[Sample], directory: str | Path | None
) -> list[Sample]:
    """Return `samples` without the annotated copies that an earlier run wrote into `directory`."""
    if directory is None:
        return list(samples)
    output_directory = Path(directory).expanduser().resolve()

    def is_annotated_copy(file: str) -> bool:
        if Path(file).resolve().is_relative_to(output_directory):
            with suppress(UnreadableFileError), open_image(Path(file)) as image:
                return bool(image.info.get("comment") == _JPEG_COMMENT)
        return False

    return [
        sample for sample in samples if not any(map(is_annotated_copy, list_input_files([sample])))
    ]


def _is_replaceable(path: Path, content: bytes, output_format: str) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    return get_recorded_format(path) == output_format or path.read_bytes() == content


def _draw_face(image: Image.Image, face: FacePrediction, scale: float) -> None:
    """Draw the box and the label of `face`. `scale` is the original's size over that of `image`."""
    left, top, width, height = (coordinate / scale for coordinate in face.box)
    color = _IDENTIFIED_COLOR if face.person else _UNKNOWN_COLOR
    font_size = max(_MIN_FONT_SIZE, round(_FONT_SIZE_FRACTION * width))
    canvas, font, padding = ImageDraw.Draw(image), load_font(font_size), font_size // 6
    canvas.rectangle((left, top, left + width, top + height), outline=color, width=padding)
    label = face.person or "unknown"
    label_width = canvas.textlength(label, font) + 2 * padding
    label_height = 1.2 * font_size + 2 * padding
    x = max(0, min(left, image.width - label_width))
    y = max(0, min(top + height, image.height - label_height))
    canvas.rectangle((x, y, x + label_width, y + label_height), fill=color)
    canvas.text((x + padding, y + padding), label, "white", font)
