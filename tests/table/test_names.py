"""Columns keep the names that their owners gave them."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import loglin_pymc as ll
from tests.tables import QUIET

NAMES = {"y": "y", "a/b": "a_b", "Q1: why?": "Q1_ why?", "beta_blocker": "beta_blocker_"} | {
    name: f"{name}_"
    for name in (
        "sample",
        "population",
        "term",
        "stratum",
        "included",
        "beta",
        "pi",
        "chain",
        "draw",
    )
}


def cells(name):
    rows = {name: list("uuvvww"), "x": ["no", "yes"] * 3, "k": [60, 30, 45, 50, 20, 75]}
    return pd.DataFrame(rows)


def analysed(name, path):
    symmetry = {name: ll.Ordinal(list("uvw"))}
    table = ll.Table(cells(name), counts="k", fixed=name, symmetry=symmetry)
    idata = ll.average(table, keep=f"`{name}[1]`:x", draws=100, **QUIET)
    sizes = pd.Series([900, 800, 700], pd.Index(list("uvw"), name=name))
    ll.save(ll.predict_population(idata, sizes, **QUIET), path)
    idata = ll.load(path)
    ratios = ll.risk_ratios(idata, "x", name, reference={name: "v"})
    return table, idata, ll.summary(ratios).to_numpy()


@pytest.mark.parametrize("name", NAMES)
def test_a_name_changes_no_number(name, tmp_path):
    table, idata, ratios = analysed(name, tmp_path / "r.nc")
    assert table.factors == (NAMES[name], "x")
    np.testing.assert_array_equal(ratios, analysed("plain", tmp_path / "r.nc")[2])
    assert NAMES[name] in str(ll.report(idata, "x", name, reference={name: "v"}, progressbar=False))
    assert az.extract(idata, var_names="pi").sizes[NAMES[name]] == 3
    assert len(az.summary(idata, var_names="pi")) == 6
    assert ("y_" if name == "y" else "y") in idata["observed_data"]


@pytest.mark.parametrize("factory", [ll.poisson_model, ll.multinomial_model])
def test_a_factor_called_y_in_pymc(factory):
    model = factory(ll.Table(cells("y"), counts="k"), "x*y")
    idata = ll.sample(model, draws=100, **QUIET)
    assert idata["posterior"]["pi"].dims[2:] == ("y", "x")
    assert ll.sample_prior(model, random_seed=1)["prior_predictive"]["y_"].size
    del idata["posterior_predictive"]
    pm.sample_posterior_predictive(idata, model, extend_inferencedata=True, **QUIET)
    assert idata["posterior_predictive"]["y_"].shape[2:] == idata["observed_data"]["y_"].shape


def test_cells_are_selected_and_labelled_by_either_name():
    frame = cells("sample").assign(k=[0, 30, 45, 50, 20, 75])
    for name in ("sample", "sample_"):
        years = pd.Series([1.0, 2, 4], pd.Index(list("uvw"), name=name))
        table = ll.Table(frame, counts="k", exposure=years, unobserved={name: "u", "x": "no"})
        np.testing.assert_allclose(np.exp(table.cells.offset), [1, 1, 2, 2, 4, 4])
    with pytest.raises(ValueError, match="'sample_' occurs 2 times"):
        ll.Table(frame.rename(columns={"x": "sample_"}), counts="k")
