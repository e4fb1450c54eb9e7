"""The No-U-Turn sampler, in coordinates z that make the posterior nearly standard normal.

The log density in z is that of the standard normal plus a remainder. The normal part is integrated
exactly, as a rotation, so the steps stay long however many parameters there are.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats
from .algebra import add_multiple, dot
from .compile import inner, kernel, lean
from .records import record
from .target import Target, evaluate, every, log_prior, precisions, project

STATISTICS = (
    "lp",
    "energy",
    "energy_error",
    "acceptance_rate",
    "step_size",
    "n_steps",
    "tree_depth",
    "reached_max_treedepth",
    "diverging",
)

# The data can bound a scale below by a wall that steepens exponentially, and would fling a path
# away. So its force is capped. Any force that depends on position alone leaves the draws exact.
_PUSH = 8.0


@record
class Whitening(NamedTuple):
    """The map from z to the coefficients and then the learned log scales.

    z is shifted, and stretched along a few `directions`. Its last entries then give the scales,
    and the others are solved against `root`, the Cholesky factor of a Gaussian approximation. Each
    pivot follows its prior's current precision. So a coefficient that the data hardly see moves
    with its scale, one that they pin down stays put, and there is no funnel.
    """

    mean: Floats
    root: Floats
    pivots: Floats  # the squares of the root's diagonal, less `precision`
    precision: Floats  # of the prior, at `log_scales`
    log_scales: Floats
    spreads: Floats
    shift: Floats
    directions: Floats  # orthonormal rows
    stretches: Floats


@inner
def _stretch(whitening: Whitening, z: Floats) -> Floats:
    out = z.copy()
    for k in range(len(whitening.stretches)):
        along = dot(whitening.directions[k], z, len(z))
        add_multiple(out, (whitening.stretches[k] - 1) * along, whitening.directions[k], len(z))
    return out


@inner
def log_density(
    target: Target, whitening: Whitening, z: Floats, point: Floats, gradient: Floats
) -> float:
    """The log posterior in z. Fills `point` with the parameters, and `gradient` if it has room."""
    prior, root, size = target.prior, whitening.root, len(whitening.mean)
    columns, y = every(size), _stretch(whitening, z)
    add_multiple(y, 1.0, whitening.shift, len(y))
    log_scales, slopes, volume, value = np.zeros(prior.scales), np.zeros(prior.scales), 1.0, 0.0
    for g in range(1, prior.scales):
        log_scales[g] = whitening.log_scales[g] + whitening.spreads[g] * y[size + g - 1]
        point[size + g - 1] = log_scales[g]
        density, slopes[g] = prior.hyperprior(prior.shape, log_scales[g])
        value += density + math.log(whitening.spreads[g])
    for k in range(len(whitening.stretches)):
        value += math.log(whitening.stretches[k])
    precision, later, widths = (
        precisions(prior, columns, log_scales),
        np.zeros(size),
        np.empty(size),
    )
    for j in range(size):
        widths[j] = 1 / math.sqrt(whitening.pivots[j] + precision[j])
    for j in range(size - 1, -1, -1):
        pull = (precision[j] - whitening.precision[j]) * (whitening.mean[j] - prior.mean[j])
        x = widths[j] * (y[j] - widths[j] * (root[j, j] * later[j] + pull))
        for k in range(j):
            later[k] += x * root[j, k]
        point[j], volume = whitening.mean[j] + x, volume * widths[j]
        if not 1e-100 < volume < 1e100:
            value, volume = value + math.log(volume), 1.0

    beta = point[:size]
    log_likelihood, by_cell = evaluate(target, columns, beta, later[:0])
    slope = project(target, columns, beta, by_cell) if len(gradient) else later
    value += math.log(volume) + log_likelihood + log_prior(prior, columns, beta, log_scales, slope)
    if len(gradient):
        for j in range(size):  # back through the substitution
            total, variance = slope[j], widths[j] * widths[j]
            for k in range(j):
                total -= root[j, k] * later[k]
            later[j], deviation = total * root[j, j] * variance, beta[j] - prior.mean[j]
            in_precision = variance * (total * (y[j] * widths[j] / 2 - deviation) - 0.5)
            slopes[prior.scale_of[j]] += (
                precision[j] * (deviation * deviation / 2 - in_precision) - 0.5
            )
            y[j] = total * widths[j]
        for g in range(1, prior.scales):
            y[size + g - 1] = min(slopes[g] * whitening.spreads[g], _PUSH)
        y = _stretch(whitening, y)
        for j in range(len(z)):
            gradient[j] = y[j]
    return value


@kernel
def log_densities(target: Target, whitening: Whitening, z: Floats) -> Floats:
    out, point = np.empty(len(z)), np.empty(z.shape[1])
    for i in range(len(z)):
        out[i] = log_density(target, whitening, z[i], point, point[:0])
    return out


@lean
def _turned(z: Floats, momentum: Floats, first: int, last: int) -> bool:
    """Whether a stretch of the path doubles back, or either half does with one more state."""
    middle = (first + last) // 2
    for a, b in ((first, last), (first, middle + 1), (middle, last)):
        start = end = 0.0
        for j in range(z.shape[1]):
            start += (z[b, j] - z[a, j]) * momentum[a, j]
            end += (z[b, j] - z[a, j]) * momentum[b, j]
        if start < 0 or end < 0:
            return True
    return False


@kernel
def nuts(
    target: Target,
    whitening: Whitening,
    start: Floats,
    draws: int,
    step: float,
    depth_limit: int,
    heat: float,
    goal: float,
    rng: np.random.Generator,
    halt: Bools,
) -> tuple[Floats, Floats, Floats]:
    """Rows of z, of the parameters and of `STATISTICS`, unless another thread sets `halt`.

    The remainder is multiplied by `heat`. If `goal` is positive, the step adapts to that rate of
    acceptance. A path holds its states in order of time, from the middle of its arrays outwards.
    """
    size, home = len(start), 1 << depth_limit
    z, momentum = np.empty((2 * home, size)), np.empty((2 * home, size))
    force, points = np.empty((2 * home, size)), np.empty((2 * home, size))
    values, energies = np.empty(2 * home), np.empty(2 * home)
    kept, parameters = np.zeros((draws, size)), np.zeros((draws, size))
    statistics, chosen = np.zeros((draws, len(STATISTICS))), home
    for j in range(size):
        z[home, j] = start[j]
    values[home] = log_density(target, whitening, z[home], points[home], force[home])
    for row in range(draws):
        for j in range(size):
            z[home, j], force[home, j] = z[chosen, j], force[chosen, j]
            points[home, j], momentum[home, j] = points[chosen, j], rng.standard_normal()
        values[home] = values[chosen]
        squares = dot(z[home], z[home], size)
        energies[home] = (dot(momentum[home], momentum[home], size) + (1 - heat) * squares) / 2
        energies[home] -= heat * values[home]
        angle = step * (1 - 0.1 * rng.random())
        first = last = chosen = home
        mass, accepted, steps, depth, stopped, diverged = 1.0, 0.0, 0, 0, False, False
        while not stopped and depth < depth_limit and not halt[0]:
            way = 1 if rng.random() < 0.5 else -1
            cos, sin, kick = math.cos(angle), way * math.sin(angle), way * heat * angle / 2
            at = candidate = last if way > 0 else first
            added = 0.0
            for leaf in range(1, (1 << depth) + 1):
                for j in range(size):
                    moving = momentum[at, j] + kick * (force[at, j] + z[at, j])
                    z[at + way, j] = cos * z[at, j] + sin * moving
                    momentum[at + way, j] = cos * moving - sin * z[at, j]
                at, steps = at + way, steps + 1
                values[at] = log_density(target, whitening, z[at], points[at], force[at])
                energies[at] = -heat * values[at]
                for j in range(size):
                    momentum[at, j] += kick * (force[at, j] + z[at, j])
                    energies[at] += (
                        momentum[at, j] * momentum[at, j] + (1 - heat) * z[at, j] * z[at, j]
                    ) / 2
                stopped = diverged = not energies[at] - energies[home] < 1000
                if stopped:
                    break
                weight = math.exp(min(energies[home] - energies[at], 600.0))
                added, accepted = added + weight, accepted + min(weight, 1.0)
                if rng.random() * added < weight:
                    candidate = at
                length = 2
                while not stopped and leaf % length == 0:  # each subtree that ends here
                    other = at - way * (length - 1)
                    stopped, length = (
                        _turned(z, momentum, min(at, other), max(at, other)),
                        2 * length,
                    )
                if stopped:
                    break
            depth += 1
            if not stopped:
                if rng.random() * mass < added:
                    chosen = candidate
                mass, first, last = mass + added, min(first, at), max(last, at)
                stopped = _turned(z, momentum, first, last)
        if halt[0]:
            break
        for j in range(size):
            kept[row, j], parameters[row, j] = z[chosen, j], points[chosen, j]
        out = statistics[row]
        out[0], out[1], out[2] = values[chosen], energies[chosen], energies[chosen] - energies[home]
        out[3], out[4], out[5], out[6] = accepted / steps, step, steps, depth
        out[7], out[8] = not stopped, diverged
        if goal > 0:
            gain = 0.2 / (1 - goal) * 2 / math.sqrt(row + 4)
            change = max(gain * (accepted / steps - goal), -0.7)
            step = min(max(step * math.exp(change), 1e-8), math.pi / 2)
    return kept, parameters, statistics
