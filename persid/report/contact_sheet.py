"""A contact sheet of the face crops that training would use."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.core.filesystem import open_atomically
from persid.core.names import get_natural_sort_key
from persid.core.sample import ImageSource, Sample
from persid.media.face_crops import load_faces
from persid.media.fonts import load_font
from persid.report.html import truncate_middle

MAX_PEOPLE = 200
MAX_FACES_PER_PERSON = 12

_FACE_SIZE = 80
_GAP = 4
_CAPTION_HEIGHT = 20
_FONT_SIZE = 13
_NAME_CHARACTERS_PER_FACE = 7
_MIN_FACES_PER_ROW = 3  # A narrower row cannot fit its caption.
_ROWS_PER_COLUMN = 50


def write_contact_sheet(samples: Sequence[Sample], path: Path, cache: Cache | None = None) -> int:
    """Write a PNG to `path` with a row per person of `samples`; return the number of faces."""
    faces_by_person: dict[str, list[ImageSource]] = defaultdict(list)
    for sample in samples:
        if sample.face:
            faces_by_person[sample.person or ""].append(sample.face)
    if not faces_by_person:
        raise PersidError("samples must contain at least one face for a contact sheet")
    people = sorted(faces_by_person, key=get_natural_sort_key)[:MAX_PEOPLE]
    max_face_count = max(len(faces_by_person[person]) for person in people)
    faces_per_row = max(min(max_face_count, MAX_FACES_PER_PERSON), _MIN_FACES_PER_ROW)
    row_width = faces_per_row * (_FACE_SIZE + _GAP) + 2 * _GAP
    row_height = _CAPTION_HEIGHT + _FACE_SIZE + _GAP
    column_count = math.ceil(len(people) / _ROWS_PER_COLUMN)
    size = column_count * row_width, min(len(people), _ROWS_PER_COLUMN) * row_height
    contact_sheet = Image.new("RGB", size, "white")
    canvas, font, total_count = ImageDraw.Draw(contact_sheet), load_font(_FONT_SIZE), 0
    for person_index, person in enumerate(people):
        column, row = divmod(person_index, _ROWS_PER_COLUMN)
        left, top = column * row_width + _GAP, row * row_height
        faces = faces_by_person[person]
        shown_count = min(len(faces), faces_per_row)
        # Uniform subsampling shows every recording session.
        shown_faces = [faces[index * len(faces) // shown_count] for index in range(shown_count)]
        name = truncate_middle(" ".join(person.split()), _NAME_CHARACTERS_PER_FACE * faces_per_row)
        canvas.text((left, top + 3), f"{name}  ({shown_count} of {len(faces)})", "black", font)
        for index, pixels in enumerate(load_faces(shown_faces, _FACE_SIZE, cache or Cache())):
            corner = left + index * (_FACE_SIZE + _GAP), top + _CAPTION_HEIGHT
            contact_sheet.paste(Image.fromarray(pixels.transpose(1, 2, 0)), corner)
        total_count += shown_count
    with open_atomically(path) as file:
        contact_sheet.save(file, "PNG", compress_level=3)
    return total_count
