import numpy as np
import pandas as pd
import pytest
from scipy import stats

import loglin_pymc as ll
from loglin_pymc.results.posterior import Posterior
from loglin_pymc.results.priors import log_prior_ratio, rescaled_log_odds
from tests.tables import QUIET

TABLE = ll.Table([[30, 20], [60, 15]], fixed="A")
QUICK = {"draws": 10, "random_seed": 1, "progressbar": False}


def test_the_default_scales_surround_that_of_the_prior():
    frame = ll.prior_sensitivity(TABLE, prior=ll.NormalPrior(), model_prior=0.5, **QUICK)
    probability = frame["probability"].xs("A:B", level="term")
    assert probability.index.tolist() == [0.375, 0.75, 1.5, 3, 6]
    assert np.log(probability[1.5] / (1 - probability[1.5])) == pytest.approx(1.432, abs=0.01)
    assert probability[1.5] > probability[3.0] > probability[6.0]
    assert (frame["mcse"].xs("A:B", level="term") > 0).all()
    assert frame.attrs["held"] == ["B"]


@pytest.mark.parametrize(
    "prior",
    [
        lambda scale: ll.NormalPrior({"B": np.inf}, scale=scale),
        lambda scale: ll.ScaledPrior(ll.NormalPrior(scale=scale), df=5),
    ],
)
def test_a_given_prior_keeps_its_other_settings(prior):
    frame = ll.prior_sensitivity(TABLE, [0.5], prior=prior(2), model_prior=0.2, **QUICK)
    direct = ll.average(TABLE, prior=prior(0.5), model_prior=0.2, **QUICK)
    pd.testing.assert_frame_equal(frame.loc[0.5], ll.inclusion_probabilities(direct))


def test_it_follows_an_estimate():
    def ratios(idata):
        return ll.risk_ratios(idata, "B", "A")

    options = QUICK | {"draws": 100, "prior": ll.NormalPrior()}
    frame = ll.prior_sensitivity(TABLE, [0.1, 3], estimate=ratios, **options)
    direct = ll.average(TABLE, **options | {"prior": ll.NormalPrior(scale=3)})
    pd.testing.assert_frame_equal(frame.loc[3.0], ll.summary(ratios(direct)))
    assert frame.loc[(3, 1), "lower"].item() < frame.loc[(0.1, 1), "lower"].item()


def test_it_follows_a_hidden_population():
    table = ll.Table([[0, 50], [40, 1]], unobserved={"A": 0, "B": 0})
    frame = ll.prior_sensitivity(table, [0.3, 3], prior=ll.NormalPrior(), **QUICK | {"draws": 100})
    tight, wide = frame["population"].xs("A", level="term")
    assert 2 * tight < wide


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"prior": ll.NormalPrior.unit_information()}, "no scale to vary"),
        ({"prior": ll.ScaledPrior(ll.NormalPrior(2.0))}, "no scale to vary"),
        ({"method": "bic"}, "ignores the prior"),
        ({"space": {"name": None}}, "its own priors"),
        ({"scales": []}, "empty"),
        ({"scales": 2}, "a list of numbers"),
        ({"scales": [1, -1]}, "must be positive"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ll.prior_sensitivity(TABLE, **keywords)


def test_a_rescaled_bayes_factor_allows_for_the_terms_that_rival_a_pair():
    """A and B nearly coincide, so either explains C, and a wider prior costs both alike."""
    table, space = ll.Table([[[90, 40], [2, 1]], [[1, 2], [40, 90]]]), ["A*B + A*C", "A*B + B*C"]

    def run(scale):
        prior = ll.NormalPrior(scale=scale)
        return Posterior.of(ll.average(table, space, prior=prior, **QUIET))

    own, wider = run(3), run(4.5)
    pairs = ll.associations(own).query("not certain")
    low, high = pairs["bayes_factor"].to_numpy() * np.exp(rescaled_log_odds(own, pairs, 1.5))
    exact = ll.associations(wider).loc[pairs.index, "bayes_factor"]
    assert ((low < exact) & (exact < high) & (high < 1.3 * low)).all()


@pytest.mark.parametrize("shared", [True, False])
def test_the_prior_ratio_is_that_of_students_t(shared):
    prior = ll.ScaledPrior(ll.NormalPrior(variance=2), df=4, shared=shared)
    table = ll.Table([[30, 20], [40, 15], [20, 20]])
    posterior = Posterior.of(ll.average(table, prior=prior, draws=25, **QUIET))

    def ratio(beta):
        wide, own = (stats.multivariate_t(0 * beta, variance, 4) for variance in (8, 2))
        return wide.logpdf(beta) - own.logpdf(beta)

    exact = [
        sum(ratio(b[b != 0]) for b in np.split(beta, [] if shared else [2, 3]) if b.any())
        for beta in posterior.rows("beta")
    ]
    np.testing.assert_allclose(log_prior_ratio(posterior, 2), exact, atol=1e-3)
