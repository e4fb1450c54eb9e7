"""The default priors on terms and on models, beside their definitions."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats
from scipy.special import comb, expit, logsumexp

import loglin_pymc as ll
from tests.tables import QUIET, mean_and_error, shipped

SPREAD = 2.5
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(120)


def mixed(function, x, median):
    """A normal density or distribution function, averaged over the log-normal scale."""
    return function(np.asarray(x)[..., None], 0, median * SPREAD**NODES) @ WEIGHTS / WEIGHTS.sum()


@pytest.mark.parametrize(
    ("shape", "prior", "median"),
    [((2, 2), None, 1), ((7, 3, 2), None, 1), ((3, 4), ll.AdaptivePrior(0.1), 0.1)],
)
def test_contrasts_are_normal_with_a_log_normal_scale_for_each_term(shape, prior, median):
    model = ll.poisson_model(ll.Table(np.ones(shape, int)), "A*B", prior)
    draws = ll.sample_prior(model, draws=10_000, random_seed=1).prior
    basis = ll.Table(np.ones(shape, int)).basis("A*B").values
    logits = (basis @ draws.beta.values[0].T).reshape(*shape[:2], -1, 10_000)[:, :, 0]
    odds = logits[0].mean(axis=0) - logits[1].mean(axis=0)
    ratio = logits[0, 0] - logits[0, 1] - logits[1, 0] + logits[1, 1]
    for contrast, scale in (odds, 2 * median), (ratio, median):
        assert stats.kstest(mixed(stats.norm.cdf, contrast, scale), "uniform").pvalue > 0.001
    assert stats.spearmanr(abs(odds), abs(ratio)).pvalue > 0.001


def test_the_default_prior_is_the_same_for_any_sample_size():
    small, large = (ll.poisson_model(ll.Table(np.full((2, 3), n)), "A*B") for n in (5, 10**6))
    np.testing.assert_array_equal(small["prior_variance"].data, large["prior_variance"].data)


@pytest.mark.parametrize("counts", [[[30, 20], [60, 15]], [[5, 0], [0, 5]], [[50, 50], [49, 51]]])
def test_two_binomials_against_quadrature(counts):
    """Over the mean of the rows' log odds, and their difference."""
    (a, b), (c, d) = counts
    axis = 0.01 * np.sinh(np.linspace(-12, 12, 1301))
    mean, difference = axis[:, None], axis

    def log_mass(median):
        return np.log(mixed(stats.norm.pdf, axis, median) * np.gradient(axis))

    def log_likelihood(first, second):
        kernel = a * first - (a + b) * np.logaddexp(0, first)
        kernel = kernel + c * second - (c + d) * np.logaddexp(0, second)
        return kernel + np.log(comb(a + b, a) * comb(c + d, c))

    joint = log_likelihood(mean + difference / 2, mean - difference / 2)
    joint += log_mass(2)[:, None] + log_mass(1)
    exact = {"A*B": logsumexp(joint), "B": logsumexp(log_likelihood(axis, axis) + log_mass(2))}
    table = ll.Table(counts, fixed="A")
    for formula, value in exact.items():
        found = ll.log_marginal_likelihood(ll.poisson_model(table, formula), random_seed=1)
        assert found.value == pytest.approx(value, abs=4 * found.mcse)

    chance = expit(exact["A*B"] - exact["B"])
    # Yule's Y is bounded. Where a table separates, the log odds ratio has too long a tail to
    # estimate the error of its mean.
    yule = np.exp(joint - exact["A*B"]).sum(axis=0) @ np.tanh(difference / 4)
    results = [(ll.sample(ll.poisson_model(table, "A*B"), **QUIET), yule)]
    for method, estimates in product(["bridge", "jump"], ["auto", "mixture"]):
        idata = ll.average(table, method=method, estimates=estimates, **QUIET)
        term = ll.inclusion_probabilities(idata).loc["A:B"]
        assert term.probability == pytest.approx(chance, abs=4 * term.mcse)
        results.append((idata, yule * (chance if estimates == "mixture" else 1)))
    for idata, expected in results:
        found, error = mean_and_error(np.tanh(np.log(ll.odds_ratios(idata, "A", "B")) / 4))
        assert abs(found - expected) < 4 * error


@pytest.mark.parametrize(
    ("name", "term"), [("ucb", "Admit:Gender"), ("hair_eye", "Eye:Sex"), ("hair_eye", "Hair:Sex")]
)
def test_savage_dickey_agrees_with_bridge(name, term):
    table = shipped(name)
    formula = f"({' + '.join(table.factors)})**2"
    models = [ll.poisson_model(table, f) for f in (formula, f"{formula} - {term}")]
    ratio, bridged = (
        ll.bayes_factor(*models, method=method, random_seed=1)
        for method in ("savage-dickey", "bridge")
    )
    assert ratio.log == pytest.approx(bridged.log, abs=4 * np.hypot(ratio.mcse, bridged.mcse))


@pytest.mark.parametrize("space", ["hierarchical", "graphical", "all"])
@pytest.mark.parametrize("factors", ["ABC", "ABCDE"])
def test_the_prior_column_against_simulated_models(factors, space):
    rng, size = np.random.default_rng(0), 100_000
    rates, has = {k: rng.beta(4, 4, size) for k in (1, 2)}, {}
    for order in range(1, len(factors) + 1):
        certain = (order == 1 and space != "all") or (order > 2 and space == "graphical")
        for term in combinations(factors, order):
            has[term] = certain | (rng.random(size) < rates.get(order, 0.5))
            if order > 1 and space != "all":
                has[term] &= np.all([has[p] for p in combinations(term, order - 1)], axis=0)
    table = ll.Table(rng.poisson(9, (2,) * len(factors)))
    idata = ll.average(table, space, target_mcse=0.05, **QUIET)
    found = ll.inclusion_probabilities(idata).prior[[":".join(term) for term in has]]
    np.testing.assert_allclose(found, np.mean(list(has.values()), axis=1), atol=2 / np.sqrt(size))
