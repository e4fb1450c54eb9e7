"""How a likelihood is composed and chosen, and what one from outside the package may do."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

import loglin_pymc as ll
from loglin_pymc.kernels.compile import Lists, pack, reals, routine
from loglin_pymc.kernels.target import EVALUATE, CompiledLikelihood, evaluate, project
from loglin_pymc.model.factories import model_of
from loglin_pymc.model.likelihoods import declare_pi
from loglin_pymc.model.likelihoods.composed import Composed, likelihood_of
from loglin_pymc.model.model import Model
from loglin_pymc.model.parts import Likelihood, Nuisance
from loglin_pymc.model.recognition import to_pymc
from loglin_pymc.results.posterior import Posterior

GAPS = pd.DataFrame({"A": [0, 0, 1, 1, None], "B": [0, 1, 0, 1, 1], "n": [9, 4, 5, 7, 6]})
QUICK = {"draws": 300, "cores": 1, "random_seed": 1, "progressbar": False}


@routine(EVALUATE)
def out_of_ten(data, eta, curvature):
    counts, value = reals(data, 0), 0.0
    for i in range(len(eta)):
        p = 1 / (1 + np.exp(-eta[i]))
        value += counts[i] * np.log(p) + (10 - counts[i]) * np.log(1 - p)
        eta[i] = counts[i] - 10 * p
        if len(curvature):
            curvature[i] = 10 * p * (1 - p)
    return value


class Unreplicated(Likelihood):
    @property
    def nuisance(self):
        return [Nuisance("intercept", "stratum", np.ones((1, len(self.cells.counts))), 1.0)]

    def compile(self, order):
        data = pack(self.cells.counts[order].astype(float))
        return CompiledLikelihood(data, out_of_ten, Lists.of([]), np.zeros(0))

    def observe(self, eta, poisson):
        declare_pi(self.cells, eta)
        logits = pm.Normal("intercept", dims="stratum")[0] + eta
        pm.Binomial("y", 10, logit_p=logits, observed=self.cells.counts, dims="A")


class Replicated(Unreplicated):
    def replicate(self, draws, rng):
        return rng.binomial(10, expit(draws.log_rates()))


def successes(kind):
    table = ll.Table([7, 9, 10])
    return to_pymc(replace(model_of(table, "A"), likelihood=kind(table.cells)), poisson=False)


def test_a_likelihood_that_does_not_say_how_it_replicates_gives_no_tables():
    model = successes(Unreplicated)
    assert "prior_predictive" not in ll.sample_prior(model, draws=10, random_seed=1)
    idata = ll.sample(model, **QUICK)
    with pytest.raises(ValueError, match=r"Unreplicated does not say how.*`replicate`"):
        ll.check_fit(idata, progressbar=False)
    assert "The fit was not checked" in str(ll.report(idata, progressbar=False))


def test_replicates_are_the_likelihoods_own():
    idata = ll.sample(successes(Replicated), **QUICK)
    table = Posterior.of(idata).every_cell("A test")
    counts = np.concatenate(table.map(lambda chunk: chunk.replicates(), "Replicating"))
    assert counts.max() == 10
    pi, intercept = (idata.posterior[name].values for name in ("pi", "intercept"))
    logits = np.log(pi) - np.log(pi).mean(axis=-1, keepdims=True) + intercept
    error = counts.std(axis=0) / len(counts) ** 0.5
    assert (abs(counts.mean(axis=0) - 10 * expit(logits).mean(axis=(0, 1))) < 4 * error).all()


def test_defining_a_class_changes_nothing_even_under_a_name_of_the_package():
    table = ll.Table(GAPS, counts="n", missing="at_random")
    saved = model_of(table, "A*B").to_dataset()
    mine = type("Composed", (Composed,), {"from_dataset": classmethod(lambda *_: None)})
    assert type(model_of(table, "A*B").likelihood) is Composed
    assert type(Model.from_dataset(saved).likelihood) is Composed
    assert mine.saved_as != Composed.saved_as


def test_a_users_likelihood_opens_from_format_2():
    table = ll.Table([7, 9, 10])
    saved = model_of(table, "A", ll.NormalPrior()).to_dataset().assign(table_format=2)
    saved = saved.assign_coords(table_part=["Kronecker", "Replicated", "Normal"])
    assert type(Model.from_dataset(saved).likelihood) is Replicated


def test_only_a_sum_over_cells_loses_concavity():
    tables = [
        ll.Table(GAPS.dropna(), counts="n"),
        ll.Table(pd.concat([GAPS.dropna()] * 2).rename(columns={"n": "w"}), weights="w"),
        ll.Table([3, 5, 9], censored={"A": 0}),
        ll.Table(GAPS, counts="n", missing="at_random"),
    ]
    assert [likelihood_of(t.cells).is_concave for t in tables] == [True, True, True, False]


def test_the_map_may_hold_any_weights():
    table = ll.Table(pd.concat([GAPS, GAPS[-1:].assign(B=0)]), counts="n", missing="at_random")
    weights = np.array([[0.9, 0.2, 0, 0.1], [0.1, 0.8, 0.5, 0]])
    seen = replace(table.cells.observations, map=csr_array(weights))
    likelihood = likelihood_of(replace(table.cells, observations=seen))
    model = replace(model_of(table, "A*B", ll.NormalPrior()), likelihood=likelihood)
    columns, beta = np.arange(3), np.array([0.4, -1.0, 0.7])

    def exact(at):
        pi = np.exp(model.log_probabilities(at[None])[0][0])
        return [9, 4, 5, 7] @ np.log(pi) + 6 * np.log(weights @ pi).sum()

    value, by_cell = evaluate(model.target, columns, beta, np.zeros(0))
    at_zero = evaluate(model.target, columns, 0 * beta, np.zeros(0))[0]
    assert value - at_zero == pytest.approx(exact(beta) - exact(0 * beta))
    slopes = [(exact(beta + h) - exact(beta - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    assert project(model.target, columns, beta, by_cell) == pytest.approx(slopes, abs=1e-6)
    built = to_pymc(model, poisson=False)
    logp = built.compile_logp(built.potentials, mode="FAST_COMPILE")
    assert logp({"beta": beta}) == pytest.approx(value)

    counts = likelihood.sample_counts(np.zeros((4000, 4)), {}, np.random.default_rng(0))
    means = [9, 4, 5, 7] + 6 * (weights / weights.sum(axis=1, keepdims=True)).sum(axis=0)
    assert (abs(counts.mean(axis=0) - means) < 4 * counts.std(axis=0) / 4000**0.5).all()
