"""Averaging and maximum likelihood, beside PyMC, conting, BAS and statsmodels."""

from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import statsmodels.api as sm

import loglin_pymc as ll

from .common import QUIET, compare, in_r, read, shaped, timed, two_way

CONTING_RECORDED = 0.8  # effective draws a second on Edwards and Havránek's heart table
NORMAL = {"prior": ll.NormalPrior(), "model_prior": 0.5}


def _by_hand(table, formula):
    design = table.basis(formula).values.reshape(table.counts.size, -1)
    sd = np.sqrt(ll.poisson_model(table, formula, ll.NormalPrior())["prior_variance"].data)
    with pm.Model():
        log_mean = pm.Flat("phi") + design @ pm.Normal("beta", 0, sd)
        pm.Poisson("y", pm.math.exp(log_mean), observed=table.counts.values.ravel())
        return pm.sample(quiet=True, **QUIET)


def median_ess(indicators):
    """Over the terms whose probability is between 0.01 and 0.99. Axes: chain, draw, term."""
    unsure = abs(indicators.mean(axis=(0, 1)) - 0.5) < 0.49
    return np.median(
        az.ess(indicators[:, :, unsure].astype(float), method="mean", chain_axis=0, draw_axis=1)
    )


def evidence():
    table = read("titanic")
    idata, ours = timed(partial(ll.average, table, method="bridge", **NORMAL, **QUIET), 3)
    assert idata["models"].refined.all()
    formulas = ll.model_probabilities(idata).index[::12]
    _, theirs = timed(lambda: [_by_hand(table, formula) for formula in formulas])
    peer = f"pm.sample (from {len(formulas)} of them)"
    compare("titanic, evidence of 114 models", ours, peer, theirs * 114 / len(formulas))


def _jumps(table, seeds):
    """Each run's effective draws a second on one core, and the last run's probabilities."""
    unit = {"prior": ll.NormalPrior.unit_information(), "model_prior": "uniform", "cores": 1}
    average, rates = partial(ll.average, table, **unit, target_mcse=0.005, progressbar=False), []
    for seed in seeds:
        idata, seconds = timed(partial(average, random_seed=seed))
        rates.append(median_ess(idata.posterior.included.values) / seconds)
    return rates, ll.inclusion_probabilities(idata)


def six_factors(name, table, folder):
    # A shared machine's speed drifts, so our short runs stand on both sides of the peer's long one.
    before, _ = _jumps(table, range(25))
    peer = in_r("conting", table, folder)
    after, found = _jumps(table, range(25, 50))
    ours = np.median(before + after)
    if peer is None:
        compare(f"{name}, jump", ours, "conting (a recorded figure)", CONTING_RECORDED, "ESS/s")
    else:
        indicators, seconds = peer
        kept = indicators.iloc[len(indicators) // 10 :]
        gap = abs(kept.mean() - found.probability).max()
        assert gap < 0.25, "conting's answer differs by more than its short run explains"
        rate = median_ess(kept.values[None]) / seconds
        compare(f"{name}, jump (answers within {gap:.3f})", ours, "conting", rate, "ESS/s")

    _, ours = timed(partial(ll.average, table, **QUIET), 3)
    _, theirs = timed(partial(_by_hand, table, two_way(table)), 3)
    compare(f"{name}, default average", ours, "ten pm.sample calls", 10 * theirs)

    if (peer := in_r("BAS", table, folder)) is not None:
        average = partial(ll.average, table, max_order=2, **NORMAL, **QUIET)
        gap = abs(
            ll.inclusion_probabilities(average(method="bic")).probability.values
            - peer[0].probability
        ).max()
        assert gap < 1e-3, "BAS's answer under BIC differs"
        _, ours = timed(partial(average, method="laplace"), 3)
        compare(f"{name}, Laplace on 32,768 models (BIC within {gap:.1g})", ours, "BAS", peer[1])


def sixteen_factors(name, table):
    formula = two_way(table)
    design = sm.add_constant(table.basis(formula).values.reshape(table.counts.size, -1))
    glm, theirs = timed(
        lambda: sm.GLM(table.counts.values.ravel(), design, sm.families.Poisson()).fit(), 3
    )
    fit, ours = timed(partial(ll.maximum_likelihood, ll.poisson_model(table, formula)), 5)
    assert abs(fit.deviance - glm.deviance) < 1e-3
    compare(f"{name}, maximum likelihood", ours, "statsmodels", theirs)
    _, ours = timed(partial(ll.average, table, max_order=2, target_mcse=0.02, **QUIET))
    compare(f"{name}, 2^120 models to 0.02", ours, "40 statsmodels fits", 40 * theirs)


def run(paths, folder):
    evidence()
    for name, table in shaped(paths, (2,) * 6, 2000).items():
        six_factors(name, table, folder)
    for name, table in shaped(paths, (2,) * 16, 20_000).items():
        sixteen_factors(name, table)
