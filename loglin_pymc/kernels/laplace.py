"""The posterior mode by Newton's method, and Laplace's approximation there."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from .algebra import add_multiple, dot, solve, solve_transposed
from .compile import borrowed, inner, kernel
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
def _log_joint(
    target: Target, columns: Ints, beta: Floats, log_scales: Floats, curvature: Floats
) -> tuple[float, float, Floats]:
    """Given the scales: the log posterior, the log likelihood and the gradient."""
    log_likelihood, by_cell = evaluate(target, columns, beta, curvature)
    gradient = project(target, columns, beta, by_cell)
    value = log_likelihood + log_prior(target.prior, columns, beta, log_scales, gradient)
    return value, log_likelihood, gradient


@inner
def _newton(
    target: Target, columns: Ints, beta: Floats, log_scales: Floats, damping: float
) -> Laplace:
    """Damping the steps lets a singular problem converge, and does not move its optimum.

    Where the log posterior is not concave, a step is damped until it leads uphill.
    """
    size, curvature = len(columns), np.empty(curvature_size(target))
    rounding = 1e-10 + 1e-15 * target.total
    value, log_likelihood, gradient = _log_joint(target, columns, beta, log_scales, curvature)
    log_evidence, root, ridge = np.nan, np.empty((0, 0)), 0.0
    for _ in range(300):
        root = information(target, columns, beta, curvature)
        add_prior_precision(target.prior, columns, log_scales, damping + ridge, root)
        try:
            root = np.linalg.cholesky(root).copy() if size else root
        except Exception:
            ridge = max(10 * ridge, 1e-6 * target.total)
        else:
            step = gradient.copy()
            solve(root, step, size)
            if dot(step, step, size) < rounding:
                log_evidence = np.nan if ridge else value + size / 2 * math.log(2 * math.pi)
                for j in range(size):
                    log_evidence -= math.log(root[j, j])
                break
            solve_transposed(root, step, size)
            floor, length, ridge = value - 100 * rounding, 1.0, 0.0
            for _ in range(100):
                trial = beta.copy()
                add_multiple(trial, length, step, size)
                value, log_likelihood, gradient = _log_joint(
                    target, columns, trial, log_scales, curvature
                )
                if value > floor:
                    beta = trial
                    break
                length /= 2
    return Laplace(beta, root, log_scales, np.ones(len(log_scales)), log_likelihood, log_evidence)


@kernel
def integrate_scales(
    prior: CompiledPrior, columns: Ints, fit: Laplace, log_scales: Floats
) -> tuple[float, float]:
    """Set each log scale to its posterior mean, and `fit.spreads` to its standard deviation.

    Returns what integrating over the scales adds to the log evidence, and how far any moved. Each
    coefficient is taken to have the likelihood that its Gaussian marginal implies.
    """
    size, precision = len(columns), precisions(prior, columns, fit.log_scales)
    counts = np.zeros(prior.scales)
    for j in range(size):
        counts[prior.scale_of[columns[j]]] += 1
    nodes, steps = np.empty((prior.scales, _NODES)), np.empty(prior.scales)
    for g in range(1, prior.scales):
        steps[g] = min(0.75, 1.5 / math.sqrt(max(counts[g], 1.0)))
        for k in range(_NODES):
            nodes[g, k] = prior.hyperprior(
                prior.shape, log_scales[g] + (k - _NODES // 2) * steps[g]
            )[0]
    for j in range(size):
        g = prior.scale_of[columns[j]]
        if g:
            unit = np.zeros(size)
            unit[j] = 1
            solve(fit.root, unit, size)
            total = 1 / dot(unit, unit, size)
            data, slope = (
                max(total - precision[j], 0.0),
                (fit.mode[j] - prior.mean[columns[j]]) * total,
            )
            q, ratio = precision[j] * math.exp(_NODES // 2 * steps[g]), math.exp(-steps[g])
            for k in range(_NODES):
                nodes[g, k] += slope * slope * (1 / (data + q) - 1 / (data + precision[j])) / 2
                nodes[g, k] += math.log(q * (data + precision[j]) / ((data + q) * precision[j])) / 2
                q *= ratio
    volume = moved = 0.0
    for g in range(1, prior.scales):
        if counts[g]:
            top, mass, mean, square = -np.inf, 0.0, 0.0, 0.0
            for k in range(_NODES):
                top = max(top, nodes[g, k])
            for k in range(_NODES):
                weight, shift = math.exp(nodes[g, k] - top), (k - _NODES // 2) * steps[g]
                mass, mean, square = (
                    mass + weight,
                    mean + weight * shift,
                    square + weight * shift * shift,
                )
            mean /= mass
            volume += top + math.log(mass * steps[g])
            fit.spreads[g] = math.sqrt(max(square / mass - mean * mean, steps[g] * steps[g] / 4))
            log_scales[g] += mean
            moved = max(moved, abs(mean) / fit.spreads[g])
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


@kernel
def compiled_laplace(
    target: Target, columns: Ints, beta: Floats, log_scales: Floats, rounds: int, damping: float
) -> Laplace:
    """For the many fits of an average. One fit is quicker as Python, which needs no compiling."""
    return laplace(target, columns, beta, log_scales, rounds, damping)


@kernel
def laplace_each(target: Target, models: Bools, start: Floats, damping: float) -> Floats:
    """The log evidence and the greatest log likelihood of the columns that each row marks."""
    target = borrowed(target)
    out, latest = np.empty((len(models), 2)), start.copy()
    log_scales, rounds = np.zeros(target.prior.scales), int(np.int64(ROUNDS))
    for m in range(len(models)):
        columns, beta, size = np.empty(len(start), np.int64), np.empty(len(start)), 0
        for column in range(len(start)):
            if models[m, column]:
                columns[size], beta[size] = column, latest[column]
                size += 1
        fit = compiled_laplace(target, columns[:size], beta[:size], log_scales, rounds, damping)
        if math.isnan(fit.log_evidence):  # the previous model's mode was too poor a start
            for j in range(size):
                beta[j] = start[columns[j]]
            fit = compiled_laplace(target, columns[:size], beta[:size], log_scales, rounds, damping)
        out[m, 0], out[m, 1] = fit.log_evidence, fit.log_likelihood
        for j in range(size):
            latest[columns[j]] = start[columns[j]] if damping else fit.mode[j]
    return out
