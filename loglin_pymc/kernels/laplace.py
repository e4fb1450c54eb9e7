"""The posterior mode by Newton's method, and Laplace's approximation there."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..model.coefficients import CoefficientPrior
from .compile import inner, kernel
from .likelihood import curvature, evaluate, information, score
from .posterior import Target
from .prior import group_sums, log_linkage, log_normal, log_scale_volume, precision
from .triangular import add_multiple, dot, solve, solve_transposed


class Laplace(NamedTuple):
    mode: Floats
    root: Floats  # the lower Cholesky factor of the posterior precision
    scales: Floats
    log_likelihood: float
    log_evidence: float  # NaN if the mode was not found


@inner
def _log_joint(
    target: Target, columns: Ints, beta: Floats, scales: Floats
) -> tuple[float, float, Floats, Floats]:
    """Given the scales: the log posterior, the log likelihood, the gradient and the fit."""
    log_likelihood, fitted = evaluate(target.likelihood, columns, beta)
    gradient = score(target.likelihood, columns, fitted)
    value = log_likelihood + log_normal(target.prior, columns, beta, scales, gradient)
    value += log_linkage(target.prior, columns, beta, gradient)
    return value, log_likelihood, gradient, fitted


@kernel
def add_prior_precision(
    prior: CoefficientPrior, columns: Ints, scales: Floats, matrix: Floats
) -> None:
    for j, column in enumerate(columns):
        matrix[j, j] += precision(prior, column, scales)
        if prior.linked[column] >= 0:  # the gradient is linear, so a unit step gives a column
            point = np.empty(len(columns))
            for k in range(len(columns)):
                point[k] = prior.mean[columns[k]] - (k == j)
            log_linkage(prior, columns, point, matrix[j])


@inner
def _newton(target: Target, columns: Ints, beta: Floats, scales: Floats, damping: float) -> Laplace:
    """Damping the steps lets a singular problem converge, and does not move its optimum."""
    size, likelihood = len(columns), target.likelihood
    rounding = 1e-10 + 1e-15 * likelihood.totals.sum()
    value, log_likelihood, gradient, fitted = _log_joint(target, columns, beta, scales)
    log_evidence, root = np.nan, np.empty((0, 0))
    for _ in range(300):
        root = information(likelihood, columns, curvature(likelihood, columns, beta, fitted))
        add_prior_precision(target.prior, columns, scales, root)
        for j in range(size):
            root[j, j] += damping
        try:
            root = np.linalg.cholesky(root).copy() if size else root
        except Exception:
            break
        step = gradient.copy()
        solve(root, step, size)
        if dot(step, step, size) < rounding:
            log_evidence = value + size / 2 * math.log(2 * math.pi)
            for j in range(size):
                log_evidence -= math.log(root[j, j])
            break
        solve_transposed(root, step, size)
        floor, length = value - 100 * rounding, 1.0
        for _ in range(100):
            trial = beta.copy()
            add_multiple(trial, length, step, size)
            value, log_likelihood, gradient, fitted = _log_joint(target, columns, trial, scales)
            if value > floor:
                beta = trial
                break
            length /= 2
    return Laplace(beta, root, scales, log_likelihood, log_evidence)


@inner
def laplace(target: Target, columns: Ints, beta: Floats, damping: float) -> Laplace:
    """The Gaussian approximation, with any scales set where they make the evidence greatest.

    The mode with the scales integrated out would shrink a large term far too much.
    """
    prior, size = target.prior, len(columns)
    scales = np.ones(len(group_sums(prior, columns, beta)[0]))
    for _ in range(30):
        fit = _newton(target, columns, beta, scales.copy(), damping)
        if not len(scales) or math.isnan(fit.log_evidence):
            return fit
        beta = fit.mode
        sizes, squares = group_sums(prior, columns, beta)
        for j, column in enumerate(columns):  # count only the coefficients that the data inform
            if prior.group[column] >= 0:
                unit = np.zeros(size)
                unit[j] = 1
                solve(fit.root, unit, size)
                sizes[prior.group[column]] -= dot(unit, unit, size) * precision(
                    prior, column, scales
                )
        volume = change = 0.0
        for group in range(len(scales)):
            volume += log_scale_volume(prior.df, sizes[group], scales[group])
            change = max(change, abs(math.log(squares[group] / sizes[group] / scales[group])))
            scales[group] = squares[group] / sizes[group]
        if change < 0.01:
            break
    return Laplace(beta, fit.root, fit.scales, fit.log_likelihood, fit.log_evidence + volume)


@kernel
def laplace_each(
    target: Target, models: Bools, term_of: Ints, start: Floats, damping: float
) -> Floats:
    """The log evidence and the greatest log likelihood of each row's model, as two columns."""
    out, latest = np.empty((len(models), 2)), start.copy()
    for m in range(len(models)):
        columns, beta, size = np.empty(len(start), np.int64), np.empty(len(start)), 0
        for column in range(len(start)):
            if models[m, term_of[column]]:
                columns[size], beta[size] = column, latest[column]
                size += 1
        fit = laplace(target, columns[:size], beta[:size], damping)
        if math.isnan(fit.log_evidence):  # the previous model's mode was too poor a start
            for j in range(size):
                beta[j] = start[columns[j]]
            fit = laplace(target, columns[:size], beta[:size], damping)
        out[m, 0], out[m, 1] = fit.log_evidence, fit.log_likelihood
        for j in range(size):
            latest[columns[j]] = start[columns[j]] if damping else fit.mode[j]
    return out
