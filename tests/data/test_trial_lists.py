import pytest

from persid import PersidError
from persid.data.trial_lists import read_trial_list


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "contains no trials"),
        ("1 a b\n2 a c\n", "line 2"),
        ("a b target\n\na c\n", "line 3"),
        ("1 a b\n1 a c\n", "both target and non-target"),
        ("10 300\nAnn 1 2\nAnn 1 Bo 1\n", "declares 6000"),
        ("1 a b\n0 \udce9 b\n", "UTF-8"),
    ],
)
def test_read_trial_list_names_the_cause_of_an_error(tmp_path, text, message):
    (tmp_path / "list").write_text(text, errors="surrogateescape")
    with pytest.raises(PersidError, match=message):
        read_trial_list(tmp_path / "list")
