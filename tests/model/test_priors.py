import numpy as np
import pytest

import loglin_pymc as ll
from loglin_pymc.model.priors.guess import guessed_logits
from tests.tables import DRAWS, QUIET, shipped


@pytest.mark.parametrize("shape", [(2, 2), (7, 3, 2), (2, 2, 2, 2, 2)])
def test_every_log_odds_ratio_has_the_same_spread(shape):
    table = ll.Table(np.ones(shape, int))
    prior = ll.sample_prior(
        ll.poisson_model(table, "A*B", ll.NormalPrior()), draws=20_000, random_seed=1
    )
    spread = np.log(ll.odds_ratios(prior, "A", "B", group="prior")).std(DRAWS)
    np.testing.assert_allclose(spread, 1.5, atol=4 * 1.5 / np.sqrt(40_000))


def test_a_symmetry_shares_the_variance_of_the_term_that_it_splits():
    table = ll.Table(np.ones(12, int), symmetry={"A": ll.Cyclic()})
    for prior, spread in (ll.NormalPrior(), 3), (ll.AdaptivePrior(0.4), 0.4):
        found = ll.poisson_model(table, "A", prior)["prior_variance"].data
        np.testing.assert_allclose(found, spread**2 / 2 * np.array([11 / 12] * 10 + [11 / 6]))


def test_the_named_priors():
    table = ll.Table(1 - np.eye(2, 3), structural_zeros=np.eye(2, 3, dtype=bool))
    for prior, variance in [
        (ll.NormalPrior.from_dirichlet(0.5), np.pi**2 / 2),
        (ll.NormalPrior.unit_information(), 6),
    ]:
        np.testing.assert_allclose(
            ll.poisson_model(table, "A*B", prior)["prior_variance"].data, variance
        )


def test_a_tight_prior_sits_at_its_guess():
    guess = np.outer([1, 2, 5], [3, 1, 2]) * (1 - np.eye(3))
    table = ll.Table(5 * (1 - np.eye(3)), structural_zeros=np.eye(3, dtype=bool))
    model = ll.poisson_model(table, "A + B", ll.NormalPrior(1e-8, mean=guess))
    pi = ll.sample(model, **QUIET).posterior.pi.mean(DRAWS)
    np.testing.assert_allclose(pi, guess / guess.sum(), atol=1e-5)


def test_a_guess_of_quasi_independence_is_carried_into_the_structural_zeros():
    logs = np.add.outer(*np.random.default_rng(0).normal(-4, 1, (2, 30)))
    zeros = np.tri(30, k=-1, dtype=bool)
    found = guessed_logits(np.exp(logs) * ~zeros, ll.Table(5 * ~zeros, structural_zeros=zeros))
    np.testing.assert_allclose(found, logs.ravel())


def test_prior_predictions_keep_the_totals_and_the_covariance():
    table = ll.Table([[5, 3, 2, 7], [4, 4, 1, 9]], fixed="A", symmetry={"B": ll.Ordinal(degree=3)})
    prior = ll.NormalPrior(2, covariance={("B[1]", "B[3]"): 1.2})
    draws = ll.sample_prior(ll.poisson_model(table, "B", prior), draws=20_000, random_seed=1)
    assert (draws.prior_predictive.y.values.reshape(-1, 2, 4).sum(axis=2) == [17, 18]).all()
    expected = [[2, 0, 1.2], [0, 2, 0], [1.2, 0, 2]]
    np.testing.assert_allclose(np.cov(draws.prior.beta[0].T), expected, atol=4 * 0.02)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"variance": {"group": 1.0}}, "stratum term"),
        ({"variance": {"outcom": 1.0}}, "Did you mean 'outcome'"),
        ({"variance": -1}, "must be positive"),
        ({"scale": np.nan}, "must be positive"),
        ({"mean": [[1, 0], [1, 1]]}, r"group=1, outcome=no"),
        ({"covariance": {("outcome", "group:outcome"): 0.1}}, "break the symmetry"),
    ],
)
def test_a_bad_prior_is_explained(keywords, message):
    with pytest.raises(ValueError, match=message):
        ll.poisson_model(
            shipped("lang", fixed="group"), "group*outcome", ll.NormalPrior(**keywords)
        )


def test_opposite_empty_corners_make_the_flat_posterior_improper():
    counts, flat = np.arange(8).reshape(2, 2, 2) % 7, ll.NormalPrior(np.inf)
    with pytest.raises(ValueError, match=r"improper.*\(A=0, B=0, C=0\), \(A=1, B=1, C=1\)\."):
        ll.poisson_model(ll.Table(counts), "(A + B + C)**2", flat)
    counts[0, 0, 0] = 1
    idata = ll.sample(ll.poisson_model(ll.Table(counts), "(A + B + C)**2", flat), **QUIET)
    assert np.isfinite(idata.posterior.beta).all()


def test_flat_terms_that_no_cell_informs_are_refused():
    table = ll.Table([[0, 3], [4, 5]], structural_zeros=[{"A": 0, "B": 0}])
    with pytest.raises(ValueError, match=r"improper.*A=0, B=0"):
        ll.poisson_model(table, "A*B", ll.NormalPrior(np.inf))


def test_evidence_needs_flat_terms_to_cancel():
    table = shipped("lang", fixed="group")
    flat = ll.NormalPrior({"outcome": np.inf})
    large, small = (ll.poisson_model(table, f, flat) for f in ("group*outcome", "outcome"))
    with pytest.raises(ValueError, match="arbitrary"):
        ll.log_marginal_likelihood(large)
    with pytest.raises(ValueError, match="arbitrary"):
        ll.bayes_factor(large, ll.poisson_model(table, "outcome"))
    with pytest.raises(ValueError, match="arbitrary"):
        ll.average(table, prior=ll.NormalPrior(np.inf))
    wide = ll.NormalPrior({"outcome": 1e8})
    limit = ll.bayes_factor(
        *(ll.poisson_model(table, f, wide) for f in ("group*outcome", "outcome")), random_seed=1
    )
    found = ll.bayes_factor(large, small, random_seed=2)
    assert found.log == pytest.approx(limit.log, abs=4 * np.hypot(found.mcse, limit.mcse))
