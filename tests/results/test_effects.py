"""Each measure against a direct computation from π, and against its classical estimate."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit
from statsmodels.api import GLM, families
from statsmodels.stats.contingency_tables import StratifiedTable
from statsmodels.stats.inter_rater import cohens_kappa

import loglin_pymc as ll
from tests.tables import DRAWS, QUIET, shipped

LEVELS = {"dose": ["none", "low", "high"], "ill": ["no", "yes"], "site": ["p", "q"]}
COUNTS = xr.DataArray(np.random.default_rng(0).poisson(30, (3, 2, 2)), LEVELS)
YEARS = xr.DataArray(np.random.default_rng(1).uniform(50, 500, (3, 2, 2)), LEVELS)


def fit(table, formula):
    return ll.average(table, [formula], draws=250, **QUIET)


def same(found, expected):
    np.testing.assert_allclose(found, expected.transpose(*found.dims))


@pytest.fixture(scope="module")
def cohort():
    return fit(ll.Table(COUNTS), "dose*ill*site")


@pytest.fixture(scope="module")
def bcg():
    return ll.average(shipped("bcg", fixed=["study", "arm"]), draws=500, **QUIET)


def test_risks_against_pi(cohort):
    pi = cohort.posterior.pi
    high, low = pi.sel(dose="high"), pi.sel(dose="low")
    n1, n0 = high.sum("ill"), low.sum("ill")
    crude = [x.sum("site") / x.sum(["site", "ill"]) for x in (high, low)]
    pooled = [(x / (n1 + n0)).sum("site") for x in (high * n0, low * n1)]
    weight = (n1 * n0 / (n1 + n0)).sum("site")
    for keywords, (exposed, unexposed) in [
        ({}, crude),
        ({"given": "site"}, (high / n1, low / n0)),
        ({"adjust": "site"}, [risk / weight for risk in pooled]),
    ]:
        for call, exact in [
            (ll.risk_ratios, exposed / unexposed),
            (ll.risk_differences, exposed - unexposed),
        ]:
            found = call(cohort, "ill", "dose", reference="low", **keywords)
            assert found["dose"].values.tolist() == ["none vs low", "high vs low"]
            assert found["ill"].values.tolist() == ["no", "yes"]
            same(found.sel(dose="high vs low"), exact)


def test_odds_ratios_against_pi(cohort):
    pi = cohort.posterior.pi
    a, b, c, d = (pi.sel(dose=x, ill=y) for x in ("high", "low") for y in ("yes", "no"))
    local = ll.odds_ratios(cohort, "dose", "ill", "site", reference="previous")
    assert local["dose"].values.tolist() == ["low vs none", "high vs low"]
    same(local.sel(dose="high vs low", ill="yes vs no"), a * d / (b * c))
    n = a + b + c + d
    reference = {"dose": "low", "ill": "yes"}
    pooled = ll.odds_ratios(cohort, "dose", "ill", adjust="site", reference=reference)
    exact = (b * c / n).sum("site") / (a * d / n).sum("site")
    same(pooled.sel(dose="high vs low", ill="no vs yes"), exact)


def test_rates_against_mu():
    table = ll.Table(COUNTS, offset=np.log(YEARS))
    idata = ll.sample(ll.poisson_model(table, "dose*ill*site", ll.NormalPrior()), **QUIET)
    mu, years = idata.posterior.mu.sum("ill"), YEARS.sum("ill")
    rates = mu / years
    same(ll.rates(idata, "dose", "site"), rates)
    same(ll.rates(idata, "dose"), mu.sum("site") / years.sum("site"))
    same(ll.rates(idata, "dose", adjust="site"), rates.weighted(years.sum("dose")).mean("site"))
    high, none = ({"dose": dose} for dose in ("high", "none"))
    each = ll.rate_ratios(idata, "dose", "site").sel(dose="high vs none")
    same(each, rates.sel(high) / rates.sel(none))
    both = years.sel(high) + years.sel(none)
    top, bottom = mu.sel(high) * years.sel(none) / both, mu.sel(none) * years.sel(high) / both
    pooled = ll.rate_ratios(idata, "dose", adjust="site").sel(dose="high vs none")
    same(pooled, top.sum("site") / bottom.sum("site"))


def test_exposures_of_one_are_exposures(tmp_path):
    ll.save(fit(ll.Table([400, 600], exposure=[1, 1]), "A"), tmp_path / "rates.nc")
    idata = ll.load(tmp_path / "rates.nc")
    np.testing.assert_allclose(ll.rates(idata).mean(DRAWS), [400, 600], rtol=0.01)
    assert ll.rate_ratios(idata, "A").median() == pytest.approx(1.5, abs=0.02)
    assert "The rate ratio for A" in str(ll.report(idata))


def test_pooled_ratios_agree_with_mantel_and_haenszel(bcg):
    counts = shipped("bcg").counts.sel(arm=["BCG", "control"], tb=["yes", "no"])
    classical = StratifiedTable(list(counts.values))
    odds = ll.odds_ratios(bcg, "arm", "tb", adjust="study")
    risks = ll.risk_ratios(bcg, "tb", "arm", adjust="study").sel(tb="yes")
    assert odds["arm"].item() == risks["arm"].item() == "BCG vs control"
    assert odds.median() == pytest.approx(classical.oddsratio_pooled, abs=0.02)
    assert risks.median() == pytest.approx(classical.riskratio_pooled, abs=0.02)


def test_heterogeneity_agrees_with_reml(bcg):
    found = ll.summary(ll.heterogeneity(bcg, "arm", "tb", "study"), 0.95).droplevel(["arm", "tb"])
    mean, tau, new = (row for _, row in found.iterrows())
    assert mean["median"] == pytest.approx(0.4746, abs=0.05)
    assert mean["upper"] / mean["lower"] > 0.6835 / 0.3296
    assert tau["median"] == pytest.approx(0.5812, abs=0.15)
    assert new["lower"] < mean["lower"] < mean["upper"] < 1 < new["upper"]


@pytest.mark.parametrize("weights", [None, "linear", "quadratic"])
def test_kappa(weights):
    scale = ll.Square(["Certain", "Probable", "Possible", "Doubtful"])
    table = shipped("neurologists", symmetry={("new_orleans", "winnipeg"): scale})
    idata = ll.average(table, draws=250, **QUIET)
    found = ll.kappa(idata, "new_orleans", "winnipeg", weights)
    direct = cohens_kappa(idata.posterior.pi.values[0, 0], wt=weights).kappa
    assert found[0, 0].item() == pytest.approx(direct)


def test_kappas_of_ordered_ratings_meet_the_classical_ones():
    raters, order = ("new_orleans", "winnipeg"), ["Certain", "Probable", "Possible", "Doubtful"]
    table = shipped("neurologists", symmetry=dict.fromkeys(raters, ll.Ordinal(order)))
    idata = ll.average(table, draws=250, **QUIET)
    for weights in None, "linear":
        classical = cohens_kappa(table.counts.values, wt=weights)
        found = ll.kappa(idata, *raters, weights).median().item()
        assert found == pytest.approx(classical.kappa, abs=classical.std_kappa)


def test_kappa_matches_levels_by_label():
    counts = pd.DataFrame([[5, 400], [400, 5]], ["x", "y"], ["y", "x"])
    idata = fit(ll.Table(counts.rename_axis(index="a", columns="b").stack()), "a*b")
    assert ll.kappa(idata, "a", "b").median() > 0.9


def test_a_case_control_study_has_odds_ratios_but_no_risks():
    idata = fit(ll.Table(COUNTS, fixed="ill"), "dose*ill + site")
    for call in ll.risk_ratios, ll.risk_differences:
        with pytest.raises(ValueError, match=r"case-control.*odds_ratios\(idata, 'ill', 'dose'\)"):
            call(idata, "ill", "dose")
    for asked in {"margin": "ill", "given": "dose"}, {"given": "dose"}, {"adjust": "dose"}:
        with pytest.raises(ValueError, match=r"case-control.*odds_ratios\(idata, 'ill', 'dose'\)"):
            ll.probabilities(idata, **asked)
    with pytest.raises(ValueError, match=r"its shares.*totals="):
        ll.probabilities(idata, "ill")
    joint = ll.probabilities(idata).sum("site")
    same(ll.probabilities(idata, "dose", "ill"), joint / joint.sum("dose"))
    same(ll.probabilities(idata, "dose"), joint.sum("ill"))
    predicted = ll.predict_population(idata, {"no": 100_000, "yes": 1000}, random_seed=1)
    assert ll.risk_differences(predicted, "ill", "dose").max() < 0.02
    assert ll.probabilities(predicted, "ill", "dose").sel(ill="yes").max() < 0.03


def test_weights_restore_the_risks_of_a_case_control_study():
    rows = pd.DataFrame({"ill": [0, 0, 1, 1], "x": [0, 1, 0, 1], "n": [800, 200, 500, 500]})
    design = {"counts": "n", "weights": "w", "fixed": "ill"}
    idata = fit(ll.Table(rows.assign(w=[100, 100, 1, 1]), **design), "ill*x")
    risk = ll.probabilities(idata, "ill", "x").sel(ill=1, x=1)
    assert risk.mean() == pytest.approx(500 / 20_500, abs=risk.std().item() / 2)
    with pytest.raises(ValueError, match="case-control"):
        ll.probabilities(fit(ll.Table(rows.assign(w=3), **design), "ill*x"), "ill", "x")


def test_kappa_needs_the_shares_of_both_ratings():
    idata = fit(ll.Table([[40, 10], [10, 40]], fixed="A"), "A*B")
    with pytest.raises(ValueError, match=r"totals of A.*kappa"):
        ll.kappa(idata, "A", "B")
    predicted = ll.predict_population(idata, {0: 99_000, 1: 1000}, random_seed=1)
    assert ll.kappa(predicted, "A", "B").median() < 0.1  # and 0.6 in the sample


def test_a_raked_result_describes_its_population(cohort):
    dose = pd.Series([7000, 2000, 1000], pd.Index(LEVELS["dose"], name="dose"))
    site = pd.Series([9000, 1000], pd.Index(LEVELS["site"], name="site"))
    raked = ll.predict_population(cohort, [dose, site], random_seed=1)
    np.testing.assert_allclose(ll.probabilities(raked, "site").sel(site="p"), 0.9)
    counts = raked["predictions"]["population"].sum("site")
    risks = counts / counts.sum("ill")
    found = ll.risk_ratios(raked, "ill", "dose").sel(dose="low vs none")
    same(found, risks.sel(dose="low") / risks.sel(dose="none"))
    for call in ll.probabilities, ll.odds_ratios, ll.risk_differences, ll.odds_ratio_summary:
        assert call(raked, "ill", "dose").equals(call(raked, "ill", "dose", group="predictions"))
        assert call(raked, "ill", "dose", group="posterior").equals(call(cohort, "ill", "dose"))
    assert ll.odds_ratio_summary(raked).equals(ll.odds_ratio_summary(cohort))


def test_coefficients_against_pi(cohort):
    logs = np.log(cohort.posterior.pi)
    found = ll.coefficients(cohort, reference={"dose": "low"})["mean"]
    odds = logs.sel(ill="yes") - logs.sel(ill="no")
    ratio = odds.sel(dose="high") - odds.sel(dose="low")
    exact = {
        "ill: yes vs no": odds.sel(dose="low", site="p"),
        "dose: high vs low × ill: yes vs no": ratio.sel(site="p"),
        "dose: high vs low × ill: yes vs no × site: q vs p": ratio.diff("site"),
    }
    assert len(found) == 11
    for label, draws in exact.items():
        assert found[label] == pytest.approx(draws.mean().item())
    assert ll.coefficients(cohort)["read"].iloc[[0, -1]].tolist() == ["at the reference levels", ""]


def test_an_average_gives_the_trend_over_the_sample():
    """The slope is 0 at the small first site, and it bends where few people are."""
    age, site = np.meshgrid(np.arange(20, 70, 10), [0, 1], indexing="ij")
    sizes = np.outer([8, 8, 4, 1, 1], [100, 400])
    ill = np.rint(sizes * expit(-0.02 * site * (age - 35) + 0.5 * (age == 60))).astype(int)
    counts = xr.DataArray([sizes - ill, ill], {"ill": [0, 1], "age": age[:, 0], "site": [0, 1]})
    idata = ll.average(ll.Table(counts, symmetry={"age": ll.Ordinal()}), draws=250, **QUIET)
    found = ll.coefficients(idata).loc["ill: 1 vs 0 × age[1]: per unit"]
    logits = np.log(idata.posterior.pi).diff("ill").mean(["ill", *DRAWS]).transpose("age", "site")
    line = np.polyfit(age[:, 0], logits.values @ [0.2, 0.8], 1, w=sizes[:, 0] ** 0.5)
    assert (found["mean"], found["read"]) == (pytest.approx(line[0]), "averaged over the sample")
    design = np.c_[np.ones(10), age.ravel(), site.ravel()]
    glm = GLM(np.c_[ill.ravel(), (sizes - ill).ravel()], design, families.Binomial()).fit()
    assert found["mean"] == pytest.approx(glm.params[1], abs=glm.bse[1] / 2)
    assert found["sd"] == pytest.approx(glm.bse[1], rel=0.15)


def test_an_average_gives_rate_ratios_and_slopes_over_the_sample():
    counts = COUNTS * xr.DataArray([1, 4], {"site": LEVELS["site"]})
    shares = counts.sum("dose") / counts.sum()
    formulas = ["dose*ill*site", "dose*site + ill"]
    idata = ll.average(ll.Table(counts, exposure=YEARS), formulas, draws=50, **QUIET)
    logs = np.log(idata.posterior.pi / YEARS).mean(DRAWS)
    exact = ((logs.sel(dose="high") - logs.sel(dose="none")) * shares).sum().item()
    assert ll.coefficients(idata).loc["dose: high vs none", "mean"] == pytest.approx(exact)

    grams = xr.DataArray([0.0, 1, 4], {"dose": LEVELS["dose"]})
    table = ll.Table(counts, covariates={"x": grams})
    idata = ll.average(table, ["ill*site*x", "ill*site*x + dose"], draws=50, **QUIET)
    odds = np.log(idata.posterior.pi).mean(DRAWS).diff("ill")
    slopes = (odds.sel(dose="low") - odds.sel(dose="none")) * shares.sum("ill")
    found = ll.coefficients(idata).loc["x: per unit × ill: yes vs no", "mean"]
    assert found == pytest.approx(slopes.sum().item())


@pytest.mark.parametrize(
    ("levels", "scores", "label", "distance"),
    [
        (["none", "low", "high"], None, "per step", 2),
        ([0, 1, 5], {0: 0, 1: 1, 5: 5}, "per unit", 5),
        (["none", "low", "high"], {"none": 0, "low": 1, "high": 5}, "high vs none", 1),
    ],
)
def test_a_trend_is_for_each_step_of_its_score(levels, scores, label, distance):
    table = ll.Table(
        COUNTS.assign_coords(dose=levels), symmetry={"dose": ll.Ordinal(scores or levels)}
    )
    idata = fit(table, "dose + ill + dose[1]:ill")
    whole = np.log(ll.odds_ratios(idata, "dose", "ill")).isel(dose=-1).mean().item()
    found = ll.coefficients(idata).loc[f"dose[1]: {label} × ill: yes vs no", "mean"]
    assert found == pytest.approx(whole / distance)


def test_the_doctors_rate_ratio_meets_poisson_regression():
    idata = fit(shipped("doctors", exposure="years"), "age + smoker")
    found = ll.coefficients(idata).loc["smoker: yes vs no"]
    assert found["mean"] == pytest.approx(0.3545, abs=0.1074 / 3)
    assert found["sd"] == pytest.approx(0.1074, rel=0.15)


def test_summary_against_arviz(cohort):
    draws = ll.risk_differences(cohort, "ill", "dose")
    found = ll.summary(draws, 0.8)
    assert found.index.names == ["ill", "dose"]
    quantiles = draws.quantile([0.5, 0.1, 0.9], DRAWS).values.reshape(3, -1).T
    np.testing.assert_allclose(found[["median", "lower", "upper"]], quantiles, atol=0.002)
    errors = az.mcse(draws.to_dataset(), method="median")["risk_difference"].values.ravel()
    assert found["mcse"].mean() == pytest.approx(errors.mean(), rel=0.3)
    assert len(ll.summary(draws.sel(ill="yes", dose="low vs none"))) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda idata: ll.risk_ratios(idata, "ill", "dose", reference="hihg"), "mean 'high'"),
        (lambda idata: ll.odds_ratios(idata, "ill", "dose", reference={"site": "p"}), "factor in"),
        (lambda idata: ll.risk_ratios(idata, "ill", "ill"), "only once"),
        (lambda idata: ll.rate_ratios(idata, "dose"), "no exposure"),
        (lambda idata: ll.kappa(idata, "ill", "site"), "same levels"),
        (lambda idata: ll.kappa(idata, "ill", "site", "squared"), "quadratic"),
        (lambda idata: ll.heterogeneity(idata, "ill", "dose", None), "two studies"),
        (lambda idata: ll.summary(idata), "ll.report"),
        (lambda idata: ll.summary(idata.posterior.pi, 95), "such as 0.95"),
    ],
)
def test_a_bad_request_is_explained(cohort, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(cohort)
