"""Every public call explains itself in `help`, with examples that run."""

import doctest
import inspect
import re

import numpy as np
import pytest

import loglin_pymc as ll

PUBLIC = {name: getattr(ll, name) for name in ll.__all__ if name != "datasets"} | {
    "datasets.path": ll.datasets.path,
    "Table.basis": ll.Table.basis,
    "NormalPrior.from_dirichlet": ll.NormalPrior.from_dirichlet,
    "NormalPrior.unit_information": ll.NormalPrior.unit_information,
}
CALLS = [name for name in PUBLIC if not name.endswith("Warning")]


def sections(target):
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(target), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("name", CALLS)
def test_a_docstring_has_its_parameters_result_and_example(name):
    target, found = PUBLIC[name], sections(PUBLIC[name])
    headings = re.findall(r"^[*\w][*\w, ]*", found.get("Parameters", ""), re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(headings)))
    assert described == set(inspect.signature(target).parameters) - {"self"}
    assert inspect.isclass(target) or "Returns" in found
    assert ">>>" in found.get("Examples", "")


@pytest.mark.parametrize("name", CALLS)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = inspect.getdoc(PUBLIC[name]), {"ll": ll, "np": np}
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    outcome = doctest.DocTestRunner(verbose=False).run(examples)
    assert not outcome.failed
