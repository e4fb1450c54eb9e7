"""Bridge sampling: Meng and Wong's iteration, on a posterior warped to match a standard normal."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ...arrays import Bools, Floats
from ...kernels.laplace import Laplace
from ...kernels.nuts import log_densities
from ...kernels.target import Target, log_likelihoods
from ...model.predictors.linked import is_padded
from ..diagnostics import effective_size, mcse
from ..nuts.chain import Draws, NutsChain

FIRST_DRAWS = 2000
POOR_OVERLAP = 6.0  # a bridge's error times the root of its number of draws

_CHUNK = 2**21  # numbers proposed at a time
_LADDER_EFFORT = 2e11  # some minutes, in about nanoseconds


class Bridged(NamedTuple):
    value: float
    error: float
    ceiling: float  # an upper bound, which holds however poor the overlap


def bridge(
    log_density: Callable[[Floats], Floats], z: Floats, values: Floats, rng: np.random.Generator
) -> Bridged:
    """The log of the integral of a density that is nearly standard normal.

    `z` has draws from it by chain and draw, which had no part in standardising it, and `values`
    their log densities. Reflecting the density in 0 (Warp-III) removes its skew.
    """
    chains, length, size = z.shape
    # Against a near-perfect proposal, all the error would come from rare draws in the tails, and
    # its estimate would be unreliable. One a little too wide covers them.
    width = 1 + 0.15 / np.sqrt(2 * size)
    log_volume = size / 2 * np.log(2 * np.pi * width**2) - np.log(2)

    def log_ratio(points: Floats, densities: Floats) -> Floats:
        sides = np.nan_to_num([densities, log_density(-points)], nan=-np.inf, neginf=-np.inf)
        return np.logaddexp(*sides) + (points**2).sum(axis=1) / (2 * width**2) + log_volume

    own, proposed = log_ratio(z.reshape(-1, size), values.ravel()), []
    for rows in np.array_split(own, 1 + z.size // _CHUNK):
        points = width * rng.standard_normal((len(rows), size))
        proposed.append(log_ratio(points, log_density(points)))
    found = log_ratio_of_integrals(own.reshape(chains, length), np.concatenate(proposed)[None])
    return Bridged(*found, own.mean())


def log_ratio_of_integrals(own: Floats, other: Floats) -> tuple[float, float]:
    """log(∫f / ∫g) by the optimal bridge, from log(f / g) at draws from f and at draws from g.

    The error is infinite if the two hardly overlap.
    """
    if not np.isfinite(own).all():
        raise ValueError("The model gives zero density to some of the draws: they are not its own.")
    value = float(np.median(own))
    shift = np.log(_worth(own) / _worth(other))
    for _ in range(1000):
        above, below = expit(other - value + shift), expit(value - own - shift)
        if min(above.sum(), below.sum()) < 1e-3:
            break
        step = np.log(above.mean() / below.mean()) - shift
        value += step
        if abs(step) < 1e-7:
            return float(value), float(
                np.hypot(*(mcse(side) / side.mean() for side in (above, below)))
            )
    return float(value), np.inf


def _worth(series: Floats) -> float:
    """An effective number of draws that outliers cannot sway, which would bias the bridge."""
    return min(float(effective_size(series > np.median(series))), series.size)


def _tempered(sampler: NutsChain, z: Floats, values: Floats | None = None) -> Floats:
    values = log_densities(sampler.target, sampler.whitening, z) if values is None else values
    return sampler.heat * values - (1 - sampler.heat) * (z**2).sum(axis=1) / 2


def _to_normal(sampler: NutsChain, draws: Draws, rng: np.random.Generator) -> Bridged:
    values = _tempered(sampler, draws.z, draws.statistics["lp"])
    return bridge(partial(_tempered, sampler), draws.z[None], values, rng)


def _remainder(draws: Draws) -> Floats:
    return draws.statistics["lp"] + (draws.z**2).sum(axis=1) / 2


def bridge_target(
    target: Target,
    fit: Laplace,
    count: int,
    rng: np.random.Generator,
    ladder: bool = True,
    within: Callable[[Floats], Bools] | None = None,
) -> Bridged:
    """The log evidence of a model that the kernels compute, from `count` draws.

    A vague prior on a large sparse table leaves a posterior that no normal overlaps. With `ladder`,
    it is then bridged to densities ever nearer the normal, with as many draws each, until one does.
    `within` marks the points that count, if it is only the evidence of a region.
    """
    if not len(fit.mode):
        value = float(log_likelihoods(target, fit.mode[None])[0])
        return Bridged(value, 0.0, value)
    sampler = NutsChain.warmed(target, fit, rng)
    upper, climbed, variance = sampler.draw(count, rng), 0.0, 0.0
    if within:  # the same draws, so that it matters not how often they left the region
        climbed = math.log(max(within(upper.points).mean(), 1e-300))
    effort = 2 * upper.statistics["n_steps"].sum() * (target.cost + len(fit.mode) ** 2)  # of a rung
    for _ in range(1 + min(int(_LADDER_EFFORT / effort), 200)):
        value, error, ceiling = _to_normal(sampler, upper, rng)
        if not ladder or error * math.sqrt(count) < POOR_OVERLAP:
            return Bridged(value + climbed, math.sqrt(variance + error**2), ceiling + climbed)
        drop = min(1.5 / _remainder(upper).std(), 0.75 * sampler.heat)
        sampler.heat -= drop
        # Each rung has draws for each of its two bridges, which keeps their errors independent.
        sides = upper, sampler.draw(count // 2, rng)
        step, error = log_ratio_of_integrals(*(drop * _remainder(side)[None] for side in sides))
        climbed, variance, upper = climbed + step, variance + error**2, sampler.draw(count, rng)
        if math.isinf(variance):
            break
    raise ValueError(
        "The posterior is too far from normal to integrate in some minutes. Use fewer terms or "
        "smaller prior variances, or average with method='jump'."
    )


def affordable_draws(target: Target, first_error: float) -> int:
    """The most draws worth a wait of some seconds. A large first error means that each is dear."""
    size = len(target.prior.mean)
    cost = target.cost / 3 + 50 * size + size**2 / 20
    costly = first_error >= 0.1 or is_padded(target.predictor)
    return int(min(160_000, 1e9 / cost) / (10 if costly else 1))
