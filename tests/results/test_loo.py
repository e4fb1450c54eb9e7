"""Leaving out one individual, against closed forms and refitting."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import loglin_pymc as ll
from loglin_pymc.results import loo as module
from tests.tables import DRAWS, QUIET, mean_and_error, shipped

SPARSE = np.array([[7, 1, 0], [2, 4, 1], [0, 1, 5]])
ONE = {"cores": 1, **QUIET}


def fitted(table, formula, factory=ll.poisson_model, **keywords):
    return ll.sample(factory(table, formula), **keywords, **ONE)


def close(found, value, error=0.0):
    return abs(found.elpd - value) < 4 * np.hypot(found.mcse, error)


@pytest.mark.parametrize("fixed", [None, "A"])
def test_the_closed_form_of_the_dirichlet(fixed):
    counts, alpha = np.array([[30, 4, 0], [2, 14, 9]]), 1.5
    given = counts + alpha
    each = np.log((given - 1) / (given.sum(axis=1 if fixed else None, keepdims=True) - 1))
    individuals = each.ravel().repeat(counts.ravel())
    idata = ll.sample(ll.dirichlet_model(ll.Table(counts, fixed=fixed), alpha), **ONE)
    exact = ll.loo(idata)
    np.testing.assert_allclose(np.sort(exact.elpd_i), np.sort(individuals))
    assert exact.se == pytest.approx(np.sqrt(59 * individuals.var()))
    idata["posterior"].attrs.clear()  # so that the draws might be of an edited model
    weighted = ll.loo(idata)
    assert weighted.mcse > 0
    assert close(weighted, individuals.sum())


@pytest.mark.parametrize(
    "fit",
    [
        lambda table: fitted(table, "A*B"),
        lambda table: ll.average(table, estimates="mixture", **ONE),
    ],
    ids=["model", "average"],
)
def test_refitting_a_sparse_table(fit):
    total = variance = 0
    for cell in zip(*SPARSE.nonzero(), strict=True):
        counts = SPARSE.copy()
        counts[cell] -= 1
        mean, error = mean_and_error(fit(ll.Table(counts)).posterior.pi[:, :, *cell])
        total += SPARSE[cell] * np.log(mean.item())
        variance += (SPARSE[cell] * error / mean).item() ** 2
    found = ll.loo(fit(ll.Table(SPARSE)))
    assert close(found, total, variance**0.5)
    assert not close(found, total + found.p, variance**0.5)  # as if nobody were left out


def test_the_two_forms_agree():
    table = shipped("ucb", fixed=["Gender", "Dept"])
    first = ll.loo(fitted(table, "Admit*Dept"))
    second = ll.loo(fitted(table, "Admit*Dept", ll.multinomial_model, draws=1500))
    assert close(first, second.elpd, second.mcse)
    assert first.p == pytest.approx(6, abs=0.3)
    assert first.n_data_points == 4526


def by_quadrature(counts, chances):
    """For a table of one binary factor, where `chances` turns π into that of each row."""
    logits = np.linspace(-12, 12, 4001)
    rows = np.array(chances(expit(logits)))
    weights = stats.norm.pdf(logits, scale=3) * np.prod(rows.T**counts, axis=1)
    return counts @ -np.log(np.average(1 / rows, axis=1, weights=weights))


def test_misclassified_answers():
    counts, matrix = np.array([14, 5]), [[0.9, 0.1], [0.2, 0.8]]
    model = ll.poisson_model(ll.Table(counts, misclassified={"A": matrix}), "A", ll.NormalPrior())
    exact = by_quadrature(counts, lambda p: [0.9 * p + 0.2 * (1 - p), 0.1 * p + 0.8 * (1 - p)])
    assert close(ll.loo(ll.sample(model, **ONE)), exact)


def test_an_unobserved_cell_takes_no_share():
    table = ll.Table([14, 5, 0], unobserved={"A": 2})
    found = ll.loo(ll.sample(ll.poisson_model(table, "A", ll.NormalPrior(4.5)), **ONE))
    assert close(found, by_quadrature(np.array([14, 5]), lambda p: [p, 1 - p]))


@pytest.mark.parametrize("missing", ["at_random", ll.NotAtRandom(scale=0.5)], ids=["mar", "mnar"])
def test_missing_answers_against_the_evidence_without_one_individual(missing):
    """A prediction is a ratio of evidences, once their multinomial coefficients are taken out."""
    rows = {"A": [*"aabbab"], "B": [*"xyxy", None, None], "n": [12, 3, 4, 9, 6, 3]}

    def model(frame):
        return ll.poisson_model(ll.Table(frame, counts="n", missing=missing), "A*B")

    frame = pd.DataFrame(rows)
    found, whole = (
        ll.loo(ll.sample(model(frame), **ONE)),
        ll.log_marginal_likelihood(model(frame), random_seed=1),
    )
    assert found.rows["count"].tolist() == rows["n"]
    for row, alike in (1, 28), (5, 9):
        less = model(frame.assign(n=frame["n"] - (frame.index == row)))
        rest = ll.log_marginal_likelihood(less, random_seed=1)
        exact = whole.value - rest.value - np.log(alike / rows["n"][row])
        error = np.linalg.norm([whole.mcse, rest.mcse, 0.01])  # the last is that of one row
        assert found.rows["elpd"].iloc[row] == pytest.approx(exact, abs=4 * error)
    if missing != "at_random":
        with pytest.raises(ValueError, match="answers and blanks"):
            az.compare({"blanks": found, "answers": ll.loo(fitted(ll.Table([20, 17]), "A"))})


def test_latent_classes_pair_up_with_a_plain_table():
    plain = ll.loo(fitted(shipped("values"), "A + B + C + D"))
    classes = ll.loo(fitted(shipped("values", latent={"kind": 2}), "kind*(A + B + C + D)"))
    assert classes.rows.index.tolist() == plain.rows.index.tolist()
    assert classes.elpd == pytest.approx(
        -504.47 - 9, abs=1.5
    )  # Goodman's maximum, less 9 parameters


def test_compare_pairs_individuals_whatever_the_order_of_factors_and_levels():
    frame = pd.read_csv(ll.datasets.path("hair_eye"))
    turned = ll.Table(frame.iloc[::-1, ::-1], counts="count")
    small, large = fitted(shipped("hair_eye"), "Hair + Eye + Sex"), fitted(turned, "Hair*Eye + Sex")
    found = az.compare({"small": ll.loo(small), "large": ll.loo(large)}, round_to="none")
    gains = np.log(large.posterior.pi.mean(DRAWS) / small.posterior.pi.mean(DRAWS))
    counts = shipped("hair_eye").counts
    assert found.loc["small", "dse"] == pytest.approx(
        np.sqrt(592) * gains.weighted(counts).std().item(), rel=0.05
    )


def test_a_sample_of_individuals_gives_the_comparison_of_all(monkeypatch):
    results = {f: fitted(shipped("ucb"), f) for f in ("Admit*Dept + Gender", "Admit + Dept*Gender")}
    whole = az.compare({f: ll.loo(r) for f, r in results.items()}, round_to="none")
    monkeypatch.setattr(module, "_MOST_LISTED", 1000)
    part = az.compare({f: ll.loo(r) for f, r in results.items()}, round_to="none")
    np.testing.assert_allclose(
        part[["elpd", "se", "elpd_diff"]], whole[["elpd", "se", "elpd_diff"]]
    )
    np.testing.assert_allclose(part[["dse", "weight"]], whole[["dse", "weight"]], rtol=0.02)


def test_huge_counts_cost_no_more_and_lose_no_precision():
    counts = np.array([[30, 20], [60, 15]]) * 10**8
    found = ll.loo(fitted(ll.Table(counts), "A*B"))
    assert found.elpd_i.size == 2**20
    assert close(found, (counts * np.log(counts / counts.sum())).sum() - 3)
    assert found.mcse < 0.1


def test_a_model_with_nothing_to_learn():
    found = ll.loo(fitted(ll.Table([3, 5, 4]), "1"))
    assert (found.elpd, found.p) == pytest.approx((-12 * np.log(3), 0))


def test_heavy_tails_are_reported():
    model = ll.poisson_model(ll.Table(np.eye(4, dtype=int)), "A*B", ll.NormalPrior(scale=8))
    with pytest.warns(ll.ConvergenceWarning, match="Pareto's k"):
        assert ll.loo(ll.sample(model, **ONE)).warning


def test_an_outcome_is_scored_as_under_fixed_predictors():
    given = ll.loo(fitted(shipped("ucb", outcome="Admit"), "Admit*Dept"))
    fixed = ll.loo(fitted(shipped("ucb", fixed=["Gender", "Dept"]), "Admit*Dept"))
    assert close(given, fixed.elpd, fixed.mcse)
    assert abs(given.elpd_i - fixed.elpd_i).max() < 0.02
