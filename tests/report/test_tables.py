"""Export of tables as CSV, Markdown and LaTeX."""

from persid.report.latex import format_latex
from persid.report.tables import Table


def test_exports_escape_special_characters():
    table = Table(["name"], [["=1+1"], ["a_b%c"], ["<b>|*x*\t_y_"], [r"[\input{x}"]])
    assert table.format_csv().splitlines()[1:3] == ["'=1+1", "a_b%c"]
    assert table.format_markdown().splitlines()[3:5] == ["| a_b%c |", r"| \<b\>\|\*x\* \_y\_ |"]
    assert format_latex(table).splitlines()[5:8] == [
        r"a\_b\%c \\",
        r"\textless{}b\textgreater{}\textbar{}{*}x{*} \_y\_ \\",
        r"{[}\textbackslash{}input\{x\} \\",
    ]


def test_format_latex_lists_the_requirements_of_non_ascii_names():
    assert "fontenc" in format_latex(Table(["name"], [["Łęcka"]]))
    assert "LuaLaTeX" in format_latex(Table(["name"], [["Ольга"]]))
