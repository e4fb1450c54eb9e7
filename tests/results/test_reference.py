"""One rule for the level that the others are compared with."""

import numpy as np
import pytest
import xarray as xr

import loglin_pymc as ll
from loglin_pymc.table.reference import reference_level
from tests.tables import QUIET


@pytest.mark.parametrize(
    "levels",
    [
        "case|*control",
        "Drug|None|*Placebo group",
        "True|*False",
        "1. Yes|*2. No|9. No answer",
        "current|former|*never",
        "Disease|*No disease",
        "Mild|*No disease|Severe",
        "Exposed|*Not exposed|Not stated",
        "ex-smoker|*non-smoker|smoker",
        "smoker|*nonsmoker",
        "vaccinated|*unvaccinated",
        "positive|*negative",
        "change|*no change",
        "No answer|*agree|disagree",
        "(missing)|Don't know|*left|right",
        "*Yes|Not sure",
        "*men|women|not stated",
        "*Denmark|Norway",
        "*DK|NO|SE",
        "*East|North",
        "*worse|no change|better",
        "*decrease|increase|No change",
        "*Hispanic|Non-Hispanic Black|Non-Hispanic White",
        "*public|non-profit|private",
        "*school|university",
        "*good control|poor control",
        "*No. 2|No. 1",
        "*-1|0|1",
    ],
)
def test_the_starred_level_is_the_reference(levels):
    names = levels.replace("*", "").split("|")
    table = ll.Table(xr.DataArray(np.full(len(names), 5), {"x": names}))
    assert reference_level(table.cells, "x") == levels[: levels.index("*")].count("|")


def test_a_level_without_data_is_passed_over():
    table = ll.Table(xr.DataArray([0, 0, 4, 5], {"x": ["a", "none", "b", "c"]}))
    assert reference_level(table.cells, "x") == 2


def test_every_call_has_the_same_reference():
    levels = {"x": ["Exposed", "Not exposed"], "ill": ["Disease", "No disease"], "site": [1, 2]}
    counts = xr.DataArray([[[300, 310], [100, 90]], [[100, 110], [300, 290]]], levels)
    table, formula = ll.Table(counts), "x*ill + site"
    idata = ll.average(table, [formula], draws=100, **QUIET)
    timed = ll.average(ll.Table(counts, exposure=counts * 0 + 9), [formula], draws=100, **QUIET)
    x, ill = "Exposed vs Not exposed", "Disease vs No disease"
    for draws in [
        ll.odds_ratios(idata, "x", "ill"),
        ll.risk_ratios(idata, "ill", "x"),
        ll.risk_differences(idata, "ill", "x"),
        ll.rate_ratios(timed, "x"),
        ll.heterogeneity(idata, "x", "ill", "site"),
    ]:
        assert draws["x"].item() == x
    assert ll.odds_ratio_summary(idata).index[0][:2] == (f"x: {x}", f"ill: {ill}")
    label, exact = f"x: {x} × ill: {ill}", np.log(610 * 590 / (190 * 210))
    assert ll.coefficients(idata).loc[label, "mean"] == pytest.approx(exact, abs=0.1)
    classical = ll.maximum_likelihood(ll.poisson_model(table, formula)).coefficients
    assert classical.loc[label, "estimate"] == pytest.approx(exact)
