"""Maximum likelihood with outcome=, against statsmodels and published numbers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.datasets import anes96
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.discrete_model import Logit

import loglin_pymc as ll

PEOPLE = anes96.load_pandas().data


def fit(table, formula):
    return ll.maximum_likelihood(ll.multinomial_model(table, formula))


def test_a_logistic_regression_is_statsmodels():
    table = ll.Table(PEOPLE, outcome="vote", factors=["educ"], covariates=["age", "selfLR"])
    ours = fit(table, "vote ~ educ + age[1]*selfLR[1]")
    centred = PEOPLE.assign(**{n: PEOPLE[n] - PEOPLE[n].mean() for n in ("age", "selfLR")})
    theirs = smf.logit("vote ~ C(educ) + age*selfLR", centred).fit(disp=0)
    np.testing.assert_allclose(ours.coefficients["estimate"], theirs.params, atol=1e-6)
    np.testing.assert_allclose(ours.coefficients["standard_error"], theirs.bse, rtol=1e-5)
    assert ours.deviance == pytest.approx(-2 * theirs.llf) and ours.df == theirs.df_resid


def test_a_curve_is_a_natural_spline_at_the_knots():
    table = ll.Table(PEOPLE[["vote", "age"]], outcome="vote")
    x, knots = PEOPLE["age"].to_numpy(), table.cells.levels["age"].to_numpy()
    cubes = ((x - knots[:-1, None]).clip(0) ** 3 - (x - knots[-1]).clip(0) ** 3).T
    cubes = cubes / (knots[-1] - knots[:-1])
    design = np.c_[np.ones(len(x)), x, cubes[:, :-1] - cubes[:, -1:]]
    theirs = Logit(PEOPLE["vote"], design).fit(disp=0)
    assert fit(table, "age").log_likelihood == pytest.approx(theirs.llf)


def test_a_multinomial_logit_is_statsmodels():
    table = ll.Table(PEOPLE[["PID", "age", "income"]], outcome="PID")
    ours = fit(table, "age[1] + income[1]").coefficients[6:]
    theirs = smf.mnlogit("PID ~ age + income", PEOPLE).fit(disp=0)
    np.testing.assert_allclose(ours["estimate"], theirs.params[1:].values.ravel(), atol=1e-6)
    np.testing.assert_allclose(ours["standard_error"], theirs.bse[1:].values.ravel(), rtol=1e-5)


def test_a_case_control_study_has_the_estimates_of_glm():
    path = ll.datasets.path("esoph")
    ours = fit(ll.read_table(path, counts="count", outcome="status", fixed="status"), ".  - status")
    heavy = ours.coefficients.iloc[-1]
    assert heavy[:2].tolist() == pytest.approx([1.641, 0.34411], abs=1e-4)
    assert (round(ours.deviance, 2), ours.df) == (82.34, 76)


def test_person_years_give_a_poisson_regression():
    table = ll.read_table(ll.datasets.path("doctors"), outcome="count", exposure="years")
    ours = fit(table, "age + smoker")
    assert ours.coefficients.iloc[-1, :2].tolist() == pytest.approx([0.3545, 0.1074], abs=1e-4)
    assert (round(ours.deviance, 2), ours.df) == (12.13, 4)


@pytest.mark.parametrize("cases", [1, 2, 4])
def test_matched_sets_give_a_conditional_logit(cases):
    rng = np.random.default_rng(cases)
    ill = np.tile(np.arange(5) < cases, 40)
    people = pd.DataFrame({"ill": ill, "set": np.arange(200) // 5})
    people["x"], people["z"] = rng.normal(0.5 * ill + people["set"]), rng.random(200) < 0.4
    ours = fit(ll.Table(people, outcome="ill", matched="set"), "x[1] + z").coefficients
    theirs = ConditionalLogit(1.0 * ill, people[["x", "z"]].astype(float), groups=people["set"])
    theirs = theirs.fit(method="newton", disp=0)
    np.testing.assert_allclose(ours["estimate"], theirs.params, atol=1e-5)
    np.testing.assert_allclose(ours["standard_error"], theirs.bse, rtol=1e-3)


def test_clusters_give_the_sandwich():
    people = PEOPLE.assign(psu=np.arange(len(PEOPLE)) % 40)
    table = ll.Table(people[["vote", "age", "psu"]], outcome="vote", clusters="psu")
    keywords = {"groups": people["psu"], "use_correction": False}
    theirs = smf.logit("vote ~ age", people).fit(disp=0, cov_type="cluster", cov_kwds=keywords)
    error = fit(table, "age[1]").coefficients["standard_error"].iloc[1]
    assert error == pytest.approx(theirs.bse["age"] * np.sqrt(40 / 39))


def test_separation_leaves_the_other_estimates():
    people = PEOPLE.assign(rare=(PEOPLE["vote"] == 1) & (np.arange(len(PEOPLE)) < 60))
    with pytest.warns(ll.BoundaryWarning, match="separate the outcomes, so .*rare"):
        ours = fit(ll.Table(people[["vote", "age", "rare"]], outcome="vote"), "age[1] + rare")
    theirs = smf.logit("vote ~ age", people[~people["rare"]]).fit(disp=0)
    assert not ours.exists and np.isnan(ours.coefficients["estimate"].iloc[2])
    assert ours.coefficients["estimate"].iloc[1] == pytest.approx(theirs.params["age"])
    assert ours.boundary.sel(vote=0)["rare"][ours.boundary.sel(vote=0)].values.tolist()[0] == "True"
