"""The posterior with outcome=, and what is computed from it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, stats
from scipy.special import expit

import loglin_pymc as ll
from loglin_pymc.infer import condensed
from loglin_pymc.posterior import fitted
from tests.tables import QUIET, agree

RUN = {"cores": 1, **QUIET}


def study(size, seed=0):
    """Age confounds the exposure through a curve, and the true log odds ratio is 0.5."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 80, size)
    bend = ((age - 50) / 15) ** 2 - 1.3
    exposed = rng.random(size) < expit(bend)
    ill = rng.random(size) < expit(-0.5 + 0.5 * exposed + 0.8 * bend + 0.01 * (age - 50))
    answers = {"ill": ill, "exposed": exposed}
    return pd.DataFrame({n: np.where(v, "yes", "no") for n, v in answers.items()}).assign(age=age)


@pytest.fixture(scope="module")
def people():
    return study(1500)


@pytest.fixture(scope="module")
def idata(people):
    return ll.average(ll.Table(people, outcome="ill"), draws=400, **RUN)


def logs(draws):
    return np.log(draws.values).reshape(-1, *draws.shape[2:]).squeeze()


def test_a_curve_removes_the_confounding_that_a_line_leaves(people, idata):
    ours = logs(ll.odds_ratios(idata, "ill", "exposed", adjust="age"))
    design = sm.add_constant(np.c_[people["exposed"] == "yes", people["age"]])
    line = sm.Logit(people["ill"] == "yes", design).fit(disp=0)
    assert abs(ours.mean() - 0.5) < 2.5 * ours.std()
    assert line.params.iloc[1] - 0.5 > 5 * line.bse.iloc[1]
    assert ll.inclusion_probabilities(idata).loc["ill:age[rest]", "probability"] > 0.99


def test_units_do_not_matter(people, idata):
    other = ll.Table(people.assign(age=people["age"] * 1000 - 7e4), outcome="ill")
    other = ll.average(other, draws=400, **RUN)
    assert agree(*map(ll.inclusion_probabilities, (idata, other)))
    ours, theirs = (logs(ll.odds_ratios(i, "ill", "age", adjust="exposed")) for i in (idata, other))
    assert abs(ours.mean() - 1000 * theirs.mean()) < 0.2 * ours.std()


def test_measures_are_those_of_each_draws_own_risks(people, monkeypatch):
    model = ll.multinomial_model(ll.Table(people, outcome="ill"), "exposed*age[1]")
    idata = ll.sample(model, draws=200, chains=2, **RUN)
    x, age = (people["exposed"] == "yes").to_numpy(float), people["age"].to_numpy()
    z, beta = (age - age.mean()) / age.std(), idata.posterior["beta"].values.reshape(400, 4)

    def risks(x):  # the first level of each factor is coded 1, and the second -1
        sign = 1 - 2 * x + 0 * z
        return expit(-2 * beta @ [1 + 0 * z, sign, z, sign * z])

    wanted = risks(1).mean(axis=1) / risks(0).mean(axis=1)
    ratios = ll.risk_ratios(idata, "ill", "exposed", adjust="age").sel(ill="yes")
    assert abs(logs(ratios) - np.log(wanted)).max() < 0.02 * np.log(wanted).std()  # a subsample
    monkeypatch.setattr(fitted, "_ROWS", len(people))
    ratios = ll.risk_ratios(idata, "ill", "exposed", adjust="age").sel(ill="yes")
    np.testing.assert_allclose(ratios.values.ravel(), wanted)

    def regressed(*columns):
        design = sm.add_constant(np.transpose(columns))
        return [sm.GLM(p, design, sm.families.Binomial()).fit().params[1] for p in risks(x)[:8]]

    for exposure, adjust, columns in [("exposed", "age", (x, age)), ("age", None, (age,))]:
        ours = logs(ll.odds_ratios(idata, "ill", exposure, adjust=adjust))
        assert abs(ours[:8] - regressed(*columns)).max() < 0.1 * ours.std()


def test_with_no_numbers_it_is_the_table_with_its_predictors_fixed():
    path, fixed = ll.datasets.path("ucb"), ["Gender", "Dept"]
    tables = [
        ll.read_table(path, counts="count", **k) for k in ({"outcome": "Admit"}, {"fixed": fixed})
    ]
    ours, theirs = (ll.average(table, draws=500, **RUN) for table in tables)
    assert agree(*map(ll.inclusion_probabilities, (ours, theirs)))
    for adjust in (None, "Dept"):
        a, b = (
            ll.summary(ll.odds_ratios(i, "Admit", "Gender", adjust=adjust)) for i in (ours, theirs)
        )
        assert abs(a["median"] - b["median"]).item() < 4 * np.hypot(a["mcse"], b["mcse"]).item()
    models = [ll.multinomial_model(table, "Admit*Dept") for table in tables]
    a, b = (ll.log_marginal_likelihood(model, method="laplace").value for model in models)
    assert a == pytest.approx(b, abs=1e-4)


