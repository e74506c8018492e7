from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from persid.backends.sample_table import SampleRow, SampleTable
from persid.store.codec import serialize_object

ROW_KEYS = st.lists(st.tuples(st.sampled_from(["2", "10", "Zoë"]), st.integers(0, 5)), min_size=1)


def create_row(person, sample_number):
    file = Path(f"/photos/\udcff{sample_number}.jpg") if sample_number else None
    return SampleRow(
        person, f"{sample_number:x}", np.full(3, sample_number + 1, np.float32), 1.0, file=file
    )


def create_table(keys):
    return SampleTable().append([create_row(*key) for key in keys])


@given(ROW_KEYS)
def test_append_keeps_one_row_per_person_and_sample_id(keys):
    table = create_table(keys)
    assert len(table) == len(set(keys))
    for person, sample_number in keys:
        row = table.find_row(person, f"{sample_number:x}")
        assert table.embeddings[row, 0] == sample_number + 1
        assert table.files[row] == str(create_row(person, sample_number).file or "")
    assert table.find_row("2", "ff") is table.find_row("missing-person", "0") is None


@given(ROW_KEYS, st.randoms())
def test_edits_lead_to_the_same_serialized_table(keys, generator):
    table = create_table([("wrong", 9)]).append(
        [
            create_row(f"{person} 2", sample_number)
            for person, sample_number in generator.sample(keys, len(keys))
        ]
    )
    table = table.select(table.sample_ids != 9)
    for person in {person for person, _ in keys}:
        table = table.relabel(f"{person} 2", person)
    assert serialize_object(table)[0] == serialize_object(create_table(keys))[0]


def test_select_of_no_rows_gives_the_empty_table():
    table = create_table([("2", 1)]).select(np.array([False]))
    assert serialize_object(table)[0] == serialize_object(SampleTable())[0]
    assert table.files == []
