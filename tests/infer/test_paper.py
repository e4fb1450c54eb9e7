"""The paper's two examples, and its central claim."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import loglin_pymc as ll
from tests.tables import (
    JEFFREYS,
    MONTHS,
    QUIET,
    agree,
    leukaemia,
    mean_and_error,
    multinomial,
    shipped,
)

PAPER = {"prior": ll.NormalPrior(JEFFREYS), "model_prior": 0.5}
CYCLIC_MODELS = ["1", "month[1]", "month[6]", "month[1] + month[6]"]


def first_example(correct):
    table = shipped("lang", fixed="group" if correct else [])
    variance = {"outcome": JEFFREYS, "group:outcome": JEFFREYS} | (
        {} if correct else {"group": 1e-3}
    )
    formulas = "group*outcome", "group + outcome"
    return [ll.poisson_model(table, formula, ll.NormalPrior(variance)) for formula in formulas]


def test_laplace_gives_the_printed_bayes_factor():
    assert round(ll.bayes_factor(*first_example(True), method="laplace").value, 4) == 1.7401
    assert round(ll.bayes_factor(*first_example(False), method="laplace").value, 3) == 10.916


@pytest.mark.parametrize("method", ["bridge", "savage-dickey"])
@pytest.mark.parametrize(
    ("correct", "exact", "digit"), [(True, 1.7545, 5e-5), (False, 10.94, 5e-3)]
)
def test_the_exact_bayes_factors(method, correct, exact, digit):
    found = ll.bayes_factor(*first_example(correct), method=method, random_seed=1)
    assert 0 < found.mcse < 0.01
    assert found.value == pytest.approx(exact, abs=3 * found.mcse * exact + digit)


@pytest.mark.parametrize(
    ("method", "printed"),
    [
        ("bic", [0.4215, 0.2445, 0.2006, 0.1163]),
        ("laplace", [0.2323, 0.3209, 0.1708, 0.2360]),
    ],
)
def test_table_2(method, printed):
    idata = ll.average(leukaemia(), "all", **PAPER, method=method, **QUIET)
    assert ll.model_probabilities(idata).probability[CYCLIC_MODELS].round(4).tolist() == printed


def by_quadrature():
    """All 64 models by Gauss–Hermite rules, with fewer nodes for the large, improbable ones."""
    table, evidence = leukaemia(), {}
    log_likelihood = multinomial(table.counts)
    for size in range(7):
        for terms in combinations(table.components.index[1:], size):
            formula = " + ".join(terms) or "1"
            design = table.basis(formula).values
            width = design.shape[1]
            mode = np.zeros(width)
            for _ in range(8):
                pi = softmax(design @ mode)
                precision = (
                    507 * design.T @ (np.diag(pi) - np.outer(pi, pi)) @ design
                    + np.eye(width) / JEFFREYS
                )
                slope = design.T @ (table.counts.values - 507 * pi) - mode / JEFFREYS
                mode += np.linalg.solve(precision, slope)
            nodes, weights = hermegauss(7 if width < 6 else 3)
            index = np.array(list(product(range(len(nodes)), repeat=width)), int)
            root = np.linalg.cholesky(np.linalg.inv(precision))
            beta = mode + nodes[index] @ root.T
            logs = (
                np.log(weights[index]) + nodes[index] ** 2 / 2 + norm.logpdf(beta, 0, JEFFREYS**0.5)
            )
            evidence[formula] = (
                logsumexp(log_likelihood(beta @ design.T) + logs.sum(axis=1))
                + np.log(np.diag(root)).sum()
            )
    return pd.Series(softmax(list(evidence.values())), list(evidence))


def test_the_exact_average_over_cyclic_models():
    bridged, jumped = (
        ll.average(leukaemia(), "all", **PAPER, method=method, **QUIET)
        for method in ("bridge", "jump")
    )
    found = ll.model_probabilities(bridged).loc[CYCLIC_MODELS]
    assert (abs(found.probability - by_quadrature()[CYCLIC_MODELS]) < 3 * found.mcse + 1e-6).all()
    assert agree(ll.inclusion_probabilities(bridged), ll.inclusion_probabilities(jumped))
    means = [42.36, 48.49, 45.78, 49.05, 43.21, 44.2, 38.29, 39.71, 35.96, 39.23, 37.54, 43.16]
    for idata in bridged, jumped:
        mean, error = mean_and_error(507 * idata.posterior.pi)
        assert (abs(mean - means) < 4 * error + 0.005).all()


def test_only_members_of_the_group_leave_the_models_alone():
    counts = leukaemia().counts.values

    def probabilities(counts):
        table = ll.Table(counts, symmetry={"A": ll.Cyclic()})
        found = ll.average(table, **PAPER, method="laplace", draws=1, **QUIET)
        return ll.model_probabilities(found).probability.sort_index()

    np.testing.assert_allclose(probabilities(np.roll(counts, 5)), probabilities(counts), atol=1e-6)
    swapped, pair = counts.copy(), [MONTHS.index("Jan"), MONTHS.index("Jul")]
    swapped[pair] = counts[pair[::-1]]
    assert abs(probabilities(swapped) - probabilities(counts)).max() > 0.02


def test_poisson_and_multinomial_graphs_give_one_posterior_and_one_evidence():
    """Both are marked as edited, so that each is sampled and integrated as its own graph."""
    import pymc as pm

    table, results = shipped("hair_eye", fixed=["Hair", "Sex"]), []
    for factory in ll.poisson_model, ll.multinomial_model:
        with factory(table, "Hair*Eye + Eye*Sex") as model:
            pm.Potential("nothing", 0 * model["beta"][0])
        idata = ll.sample(model, draws=2000, **QUIET)
        evidence = ll.log_marginal_likelihood(model, idata, random_seed=1)
        results.append((*mean_and_error(idata.posterior.pi), evidence))
    stock = ll.poisson_model(table, "Hair*Eye + Eye*Sex")
    pi = ll.sample(stock, **QUIET).posterior.pi
    results.append((*mean_and_error(pi), ll.log_marginal_likelihood(stock, random_seed=1)))
    for (mean, error, evidence), (other, other_error, rival) in zip(
        results, results[1:] + results[:1], strict=True
    ):
        assert (abs(mean - other) < 4 * np.hypot(error, other_error)).all()
        assert evidence.value == pytest.approx(
            rival.value, abs=4 * np.hypot(evidence.mcse, rival.mcse)
        )
