import pytest

from persid import PersidError
from persid.data.subgroups import read_subgroups

NAMES = ["id1/a/1.wav", "id1\\a\\2.wav", "id2-b-1", "id3/1.wav"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_read_subgroups_prefers_the_most_specific_key(tmp_path, delimiter):
    text = "Speakers,\n\nID,Sex\nid1,f\nid1/a/2,x\n,\nid2 ,m\nid9,m\n".replace(",", delimiter)
    (tmp_path / "table.csv").write_text(text, encoding="utf-8-sig")
    assert read_subgroups(tmp_path / "table.csv", NAMES) == {"sex": ["f", "x", "m", ""]}


def test_read_subgroups_finds_the_key_column_in_any_position(tmp_path):
    (tmp_path / "table.csv").write_text("sex,id\nf,id1\nf,id3\n")
    assert read_subgroups(tmp_path / "table.csv", NAMES) == {"sex": ["f", "f", "", "f"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id1\nid2\n", "no header"),
        ("id,sex\nid1,f\nid1,m\n", "line 3: 'id1' has conflicting rows"),
        ("id,sex\nid7,f\n", "no column names a person or a sample"),
    ],
)
def test_read_subgroups_names_the_cause_of_an_error(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(PersidError, match=message):
        read_subgroups(tmp_path / "table.csv", NAMES)
