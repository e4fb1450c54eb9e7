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
from tests.tables import run_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
WRITTEN = {
    "README.md": {"table2.docx", "bcg.html"},
    "reports.md": {"report.html", "ucb.nc", "figure.pdf"},
    "papers.md": {"table1.docx", "table2.docx"},
}


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=attrgetter("name"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def admissions(idata, **_):
    """The pooled table's odds ratio is 1198 × 1278 / (1493 × 557), and department A's is 0.35."""
    pooled = ll.odds_ratio_summary(idata, "Admit", "Gender")
    within = ll.odds_ratio_summary(idata, "Admit", "Gender", given="Dept")
    assert pooled["median"].item() == pytest.approx(1.841, rel=0.03)
    assert within["lower"].iloc[0] < 0.349 < within["upper"].iloc[0] < 1


def disclosure(alone, **_):
    """Each match is right with a chance of 1 / population, so the sum varies by at most this."""
    matches = (1 / alone["population"]).sum()
    assert alone["match"].sum() == pytest.approx(matches, abs=2 * matches**0.5)


def election(terms, **_):
    assert terms.loc[["dole:republican", "dole:conservative"], "probability"].min() > 0.99


def hidden_population(results, size, **_):
    allowed, bare, independent = (ll.population_summary(r).iloc[0] for r in results.values())
    assert allowed["lower"] < size < allowed["upper"]
    assert independent["upper"] < size
    assert independent["median"] < bare["median"] < allowed["median"]


def hyperprior(ratios, **_):
    """Only department A departs from the others, and it is drawn towards them from 0.35."""
    assert 0.349 < ratios["median"].iloc[0] < ratios["upper"].iloc[0] < 1
    assert ((ratios["lower"] < 1) & (ratios["upper"] > 1)).iloc[1:].all()


def leukaemia(models, **_):
    """The paper's Table 2."""
    assert sorted(models["bic"].nlargest(4).round(4)) == [0.1163, 0.2006, 0.2445, 0.4215]
    assert sorted(models["laplace"].nlargest(4).round(4)) == [0.1708, 0.2323, 0.2360, 0.3209]


def own_group(idata, terms, **_):
    chances = ll.inclusion_probabilities(idata)["probability"]
    assert terms.loc[chances.idxmax(), "meaning"] == "a yearly wave"


def survey(counts, **_):
    assert counts["truth"].between(counts["lower"], counts["upper"]).sum() >= 7  # of 10, at 89%


def two_binomials(different, shared, wrong, **_):
    """The paper's Bayes factors."""
    assert round(ll.bayes_factor(different, shared, method="laplace").value, 2) == 1.74
    exact = ll.bayes_factor(*wrong, random_seed=1)
    assert exact.value == pytest.approx(10.94, rel=4 * exact.mcse + 5e-4)


def vision(deviances, **_):
    """The classical deviances of symmetry, quasi-symmetry and the saturated model."""
    assert deviances["deviance"].round(2).tolist()[2:] == [19.25, 7.27, 0]


@each(sorted(ROOT.glob("models/*.py")))
def test_a_script_finds_its_answer(path, capsys):
    """The function above that has a script's name checks the script's variables."""
    globals()[path.stem](**runpy.run_path(str(path), run_name="__main__"))
    printed = capsys.readouterr().out
    assert not re.search(r"\bnan\b", printed, re.IGNORECASE)


@each(PAGES)
def test_the_code_of_a_page_runs_in_order(path):
    run_page(path)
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
