"""Each kind of file is read back by another library, and must hold the user's very words."""

import re
import shutil
import subprocess

import docx
import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import loglin_pymc as ll

LABELS = [
    *["=1+1", "+1", "@SUM(A1)", "#N/A", "1.", "- a", "*a*", "_b_", "a|b", "`c`", "[d](e)", "<b>"],
    *["&amp;", "50%", "$x$", r"\input{x}", "a^b~c", "[1]", "--", "≥65 µg", "Zürich", "β", "東京"],
]


@pytest.fixture(scope="module")
def table():
    return ll.describe(ll.Table(pd.Series(3, pd.Index(LABELS, name="a_b #1"))))


def levels(rows):
    return [row[1] for row in rows if len(row) > 1 and row[1]][1:]


def test_word(table, tmp_path):
    table.save(tmp_path / "t.docx")
    (grid,) = docx.Document(tmp_path / "t.docx").tables
    assert levels([cell.text.strip() for cell in row.cells] for row in grid.rows) == LABELS


def test_excel_has_text_and_numbers_and_no_formula(table, tmp_path):
    table.save(tmp_path / "t.xlsx")
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    assert levels(book["Table"].values) == levels(book["Numbers"].values) == LABELS
    assert not {cell.data_type for sheet in book for row in sheet for cell in row} & {"f", "e"}
    assert [cell.value for cell in book["Numbers"][3]][2:] == [3, pytest.approx(100 / len(LABELS))]


def test_markdown(table, tmp_path):
    table.save(tmp_path / "t.md")
    tokens = MarkdownIt().enable("table").parse((tmp_path / "t.md").read_text("utf-8"))
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in inlines]
    assert texts[8:-1:3] == LABELS


def test_latex_has_no_markup_of_the_users(table, tmp_path):
    table.save(tmp_path / "t.tex")
    body = (tmp_path / "t.tex").read_text("utf-8").split(r"\endhead")[1]
    assert not re.search(r"(?<!\\)[%$#_^~]|\\input|--", body)
    assert body.count(" & ") == 2 * (len(LABELS) + 1)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_latex_compiles(table, tmp_path):
    table.save(tmp_path / "t.tex")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "t.tex"]
    assert subprocess.run(command, cwd=tmp_path, timeout=60, check=False).returncode == 0


def test_a_report_keeps_its_figures_in_each_kind_of_file(average, tmp_path):
    report = ll.report(average(ll.Table([[30, 20], [60, 15]], fixed="A")))
    figures = report.to_html().count("<img")
    for name in ("r.docx", "r.xlsx", "my r.md", "my r.tex"):
        report.save(tmp_path / name)
    assert len(docx.Document(tmp_path / "r.docx").inline_shapes) == figures > 0
    assert len(openpyxl.load_workbook(tmp_path / "r.xlsx").active._images) == figures
    for name in ("my r.md", "my r.tex"):
        named = re.findall(r"[\w-]+\.png", (tmp_path / name).read_text("utf-8"))
        assert len(named) == figures and all((tmp_path / png).exists() for png in named)


def test_another_ending_is_refused(table, tmp_path):
    with pytest.raises(ValueError, match=r"\.pdf file.*\.docx"):
        table.save(tmp_path / "t.pdf")
    assert not list(tmp_path.iterdir())
