"""The posterior mode by Newton's method, and Laplace's approximation there."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from .algebra import add_multiple, dot, solve, solve_transposed
from .compile import inner, kernel
from .target import (
    CompiledPrior,
    Target,
    curvature_size,
    evaluate,
    information,
    log_linkage,
    log_prior,
    precisions,
    project,
)

ROUNDS = 20  # the most that Laplace's method spends on the scales

_NODES = 33  # of the quadrature over a log scale
_STEPS = 1000
_MEMORY = 20  # the most steps from one computation of the information
_NEAR = 10  # the squared distance from the mode, in standard errors, within which it is kept
_TRUST = 0.3  # further off, it is kept while it predicts the gain of a step to this share


class Laplace(NamedTuple):
    mode: Floats
    root: Floats  # the lower Cholesky factor of the posterior precision
    log_scales: Floats
    spreads: Floats  # the posterior standard deviation of each log scale
    log_likelihood: float
    log_evidence: float  # NaN if the mode was not found


@kernel
def add_prior_precision(
    prior: CompiledPrior, columns: Ints, log_scales: Floats, damping: float, matrix: Floats
) -> None:
    precision, point = precisions(prior, columns, log_scales), np.empty(len(columns))
    for j in range(len(columns)):
        matrix[j, j] += precision[j] + damping
        if prior.linked[columns[j]] >= 0:  # the gradient is linear, so a unit step gives a column
            for k in range(len(columns)):
                point[k] = prior.mean[columns[k]] - (k == j)
            log_linkage(prior, columns, point, matrix[j])


@inner
def log_joint(
    target: Target, columns: Ints, beta: Floats, log_scales: Floats
) -> tuple[float, float, Floats]:
    """Given the scales: the log posterior, the log likelihood and the gradient."""
    log_likelihood, by_cell = evaluate(target, columns, beta, beta[:0])
    gradient = project(target, columns, beta, by_cell)
    value = log_likelihood + log_prior(target.prior, columns, beta, log_scales, gradient)
    return value, log_likelihood, gradient


@inner
def _direction(root: Floats, gradient: Floats, steps: Floats, changes: Floats) -> Floats:
    """The gradient over the precision, once BFGS has fitted that to each step and its change."""
    size, direction, shares = len(gradient), gradient.copy(), np.empty((len(steps), 2))
    for k in range(len(steps) - 1, -1, -1):
        shares[k, 1] = dot(steps[k], changes[k], size)
        shares[k, 0] = dot(steps[k], direction, size) / shares[k, 1]
        add_multiple(direction, -shares[k, 0], changes[k], size)
    solve(root, direction, size)
    solve_transposed(root, direction, size)
    for k in range(len(steps)):
        share = shares[k, 0] - dot(changes[k], direction, size) / shares[k, 1]
        add_multiple(direction, share, steps[k], size)
    return direction


@inner
def _cholesky(matrix: Floats) -> Floats:
    """It has no rows if there is none. Numba let the error through a `try` in `_newton` itself."""
    try:
        root = np.linalg.cholesky(matrix)
    except Exception:
        return matrix[:0]
    return root.copy()


@inner
def _newton(
    target: Target, columns: Ints, beta: Floats, log_scales: Floats, damping: float
) -> Laplace:
    """Newton's method, with BFGS updates between one computation of the information and the next.

    They are cheaper, and they settle where the information is not the Hessian, as with products of
    parameters. Damping lets a singular problem converge, and does not move its optimum. Where the
    log posterior is not concave, a step is damped until it leads uphill.
    """
    size, curvature = len(columns), np.empty(curvature_size(target))
    steps, changes = np.empty((_MEMORY, size)), np.empty((_MEMORY, size))
    rounding = 1e-10 + 1e-15 * target.total
    value, log_likelihood, gradient = log_joint(target, columns, beta, log_scales)
    log_evidence, root, ridge, known = np.nan, steps, 0.0, 0
    for _ in range(_STEPS):
        if not known:
            evaluate(target, columns, beta, curvature)
            root = information(target, columns, beta, curvature)
            add_prior_precision(target.prior, columns, log_scales, damping + ridge, root)
            root = _cholesky(root) if size else root
            if len(root) < size:
                ridge = max(10 * ridge, 10 * damping if damping else 1e-6 * target.total)
                continue
        step = _direction(root, gradient, steps[:known], changes[:known])
        slope = dot(step, gradient, size)
        if slope < rounding and not known:
            if ridge <= 1000 * damping:
                log_evidence = value + size / 2 * math.log(2 * math.pi)
            for j in range(size):
                log_evidence -= math.log(root[j, j])
            break
        length, ridge = 1.0, 0.0
        for _ in range(100):
            trial = beta.copy()
            add_multiple(trial, length, step, size)
            found = log_joint(target, columns, trial, log_scales)
            if found[0] > value + 0.1 * length * slope - 100 * rounding:
                break
            length /= 2
        else:
            if not known:
                break
            known = 0
            continue
        for j in range(size):
            steps[known, j], changes[known, j] = trial[j] - beta[j], gradient[j] - found[2][j]
        trusted = slope < _NEAR or (
            length == 1 and abs(2 * (found[0] - value) / slope - 1) < _TRUST
        )
        useful = slope > rounding and dot(steps[known], changes[known], size) > 0
        known = (known + 1) % _MEMORY if trusted and useful else 0
        beta, (value, log_likelihood, gradient) = trial, found
    return Laplace(beta, root, log_scales, np.ones(len(log_scales)), log_likelihood, log_evidence)


@inner
def _principal(
    prior: CompiledPrior, columns: Ints, fit: Laplace, scale: int
) -> tuple[Floats, Floats]:
    """The posterior variance and mean along each principal axis of the coefficients of a scale.

    Both are in units in which their prior is standard normal, so neither depends on their basis.
    """
    own = np.nonzero(prior.scale_of[columns] == scale)[0]
    rows, mean = np.zeros((len(own), len(columns))), np.empty(len(own))
    for i, j in enumerate(own):
        rows[i, j] = math.sqrt(prior.precision[columns[j]]) * math.exp(-fit.log_scales[scale] / 2)
        mean[i] = rows[i, j] * (fit.mode[j] - prior.mean[columns[j]])
        solve(fit.root, rows[i], len(columns))
    if len(own) < 2:
        return np.full(len(own), dot(rows.ravel(), rows.ravel(), rows.size)), mean
    variances, axes = np.linalg.eigh(np.dot(rows, rows.T, np.empty((len(own), len(own)))))
    return variances, np.dot(mean, axes, np.empty(len(own)))


@kernel
def _quadrature(
    prior: CompiledPrior, log_scale: float, variances: Floats, means: Floats
) -> tuple[float, float, float]:
    """The log of the integral over a log scale, and the mean and spread of the shift in it."""
    nodes, step, top = np.empty(_NODES), min(0.75, 1.5 / math.sqrt(len(means))), -np.inf
    for k in range(_NODES):
        shift = (k - _NODES // 2) * step
        node, q = prior.hyperprior(prior.shape, log_scale + shift)[0], math.exp(-shift)
        for j in range(len(means)):
            total = 1 / max(variances[j], 1e-16)
            data, slope = max(total - 1, 0.0), means[j] * total
            node += slope * slope * (1 - q) / ((data + q) * (data + 1)) / 2
            node += math.log(q * (data + 1) / (data + q)) / 2
        nodes[k], top = node, max(top, node)
    mass = mean = square = 0.0
    for k in range(_NODES):
        weight, shift = math.exp(nodes[k] - top), (k - _NODES // 2) * step
        mass += weight
        mean += weight * shift
        square += weight * shift * shift
    mean /= mass
    spread = math.sqrt(max(square / mass - mean * mean, step * step / 4))
    return top + math.log(mass * step), mean, spread


@inner
def integrate_scales(
    prior: CompiledPrior, columns: Ints, fit: Laplace, log_scales: Floats
) -> tuple[float, float]:
    """Set each log scale to its posterior mean, and `fit.spreads` to its standard deviation.

    Returns what integrating over the scales adds to the log evidence, and how far any moved. The
    coefficients of a scale are taken to have the likelihood that their Gaussian marginal implies.
    """
    volume = moved = 0.0
    for g in range(1, prior.scales):
        variances, means = _principal(prior, columns, fit, g)
        if len(means):
            log_integral, shift, fit.spreads[g] = _quadrature(
                prior, log_scales[g], variances, means
            )
            volume += log_integral
            log_scales[g] += shift
            moved = max(moved, abs(shift) / fit.spreads[g])
    return volume, moved


@inner
def laplace(
    target: Target, columns: Ints, beta: Floats, log_scales: Floats, rounds: int, damping: float
) -> Laplace:
    """The Gaussian approximation. Rounds after the first move the log scales to their means."""
    log_scales, volume = log_scales.copy(), 0.0
    for _ in range(rounds):
        fit = _newton(target, columns, beta, log_scales.copy(), damping)
        if len(log_scales) == 1 or rounds == 1 or math.isnan(fit.log_evidence):
            break
        beta = fit.mode
        volume, moved = integrate_scales(target.prior, columns, fit, log_scales)
        if moved < 0.1:
            break
    return Laplace(
        fit.mode,
        fit.root,
        fit.log_scales,
        fit.spreads,
        fit.log_likelihood,
        fit.log_evidence + volume,
    )


# For the many fits of an average. A few are quicker as Python, which needs no compiling.
compiled_laplace = kernel(laplace)


@kernel
def laplace_each(target: Target, models: Bools, start: Floats, damping: float) -> Floats:
    """The log evidence and the greatest log likelihood of the columns that each row marks."""
    out, latest = np.empty((len(models), 2)), start.copy()
    log_scales, rounds = np.zeros(target.prior.scales), int(np.int64(ROUNDS))
    for m in range(len(models)):
        columns, beta, size = np.empty(len(start), np.int64), np.empty(len(start)), 0
        for column in range(len(start)):
            if models[m, column]:
                columns[size], beta[size] = column, latest[column]
                size += 1
        fit = laplace(target, columns[:size], beta[:size], log_scales, rounds, damping)
        if math.isnan(fit.log_evidence):  # the previous model's mode was too poor a start
            for j in range(size):
                beta[j] = start[columns[j]]
            fit = laplace(target, columns[:size], beta[:size], log_scales, rounds, damping)
        out[m, 0], out[m, 1] = fit.log_evidence, fit.log_likelihood
        for j in range(size):
            latest[columns[j]] = start[columns[j]] if damping else fit.mode[j]
    return out