def test_matched_pairs_have_the_posterior_of_their_discordant_pairs():
    exposed = np.repeat([[1, 0], [0, 1], [1, 1], [0, 0]], [18, 6, 10, 16], axis=0).ravel()
    people = {"pair": np.arange(100) // 2, "status": ["case", "control"] * 50, "exposed": exposed}
    table = ll.Table(pd.DataFrame(people), outcome="status", matched="pair")
    model = ll.multinomial_model(table, "exposed", ll.NormalPrior(scale=1.5))

    def moment(power):
        def density(b):
            return b**power * expit(b) ** 18 * expit(-b) ** 6 * stats.norm.pdf(b, 0, 1.5) / 2**26

        return integrate.quad(density, -5, 8, epsabs=0)[0]

    ours = logs(ll.odds_ratios(idata := ll.sample(model, **RUN), "status", "exposed"))
    assert abs(ours.mean() - moment(1) / moment(0)) < 4 * ours.std() / np.sqrt(1500)
    evidence = ll.log_marginal_likelihood(model, random_seed=1)
    assert abs(evidence.value - np.log(moment(0))) < 4 * evidence.mcse + 1e-4
    with pytest.raises(ValueError, match="case-control"):
        ll.risk_ratios(idata, "status", "exposed")


def test_missing_outcomes_are_standardised_over():
    people = study(3000)
    whole = (people["ill"] == "yes").mean()
    blank = (people["exposed"] == "yes") & (np.arange(3000) % 4 > 0)
    people["ill"] = people["ill"].mask(blank)
    table = ll.Table(people, outcome="ill", missing="at_random")
    risk = ll.probabilities(
        ll.sample(ll.multinomial_model(table, "exposed + age"), draws=200, **RUN)
    )
    risk, complete = risk.sel(ill="yes"), (people["ill"].dropna() == "yes").mean()
    assert abs(risk.mean() - whole) < 2.5 * risk.std() < abs(complete - whole)


def test_copies_in_a_cluster_count_once():
    people = study(300).assign(person=np.arange(300))
    copies = ll.Table(pd.concat([people] * 4), outcome="ill", clusters="person")
    tables = copies, ll.Table(people.drop(columns="person"), outcome="ill")
    results = [ll.average(table, draws=500, **RUN) for table in tables]
    ours, theirs = (logs(ll.odds_ratios(i, "ill", "exposed", adjust="age")) for i in results)
    assert abs(ours.mean() - theirs.mean()) < 0.2 * theirs.std()
    assert ours.std() / theirs.std() == pytest.approx(1, abs=0.15)  # and not a half


def test_condensed_rows_give_the_posterior_of_them_all(monkeypatch):
    people = study(6000)
    people["rare"] = (np.arange(6000) < 12) & (people["ill"] == "no")  # which separates
    model = ll.multinomial_model(ll.Table(people, outcome="ill"), "exposed + age[1] + rare")
    used, original = [], condensed._Rows.condensed
    monkeypatch.setattr(condensed._Rows, "condensed", lambda *a: used.append(1) or original(*a))
    ours = ll.coefficients(ll.sample(model, draws=500, **RUN))
    monkeypatch.setattr(condensed, "_FEWEST", np.inf)
    theirs = ll.coefficients(ll.sample(model, draws=500, **RUN))
    assert used
    assert (abs(ours["median"] - theirs["median"]) < 4 * np.hypot(ours.mcse, theirs.mcse)).all()
    np.testing.assert_allclose(ours["sd"][:3], theirs["sd"][:3], rtol=4 / np.sqrt(1000))


def test_a_saved_result_gives_the_same_report_and_tables(idata, tmp_path):
    ll.save(idata, tmp_path / "result.nc")
    loaded, report = ll.load(tmp_path / "result.nc"), str(ll.report(idata))
    assert str(ll.report(loaded)) == report
    assert "The effect of age is not a straight line: see Curves." in report.replace("\n", " ")
    row = ll.ratio_table(loaded).loc[("age", "per unit")]
    assert (
        row["adjusted"]
        == ll.summary(ll.odds_ratios(idata, "ill", "age", adjust="exposed")).iloc[0, 0]
    )


def test_the_curve_of_risk_is_that_of_the_true_regression(people, idata):
    def design(age):
        return np.c_[np.ones(len(people)), people["exposed"] == "yes", age, age**2]

    theirs, ages = sm.Logit(people["ill"] == "yes", design(people["age"])).fit(disp=0), [25, 50, 75]
    wanted = [theirs.predict(design(np.full(len(people), age))).mean() for age in ages]
    risks = ll.risk_curve(idata, "age", at=ages).sel(ill="yes").stack(each=["chain", "draw"])
    assert (abs(risks.mean("each") - wanted) < 1.5 * risks.std("each")).all()
    assert ll.plot_risk_curve(idata, "age", "exposed").get_title("left") == "Risk of ill = yes"


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        ({"age": lambda d: d.age.mask(d.index < 3)}, {}, "cannot fill in a predictor.*'drop'"),
        ({"age": lambda d: d.age.mask(d.index < 3)}, {"missing": "level"}, "missing='drop'"),
        ({"ill": lambda d: d.ill.mask(d.index < 3)}, {}, "missing='at_random'"),
        ({"age": lambda d: d.age.mask(d.index < 3, 999)}, {}, r"na_values=\{'age': \[999\]\}"),
        ({"number": np.arange(200)}, {}, "like an identifier"),
        ({"pair": np.arange(200) // 2}, {}, "matched='pair'"),
        ({"pair": np.arange(200) // 2}, {"strata": "pair"}, "in place of strata="),
        ({"count": np.arange(200) % 5}, {}, "counts='count'"),
        ({"ill": "no"}, {}, "never varies"),
        ({}, {"covariates": "exposed"}, "name it in factors="),
        ({}, {"structural_zeros": []}, "cannot go with outcome="),
        ({}, {"outcome": "age"}, "Group its values"),
    ],
)
def test_bad_input_is_refused_with_advice(change, keywords, message):
    with pytest.raises(ValueError, match=message):
        ll.Table(study(200).assign(**change), **{"outcome": "ill"} | keywords)
