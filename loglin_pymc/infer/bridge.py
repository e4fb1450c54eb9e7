"""Bridge sampling: Meng and Wong's iteration, on a posterior warped to match a standard normal."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.special import expit

from ..arrays import Floats
from ..kernels.diagnostics import effective_size, mcse
from ..kernels.laplace import add_prior_precision
from ..kernels.posterior import Target, log_densities
from ..kernels.prior import group_sums
from .chain import surrogate_from

type Density = Callable[[Floats], Floats]

_CHUNK = 2**21  # numbers warped at a time


class Bridged(NamedTuple):
    value: float
    error: float
    ceiling: float  # an upper bound, which holds however poor the overlap


def bridge(
    log_density: Density, draws: Floats, mean: Floats, root: Floats, rng: np.random.Generator
) -> Bridged:
    """The log of the integral of a density.

    `draws` come from the density, by chain and draw. `mean` and `root`, the lower Cholesky factor
    of a precision, must have been fitted to other draws. Reflecting the density in `mean`
    (Warp-III) removes its skew.
    """
    chains, length, size = draws.shape
    # Against a near-perfect proposal, all the error would come from rare draws in the tails, and
    # its estimate would be unreliable. One a little too wide covers them.
    root = root / (1 + 0.15 / np.sqrt(2 * size))
    log_volume = size / 2 * np.log(2 * np.pi) - np.log(np.diag(root)).sum() - np.log(2)

    def log_ratio(offsets: Floats, z: Floats) -> Floats:
        sides = [
            np.nan_to_num(log_density(mean + sign * offsets), nan=-np.inf, neginf=-np.inf)
            for sign in (1, -1)
        ]
        return np.logaddexp(*sides) + (z**2).sum(axis=1) / 2 + log_volume

    own, proposed = [], []
    for chunk in np.array_split(draws.reshape(-1, size), 1 + draws.size // _CHUNK):
        own.append(log_ratio(chunk - mean, (chunk - mean) @ root))
        z = rng.standard_normal(chunk.shape)
        offsets = solve_triangular(root, z.T, lower=True, trans="T", check_finite=False).T
        proposed.append(log_ratio(np.ascontiguousarray(offsets), z))
    ratios = np.concatenate(own).reshape(chains, length)
    return Bridged(*log_ratio_of_integrals(ratios, np.concatenate(proposed)[None]), ratios.mean())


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


def fit_moments(draws: Floats) -> tuple[Floats, Floats]:
    """A mean and precision root from draws alone, with noisy correlations shrunk towards 0."""
    count, size = draws.shape
    spread = draws.std(axis=0)
    if not (spread > 0).all():
        raise ValueError("Some variable never moves in the draws, so they cannot be bridged.")
    standard = (draws - draws.mean(axis=0)) / spread
    first, second = np.array_split(standard, 2)
    values, vectors = np.linalg.eigh(first.T @ first / len(first))
    held_out = ((second @ vectors) ** 2).mean(axis=0)
    shrinkage = np.r_[np.logspace(-9, 0, 28)][:, None]
    blended = (1 - shrinkage) * np.maximum(values, 0) + shrinkage
    best = shrinkage[np.argmin((np.log(blended) + held_out / blended).sum(axis=1)), 0]
    correlation = (1 - best) * standard.T @ standard / count + best * np.eye(size)
    return draws.mean(axis=0), np.linalg.cholesky(np.linalg.inv(correlation)) / spread[:, None]


def typical_scales(target: Target, draws: Floats) -> Floats:
    """Roughly the posterior mean of each scale that the prior learns."""
    some = draws[:: max(1, len(draws) // 50)] if (target.prior.group >= 0).any() else draws[:1]
    sums = [group_sums(target.prior, target.columns, beta.copy()) for beta in some]
    sizes, squares = np.mean(sums, axis=0)
    return squares / sizes


def fit_gaussian(target: Target, draws: Floats) -> tuple[Floats, Floats]:
    """A mean and precision root from the average curvature, which needs far fewer draws."""
    columns, prior = target.columns, target.prior
    precision, slope = surrogate_from(target, draws)
    slope -= precision @ prior.mean
    add_prior_precision(prior, columns, typical_scales(target, draws), precision)
    root = np.linalg.cholesky(precision)
    return prior.mean + cho_solve((root, True), slope), root


def bridge_target(target: Target, draws: Floats, rng: np.random.Generator) -> Bridged:
    """The log evidence of a model that the kernels compute, from draws by chain and draw."""
    density = partial(log_densities, target)
    if not draws.shape[2]:
        value = float(density(np.zeros((1, 0)))[0])
        return Bridged(value, 0.0, value)
    split = draws.shape[1] // 5
    mean, root = fit_gaussian(target, draws[:, :split].reshape(-1, draws.shape[2]))
    return bridge(density, draws[:, split:], mean, root, rng)
