import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.core.errors import PersidError
from persid.core.names import normalize_name, validate_name


@pytest.mark.parametrize("name", ["", " ", "\u200b", "a\nb", "a\u2028b", "a\0", "a" * 201, None])
def test_validate_name_rejects_invalid_name_with_printable_message(name):
    with pytest.raises(PersidError) as error_info:
        validate_name(name)
    assert str(error_info.value).isprintable()


@pytest.mark.parametrize("name", ["Zoë O'Neil", "007", "李 明", "علی\u200cرضا", "=1+1"])
def test_validate_name_preserves_valid_name(name):
    assert validate_name(name) == name


@given(st.text("ae\u0301 \u00a0\u200b\u3000\n"))
def test_normalize_name_is_idempotent(name):
    assert normalize_name(normalize_name(name)) == normalize_name(name)
