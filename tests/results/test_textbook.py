"""The classical estimates, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import loglin_pymc as ll
from loglin_pymc.results.effects.contrasts import (
    Contrast,
    Versus,
    odds_ratio,
    rate_ratio,
    risk_ratio,
)
from loglin_pymc.results.effects.textbook import Textbook
from loglin_pymc.results.effects.trends import Trend
from loglin_pymc.results.interval import Interval


def estimate(table, measure, compare, outcome=None, given=None, adjust=None, reference=None):
    named = dict(zip("ab", compare, strict=False))
    contrast = Contrast.of(measure, table.cells, named, given, adjust, reference, outcome)
    return Textbook(table.cells, [], Interval.of(0.95)).estimate(contrast)


def expected(fit, prefix):
    rows = pd.concat([fit.params, fit.conf_int()], axis=1)
    return np.exp(rows[rows.index.str.startswith(prefix)]).to_numpy().T


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(1)
    x, z = rng.integers(3, size=900), rng.integers(4, size=900)
    logits = np.c_[0 * x, 0.5 * x - 0.3 * z, 0.4 * z - x] + rng.gumbel(size=(900, 3))
    return pd.DataFrame({"x": x, "z": z, "v": logits.argmax(axis=1)}).eval("ill = 1 * (v == 1)")


def test_odds_ratios_are_those_of_logistic_regression():
    table = ll.read_table(ll.datasets.path("esoph"), counts="count", fixed="status")
    found = estimate(table, odds_ratio, ["status", "tobacco"], adjust=["age", "alcohol"])
    rows = pd.read_csv(ll.datasets.path("esoph")).eval("case = 1 * (status == 'case')")
    model = smf.glm(
        "case ~ age + alcohol + tobacco",
        rows,
        family=sm.families.Binomial(),
        freq_weights=rows["count"],
    )
    assert found.method == "logistic regression"
    np.testing.assert_allclose(found.values[:, 0], expected(model.fit(), "tobacco"), rtol=1e-3)
    assert found.values[0, 0, -1] == pytest.approx(5.16, abs=0.005)


def test_more_outcomes_take_the_multinomial_logit(people):
    found = estimate(ll.Table(people, factors=["x", "z", "v"]), odds_ratio, "vx", adjust="z")
    fit = smf.mnlogit("v ~ C(x) + C(z)", people).fit(disp=0)
    logs, errors = fit.params.to_numpy()[1:3].T, fit.bse.to_numpy()[1:3].T
    assert found.method == "a multinomial logit"
    np.testing.assert_allclose(found.values[0], np.exp(logs), rtol=1e-4)
    np.testing.assert_allclose(found.values[2], np.exp(logs + 1.96 * errors), rtol=1e-3)


def test_a_trend_is_the_slope_of_the_regression(people):
    people = people.assign(x=people.x**2 * 10)
    cells = ll.Table(people, factors=["x", "z", "ill"]).cells
    trend = Trend.along(cells, "x", Versus.of(cells, "ill"), ["z"])
    found = Textbook(cells, ["x", "z"], Interval.of(0.95)).estimate(trend)
    fit = smf.logit("ill ~ x + z", people).fit(disp=0)
    np.testing.assert_allclose(found.values[:, 0], expected(fit, "x"), rtol=1e-5)


def test_rate_ratios_are_those_of_poisson_regression():
    rows = pd.read_csv(ll.datasets.path("doctors"))
    table = ll.Table(rows, counts="count", exposure="years")
    fit = smf.poisson("count ~ C(age) + smoker", rows, exposure=rows.years).fit(disp=0)
    found = estimate(table, rate_ratio, ["age"], adjust="smoker")
    np.testing.assert_allclose(found.values, expected(fit, "C(age)"), rtol=1e-3)


def test_risk_ratios_are_mantel_and_haenszels(people):
    table = ll.Table(people[people.x < 2], factors=["x", "ill", "z"])
    counts = table.counts.values[::-1, ::-1]
    pooled = estimate(table, risk_ratio, "x", "ill", adjust="z").values[0, 1, 0]
    assert pooled == pytest.approx(sm.stats.StratifiedTable(counts).riskratio_pooled)
    each = estimate(table, risk_ratio, "x", "ill", given="z").values[:, 1, 0, 2]
    alone = sm.stats.Table2x2(counts[..., 2])
    np.testing.assert_allclose(each, [alone.riskratio, *alone.riskratio_confint()])


def test_only_the_ratios_that_separation_touches_have_no_estimate():
    found = estimate(ll.Table([[30, 10], [20, 25], [12, 0]]), odds_ratio, "BA").values[:, 0]
    woolf = sm.stats.Table2x2([[30, 10], [20, 25]])
    np.testing.assert_allclose(found[:, 0], [woolf.oddsratio, *woolf.oddsratio_confint()], 1e-3)
    assert np.isnan(found[:, 1]).all()


def test_a_survey_has_a_weighted_estimate_and_no_interval(people):
    people = people.assign(w=1.0 + people.z * people.ill)
    table = ll.Table(people, factors=["x", "ill"], weights="w")
    fit = smf.glm("ill ~ C(x)", people, family=sm.families.Binomial(), var_weights=people.w).fit()
    found = estimate(table, odds_ratio, ["ill", "x"]).values[:, 0]
    np.testing.assert_allclose(found[0], expected(fit, "C(x)")[0], rtol=1e-4)
    assert np.isnan(found[1:]).all()


def test_missing_answers_have_none(people):
    people = people.assign(x=people.x.mask(people.index < 50))
    table = ll.Table(people, factors=["x", "ill"], missing="at_random")
    assert estimate(table, odds_ratio, ["ill", "x"]) is None
