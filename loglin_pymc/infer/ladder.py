"""The evidence of a model that the kernels compute, however far from Gaussian its posterior is.

A vague prior on a large sparse table leaves a posterior that no single proposal overlaps. It is
then bridged to the posterior under a tighter prior, rung by rung, until one does.
"""

import math

import numpy as np

from ..arrays import Floats
from ..kernels.posterior import Target, log_densities
from ..workers import seeds
from .bridge import bridge_target, log_ratio_of_integrals, typical_scales
from .chain import draw_within

FIRST_DRAWS = 2500
POOR_OVERLAP = 6.0  # a bridge's error times the root of its number of draws

_MOST_RUNGS = 100


def affordable_draws(target: Target, first_error: float) -> int:
    """The most draws worth a minute's wait. A large first error means that each is dear."""
    cells, size = len(target.likelihood.counts), len(target.columns)
    cost = 50 * size + cells + size**2 / 20
    return int(min(160_000, 1e9 / cost) / (1 if first_error < 0.08 else 10))


def laplace_doubt(target: Target) -> float:
    """A generous guess at Laplace's error in the log evidence, for each parameter.

    On sparse tables it is about 0.01 under the default prior, and up to 0.1 under a vague one.
    """
    likelihood, prior = target
    sparse = float((likelihood.counts[np.isfinite(likelihood.offset)] < 5).mean())
    if not len(prior.group) or (prior.group >= 0).any():
        return 0.1 * sparse
    spread = np.median(prior.variance) * len(prior.group) / len(likelihood.counts)  # of a log mean
    return sparse * max(0.1 / (1 + 5 / float(spread)), 0.01)


def sample_and_bridge(target: Target, draws: int, seed: int) -> tuple[float, float]:
    """The log evidence and its standard error, from that many draws for each rung."""
    rng, climbed, variance = np.random.default_rng(seed), 0.0, 0.0
    upper = draw_within(target, draws, seeds(rng, 1)[0])
    for _ in range(_MOST_RUNGS):
        value, error, _ = bridge_target(target, upper[None], rng)
        if math.isinf(variance):
            break
        if error * math.sqrt(draws) < POOR_OVERLAP:
            return value + climbed, math.sqrt(variance + error**2)
        tighter = _next_rung(target, upper[:: draws // 200])
        lower = draw_within(tighter, draws + draws // 2, seeds(rng, 1)[0])
        # Each rung's draws are split between its two bridges, which keeps their errors independent.
        sides = (_log_ratio(target, tighter, side)[None] for side in (upper, lower[draws:]))
        step, error = log_ratio_of_integrals(*sides)
        climbed, variance = climbed + step, variance + error**2
        target, upper = tighter, lower[:draws]
    raise ValueError("The posterior is too diffuse to integrate. Use smaller prior variances.")


def _log_ratio(target: Target, other: Target, draws: Floats) -> Floats:
    return log_densities(target, draws) - log_densities(other, draws)


def _next_rung(target: Target, draws: Floats) -> Target:
    """The tightest prior whose posterior still overlaps the draws well."""
    prior = target.prior
    learning = (prior.group >= 0).any() and prior.df < 5 * len(prior.group)
    scales = np.append(typical_scales(target, draws), 1.0)[prior.group]
    for factor in np.exp(-2 * 0.8 ** np.arange(35)):
        if learning:  # first pin the scales down where the posterior has them
            variance = prior.variance * (factor + (1 - factor) * scales)
            tighter = target._replace(prior=prior._replace(variance=variance, df=prior.df / factor))
        else:
            variance, covariance = prior.variance * factor, prior.covariance * factor
            tighter = target._replace(
                prior=prior._replace(variance=variance, covariance=covariance)
            )
        if _log_ratio(target, tighter, draws).std() < 1.5:
            break
    return tighter
