import csv
from pathlib import Path

import numpy as np
import pytest
from inference.mosaics import create_model, write_voice
from inference.tones import ToneRecognizer

from persid import PersidError
from persid.formats.embeddings import read_embeddings
from persid.inference.model import Model


def test_embed_rejects_a_model_without_an_encoder(collection):
    with pytest.raises(PersidError, match="produces no embedding"):
        Model(ToneRecognizer.from_people("2", "10")).embed(collection)


@pytest.mark.parametrize("name", ["all.npz", "all.csv"])
def test_embeddings_file_round_trips_and_is_private(run_command, collection, name):
    write_voice(collection / "b/z.wav", 1)
    run_command("embed", "photos", "-o", name)
    expected, actual = create_model().embed("photos"), read_embeddings(Path(name))
    assert [row.sample for row in expected][:3] == ["a/1", "a/2", "a/2"]
    assert [row.box[:4] for row in expected[1:3]] == [(192, 72, 96, 96), (40, 72, 96, 96)]
    assert expected.vectors("face").shape == (9, 144) and expected.vectors("voice").shape == (1, 40)
    fields = ["sample", "file", "box", "time", "seconds", "clear"]
    fields += ["quality", "digest"] if name.endswith(".npz") else []
    for expected_row, row in zip(expected, actual, strict=True):
        assert [getattr(row, key) for key in fields] == [
            getattr(expected_row, key) for key in fields
        ]
        np.testing.assert_array_equal(row.vector, expected_row.vector)
    assert Path(name).stat().st_mode & 0o077 == 0


def test_embed_csv_is_rectangular_and_escapes_formulas(run_command, collection):
    write_voice(collection / "b/0.wav", 1)
    rows = list(csv.reader(run_command("embed", "photos/b").out.splitlines()))
    assert {len(row) for row in rows} == {12 + 144}
    assert rows[-1][0] == "'=3"
