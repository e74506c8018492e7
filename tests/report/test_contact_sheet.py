"""The contact sheet of face crops."""

import numpy as np
import pytest
from PIL import Image

from persid.core.errors import PersidError
from persid.core.sample import ImageSource, Sample
from persid.report.contact_sheet import MAX_FACES_PER_PERSON, write_contact_sheet


def test_contact_sheet_has_a_row_for_each_person(tmp_path):
    dark_face, light_face = (
        ImageSource.from_array(np.full((80, 80, 3), level, np.uint8)) for level in (50, 150)
    )
    samples = [Sample("", "10", dark_face)] * 30 + [Sample("", "2", light_face)]
    assert write_contact_sheet(samples, tmp_path / "sheet.png") == MAX_FACES_PER_PERSON + 1
    contact_sheet = Image.open(tmp_path / "sheet.png")
    assert [contact_sheet.getpixel((40, y))[0] for y in (60, 164)] == [150, 50]


def test_contact_sheet_requires_a_face(tmp_path):
    with pytest.raises(PersidError, match="at least one face"):
        write_contact_sheet([Sample("", "10")], tmp_path / "sheet.png")
