"""The Jinja environment of the report pages, and helpers that write them."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from persid.core.filesystem import write_text

_GENERATOR_TAG = b'<meta name="generator" content="persid">'


@cache
def get_environment() -> Environment:
    """Return the shared Jinja environment, which escapes every value."""
    environment = Environment(
        loader=PackageLoader("persid.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(truncate_middle=truncate_middle)
    environment.filters.update(printable=replace_unprintable)
    return environment


def render_template(template_name: str, /, **values: Any) -> Markup:
    """Render the file `template_name` of `templates/` with `values`."""
    return Markup(get_environment().get_template(template_name).render(values))


def write_page(path: Path, text: str) -> None:
    """Replace `path` atomically with `text`."""
    # A file name in the text may hold bytes that are not UTF-8.
    write_text(path, text.encode(errors="backslashreplace").decode())


def is_report_page(path: Path) -> bool:
    """Return whether `path` is an HTML page with persid's generator tag."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _GENERATOR_TAG in file.read(200)


def truncate_middle(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` in the middle, as names often differ only at their ends."""
    if len(text) <= max_length:
        return text
    head_length = (max_length - 1) // 2
    return f"{text[:head_length]}…{text[head_length + 1 - max_length :]}"


def replace_unprintable(text: str) -> str:
    """Return `text` on one line, with `?` for the control characters that XML and LaTeX reject."""
    return "".join(char if char.isprintable() else "?" for char in " ".join(text.split()))
