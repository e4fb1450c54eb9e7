"""Everything that a reader might copy runs: the scripts, the notebooks and the manual."""

import inspect
import os
import re
import runpy
from operator import attrgetter
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import loglin_pymc as ll

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
WRITTEN = {"reports.md": {"report.html", "ucb.nc", "figure.pdf"}}


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=attrgetter("name"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@each(sorted(ROOT.glob("models/*.py")))
def test_a_script_prints_its_results(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    assert not re.search(r"\bnan\b", printed, re.IGNORECASE)


@each(PAGES)
def test_the_code_of_a_page_runs_in_order(path):
    text, names = path.read_text("utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        above = "\n" * text.count("\n", 0, block.start(1))  # so tracebacks give the page's lines
        exec(compile(above + block[1], path, "exec"), names)
    assert WRITTEN.get(path.name, set()) <= set(os.listdir())


@each(NOTEBOOKS)
def test_a_notebook_runs_without_a_warning(path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600).execute()
    shown = outputs(notebook)
    assert not [output.text for output in shown if "Warning" in output.get("text", "")]
    assert not [o for o in shown if "NaN" in o.get("data", {}).get("text/plain", "")]


@each(NOTEBOOKS)
def test_a_notebook_is_saved_executed_small_and_clean(path):
    notebook = nbformat.read(path, 4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    assert not [output for output in outputs(notebook) if output.get("name") == "stderr"]
    assert path.stat().st_size < 250_000


def signature(name):
    """As the API page writes it, without annotations."""
    target = attrgetter(name)(ll)
    if isinstance(target, type) and issubclass(target, Warning):
        return ""
    parameters = inspect.signature(target).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def test_the_api_page_has_every_public_name_as_it_is():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    listed = dict(re.findall(r"^- `ll\.([\w.]+)(.*?)`", page, re.MULTILINE))
    assert {name.partition(".")[0] for name in listed} == set(ll.__all__)
    assert listed == {name: signature(name) for name in listed}
