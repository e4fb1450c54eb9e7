"""The random-effects model against a plain grid, and against what its data were drawn from."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax

import loglin_pymc as ll
from loglin_pymc.infer.random_effects import Study, draw_effects
from tests.tables import QUIET

SIZE = 40_000
TRIALS = np.array([[0, 20, 4, 16], [3, 9, 2, 11], [12, 28, 25, 15], [5, 0, 3, 4], [0, 9, 0, 9]])


def spread(table, formula="A + B + C", across="A", **keywords):
    idata = ll.average(table, [formula], method="laplace", draws=2500, **QUIET, **keywords)
    found = ll.heterogeneity(idata, "B", "C", across).squeeze()
    return np.log(found["mean_odds_ratio"].values.ravel()), found["tau"].values.ravel()


def test_the_posterior_is_that_of_a_plain_grid():
    theta, taus = np.arange(-600, 601) / 20, np.arange(0.05, 10, 0.1)
    curves = [
        stats.nchypergeom_fisher.pmf(a, a + b + c + d, a + b, a + c, np.exp(theta.clip(-14, 14)))
        for a, b, c, d in TRIALS[:4]
    ]
    means = theta[400:801]
    kernels = (softmax(-(((theta[:, None] - means) / tau) ** 2) / 2, axis=0) for tau in taus)
    joint = np.array([(curves @ kernel).prod(axis=0) for kernel in kernels])
    joint *= np.outer(stats.halfcauchy.pdf(taus, scale=0.5), stats.norm.pdf(means, scale=5))
    studies = [Study(tuple(counts)) for counts in TRIALS[:4]]
    mean, tau = draw_effects(studies, 0.5, SIZE, np.random.default_rng(0))
    for draws, ends, axis in (mean, means + 0.025, 0), (tau, taus + 0.05, 1):
        exact = joint.sum(axis).cumsum() / joint.sum()
        assert abs((draws[:, None] < ends).mean(axis=0) - exact).max() < 1.95 / SIZE**0.5


@pytest.mark.parametrize("size", [10, 10**7])
def test_identical_studies_give_a_tau_that_piles_up_at_zero(size):
    """In large studies, (τ / s)² × 8 is then F(1, 8), where s is a study's standard error."""
    counts = np.array([[30, 70], [20, 80]]) * size
    mean, tau = spread(ll.Table([counts] * 10), "A*B*C", prior=ll.NormalPrior())
    error = np.sqrt((1 / counts).sum())
    assert np.median(tau) / error == pytest.approx(stats.t(8).ppf(0.75) / 8**0.5, rel=0.05)
    assert np.median(mean) == pytest.approx(np.log(30 * 80 / 70 / 20), abs=error / 20)
    assert (np.diff(np.histogram(tau / error, np.arange(5) / 5)[0]) < 0).all()


def test_the_model_of_the_result_plays_no_part():
    table = ll.Table(TRIALS.reshape(-1, 2, 2))
    np.testing.assert_array_equal(spread(table), spread(table, "A*B*C", prior=ll.NormalPrior()))
    np.testing.assert_array_equal(spread(table), spread(ll.Table(TRIALS[:4].reshape(-1, 2, 2))))


def test_exposures_are_no_heterogeneity():
    years = np.random.default_rng(0).uniform(1, 9, (8, 2, 2))
    mean, tau = spread(ll.Table(np.rint(years * [[200, 100], [100, 100]]), exposure=years))
    assert np.median(mean) == pytest.approx(np.log(2), abs=0.01)
    assert np.median(tau) < 0.04


def people(rng, size):
    frame = pd.DataFrame({"A": rng.integers(8, size=size), "B": rng.integers(2, size=size)})
    return frame.assign(C=(rng.random(size) < expit(frame["B"] - 0.5)).astype(int))


def test_weights_and_missing_answers_count_for_what_they_are_worth():
    rng = np.random.default_rng(0)
    frame = people(rng, 8000)
    mean, tau = spread(ll.Table(frame))
    weighted = frame.assign(w=np.where(frame["B"] & frame["C"], 3.0, 1))
    tripled, same = spread(ll.Table(weighted, weights="w"))
    assert tripled.mean() - mean.mean() == pytest.approx(np.log(3), abs=0.01)
    assert (tripled.std(), same.mean()) == pytest.approx((mean.std(), tau.mean()), rel=0.05)
    other = frame.assign(D=np.where(rng.random(len(frame)) < 0.5, frame.index % 2, np.nan))
    found, same = spread(ll.Table(other, missing="at_random"))
    assert (found.mean(), found.std()) == pytest.approx((mean.mean(), mean.std()), rel=0.03)


def test_copies_within_clusters_add_no_precision():
    frame = people(np.random.default_rng(0), 2000)
    mean, tau = spread(ll.Table(frame))
    copied, same = spread(ll.Table(pd.concat([frame] * 4).reset_index(), clusters="index"))
    assert copied.std() == pytest.approx(mean.std(), rel=0.1)
    assert np.median(same) == pytest.approx(np.median(tau), rel=0.2)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"censored": [{"A": 1, "B": 0, "C": 0}]}, "every cell"), ({"fixed": ["B", "C"]}, "fixed B")],
)
def test_refusals(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        spread(ll.Table(TRIALS.reshape(-1, 2, 2), **keywords), "A")
