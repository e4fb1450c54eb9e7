"""Answers that are missing at random."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import multinomial

import loglin_pymc as ll
from loglin_pymc.kernels.target import evaluate
from loglin_pymc.model.factories import model_of

RUN = {"random_seed": 1, "progressbar": False, "prior": ll.NormalPrior()}

# Kadane (1985): whether a household suffered a crime, at two interviews.
CRIMES = pd.DataFrame(
    [*product(["free", "victim", None], repeat=2)], columns=["first", "second"]
).assign(count=[392, 55, 33, 76, 38, 9, 31, 7, 115])


@pytest.fixture(scope="module")
def crimes():
    return ll.Table(CRIMES, counts="count", missing="at_random")


def patchy(size=300):
    """Three factors, of which two are often missing, with a structural zero at (0, 0, 0)."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, [2, 3, 4], (size, 3)), columns=[*"ABC"])
    frame = frame[frame.sum(axis=1) > 0].astype(float)
    frame[["B", "C"]] = frame[["B", "C"]].mask(rng.random((len(frame), 2)) < 0.3)
    return frame.assign(w=rng.lognormal(size=len(frame)), psu=rng.integers(0, 9, len(frame)))


def patchy_table(**design):
    return ll.Table(
        patchy(),
        factors=[*"ABC"],
        fixed="A",
        symmetry={"C": ll.Ordinal()},
        structural_zeros={"A": 0, "B": 0, "C": 0},
        missing="at_random",
        **design,
    )


def log_likelihood(model, point):
    return evaluate(model.target, np.arange(len(point)), point, np.zeros(0))[0]


def test_each_row_adds_the_log_of_its_sum_of_pi():
    model, rng = model_of(patchy_table(), "A*B*C"), np.random.default_rng(1)

    def by_row(beta):
        log_pi = model.log_probabilities(beta[None])[0].reshape(2, 3, 4)
        rows = patchy()[[*"ABC"]].to_numpy()
        places = (tuple(slice(None) if np.isnan(x) else int(x) for x in row) for row in rows)
        return sum(logsumexp(log_pi[place]) for place in places)

    a, b = rng.normal(0, 3, (2, len(model.start)))
    change = log_likelihood(model, a) - log_likelihood(model, b)
    assert change == pytest.approx(by_row(a) - by_row(b))


def test_the_likelihood_is_a_multinomial_for_each_pattern(crimes):
    model, beta = model_of(crimes, "first*second"), np.array([1.0, 0.5, -0.3])
    pi = np.exp(model.log_probabilities(beta[None])[0]).reshape(2, 2)
    parts = [([392, 55, 76, 38], pi.ravel()), ([33, 9], pi.sum(1)), ([31, 7], pi.sum(0))]
    expected = sum(multinomial.logpmf(y, sum(y), p) for y, p in parts)
    assert log_likelihood(model, beta) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["bridge", "jump"])
def test_crimes_match_importance_sampling(crimes, method):
    pi = ll.average(crimes, method=method, **RUN).posterior["pi"].values.reshape(-1, 4)
    assert pi.mean(axis=0) == pytest.approx([0.6959, 0.0996, 0.1367, 0.0677], abs=0.0015)
    assert pi.std(axis=0) == pytest.approx([0.0187, 0.0123, 0.0141, 0.0103], rel=0.06)


def test_evidence_and_maximum_likelihood_of_crimes(crimes):
    large, small = (
        ll.poisson_model(crimes, f, ll.NormalPrior()) for f in ("first*second", "first + second")
    )
    assert ll.bayes_factor(large, small, random_seed=1).log == pytest.approx(10.639, abs=0.01)
    saturated, independent = ll.maximum_likelihood(large), ll.maximum_likelihood(small)
    shares = saturated.fitted.values.ravel() / 756
    assert shares == pytest.approx([0.69712, 0.09863, 0.13578, 0.06846], abs=1e-5)
    gain = saturated.log_likelihood - independent.log_likelihood
    assert (independent.deviance, independent.df) == (pytest.approx(2 * gain), 1)

    dropped = ll.Table(CRIMES, counts="count", missing="drop")
    with pytest.raises(ValueError, match="different data"):
        ll.bayes_factor(large, ll.poisson_model(dropped, "first + second"))


def test_dropping_is_biased_where_missingness_depends_on_another_factor():
    rng = np.random.default_rng(3)
    old = rng.random(6000) < 0.5
    ill = pd.Series(rng.random(6000) < np.where(old, 0.6, 0.1), dtype="boolean")
    frame = pd.DataFrame({"old": old, "ill": ill.mask(rng.random(6000) < 0.8 * old)})
    errors = {}
    for missing in ("at_random", "drop"):
        share = ll.probabilities(ll.average(ll.Table(frame, missing=missing), **RUN), "ill")[..., 1]
        errors[missing] = abs(share.mean() - 0.35) / share.std()
    assert errors["at_random"] < 3
    assert errors["drop"] > 10


def test_checks_predictions_and_saving_keep_the_partly_known_rows(crimes, tmp_path):
    ll.save(ll.average(crimes, draws=200, **RUN), tmp_path / "crimes.nc")
    idata = ll.load(tmp_path / "crimes.nc")
    assert ll.check_fit(idata, random_seed=1).p_values["p_value"].between(0.3, 0.7).all()
    wrong = ll.average(crimes, ["first + second"], draws=200, **RUN)
    assert (ll.check_fit(wrong, random_seed=1).p_values["p_value"] < 0.02).all()

    census = ll.predict_population(idata, 756, random_seed=1).predictions["population"]
    assert (census.sum(["first", "second"]) == 756).all()
    assert (census >= crimes.counts).all()
    assert (census.sel(first="victim").sum("second") >= 76 + 38 + 9).all()
    with pytest.raises(ValueError, match="below the 756"):
        ll.predict_population(idata, 700)
    text = " ".join(str(ll.report(idata)).split())
    assert "'first' in 20.2%, 'second' in 20.8%" in text
    assert "missing at random" in text


def test_factors_that_are_never_answered_together_are_named():
    frame = pd.DataFrame({"A": [0, 1, 0, None, None, None], "B": [None, None, None, 0, 1, 1]})
    table = ll.Table(frame, missing="at_random")
    assert "'A' with 'B'" in table.account[-1]
    assert ll.average(table, draws=200, **RUN).posterior.attrs["converged"]


def test_an_empty_level_of_a_fixed_factor_leaves_the_rows_in_place():
    frame = pd.DataFrame({"A": pd.Categorical([*"bbcc"], [*"abc"]), "B": [0, 1, None, None]})
    cells = ll.Table(frame, fixed="A", missing="at_random").cells
    assert cells.totals.tolist() == [2, 2]
    assert cells.observations.map.toarray().tolist() == [[0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fixed": "second"}, "'second' has no label in data row 3 and 2 more"),
        ({"censored": {"first": "free"}}, "censored= cannot go with missing answers"),
    ],
)
def test_what_cannot_go_with_missing_answers_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        ll.Table(CRIMES, counts="count", missing="at_random", **keywords)


@pytest.mark.parametrize("count", [-1, 2.5, np.nan, np.inf])
def test_the_count_of_a_partly_known_row_is_checked(count):
    frame = CRIMES.assign(count=CRIMES["count"].astype(float).mask(CRIMES.index == 5, count))
    with pytest.raises(ValueError, match="data row 6"):
        ll.Table(frame, counts="count", missing="at_random")
