"""Export of a table as a plain LaTeX `tabular`."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from persid.report.html import replace_unprintable
from persid.report.tables import Cell, Number, Table

_HEADER_WIDTH, _CELL_WIDTH, _SPANNING_WIDTH = 10, 28, 80  # In characters, before a line wraps.
_ESCAPES = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': "''",
        "[": "{[}",  # At the start of a row, it would be an argument of the preceding `\\`.
        "]": "{]}",
        "*": "{*}",
        "–": "--",
        "…": r"\dots{}",
        "±": r"$\pm$",
    }
)


def format_latex(table: Table, comments: Sequence[str] = ()) -> str:
    """Return `table` as a `tabular`, then `comments` and any packages that its characters need.

    A row with a single cell spans the table.
    """
    alignments = ["r" if is_numeric else "l" for is_numeric in table.numeric_columns]
    column_spec = r"@{\enspace}".join(alignments)
    # Reversing twice aligns wrapped titles at the bottom.
    titles = [_wrap_text(title, _HEADER_WIDTH)[::-1] for title in table.with_metric_titles().header]
    lines = [
        rf"\begin{{tabular}}{{@{{}}{column_spec}@{{}}}}",
        r"\hline",
        *_join_cells(titles)[::-1],
        r"\hline",
    ]
    for row in table.rows:
        if len(row) < len(alignments):
            if lines[-1] != r"\hline":
                lines.append(r"\hline")
            span = rf"\multicolumn{{{len(alignments)}}}{{@{{}}l}}"
            texts = _wrap_text(str(row[0]), _SPANNING_WIDTH)
            lines += [rf"{span}{{\itshape {text}}} \\" for text in texts]
        else:
            *first_lines, last_line = _join_cells(list(map(_format_cell, row)))
            lines += [*first_lines, f"{last_line}[0.6ex]" if first_lines else last_line]
    latex_source = "\n".join([*lines, r"\hline", r"\end{tabular}", ""])
    all_comments = [*map(_normalize_text, comments), *_list_requirements(latex_source)]
    return latex_source + "".join(f"% {comment}\n" for comment in all_comments)


def _format_cell(cell: Cell) -> list[str]:
    """Return the lines of `cell`. An interval goes under its mean, to keep the table narrow."""
    if not isinstance(cell, Number):
        return _wrap_text(cell, _CELL_WIDTH)
    detail_lines = [rf"\scriptsize {_escape_text(cell.detail)}"] if cell.detail else []
    return [_escape_text(cell.text), *detail_lines]


def _join_cells(cell_lines: Sequence[Sequence[str]]) -> list[str]:
    return [" & ".join(line) + r" \\" for line in zip_longest(*cell_lines, fillvalue="")]


def _wrap_text(text: str, width: int) -> list[str]:
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return [_escape_text(line) for line in lines or [""]]


def _normalize_text(text: str) -> str:
    """Return `text` as one line of printable, precomposed characters."""
    # pdfLaTeX accepts é, but not the e and combining accent of a macOS file name.
    return replace_unprintable(unicodedata.normalize("NFC", text))


def _escape_text(text: str) -> str:
    # NUL marks where an empty group must keep consecutive hyphens from forming a dash.
    marked_text = re.sub("-(?=-)", "-\0", _normalize_text(text))
    return marked_text.translate(_ESCAPES).replace("\0", "{}")


def _list_requirements(latex_source: str) -> Iterator[str]:
    yield r"To fit a narrow page: \usepackage{graphicx} and \resizebox{\linewidth}{!}{\input{FILE}}"
    if re.search("[^\0-\u017f]", latex_source):
        yield "Some names have characters that pdfLaTeX does not support. Use LuaLaTeX or XeLaTeX,"
        yield r"with \usepackage{fontspec} and \setmainfont{A FONT THAT HAS THESE CHARACTERS}."
    elif not latex_source.isascii():
        yield r"Some names have accents. Under pdfLaTeX, add \usepackage[T1]{fontenc}."
