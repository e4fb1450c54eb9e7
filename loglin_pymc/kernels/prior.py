"""The log prior density of a model's coefficients. A flat coefficient has density 1."""

import math

import numpy as np

from ..arrays import Floats, Ints
from ..model.coefficients import CoefficientPrior
from .compile import inner, kernel
from .triangular import dot, factor_row, solve, solve_transposed


@inner
def precision(prior: CoefficientPrior, column: int, scales: Floats) -> float:
    group = prior.group[column]
    return 1 / (prior.variance[column] * (scales[group] if group >= 0 else 1.0))


@kernel
def group_sums(prior: CoefficientPrior, columns: Ints, beta: Floats) -> tuple[Floats, Floats]:
    """For each scale, df plus its number of coefficients, and df plus their sum of squares.

    Given β, a scale is inverse gamma with half of each as its parameters.
    """
    count = 0
    for group in prior.group:
        count = max(count, group + 1)
    sizes, squares = np.full(count, prior.df), np.full(count, prior.df)
    for j, column in enumerate(columns):
        group = prior.group[column]
        if group >= 0:
            sizes[group] += 1
            squares[group] += (beta[j] - prior.mean[column]) ** 2 / prior.variance[column]
    return sizes, squares


@kernel
def log_linkage(prior: CoefficientPrior, columns: Ints, beta: Floats, gradient: Floats) -> float:
    """What covariances add to the log density of independent normals. Adds to `gradient` too."""
    if not len(prior.covariance):
        return 0.0
    size, value = 0, 0.0
    where, x = np.empty(len(prior.covariance), np.int64), np.empty(len(prior.covariance))
    root = np.empty(prior.covariance.shape)
    for j, column in enumerate(columns):
        row = prior.linked[column]
        if row >= 0:
            where[size], x[size] = j, beta[j] - prior.mean[column]
            for k in range(size + 1):
                root[size, k] = prior.covariance[row, prior.linked[columns[where[k]]]]
            factor_row(root, size)
            variance = prior.variance[column]
            value += (x[size] ** 2 / variance + math.log(variance / root[size, size] ** 2)) / 2
            gradient[j] += x[size] / variance
            size += 1
    solve(root, x, size)
    value -= dot(x, x, size) / 2
    solve_transposed(root, x, size)
    for k in range(size):
        gradient[where[k]] -= x[k]
    return value


@kernel
def log_normal(
    prior: CoefficientPrior, columns: Ints, beta: Floats, scales: Floats, gradient: Floats
) -> float:
    """The log density of independent normals, given the scales. Adds to `gradient` too."""
    value = 0.0
    for j, column in enumerate(columns):
        q = precision(prior, column, scales)
        if q > 0:
            deviation = beta[j] - prior.mean[column]
            value += (math.log(q / (2 * math.pi)) - q * deviation**2) / 2
            gradient[j] -= q * deviation
    return value


@inner
def log_scale_volume(df: float, size: float, scale: float) -> float:
    """log ∫ over a scale of (its prior × the normal density), over that density at `scale`.

    `size` is as in `group_sums`. It is exact at the scale that is the ratio of the two sums.
    """
    half = size / 2
    log_prior = df / 2 * (math.log(df / (2 * scale)) - 1 / scale) - math.lgamma(df / 2)
    return log_prior + math.lgamma(half) + half - half * math.log(half)


@inner
def log_prior(prior: CoefficientPrior, columns: Ints, beta: Floats, gradient: Floats) -> float:
    """The log density with any scales integrated out, which makes it Student's t."""
    sizes, scales = group_sums(prior, columns, beta)
    value = log_linkage(prior, columns, beta, gradient)
    for group in range(len(scales)):
        scales[group] /= sizes[group]
        value += log_scale_volume(prior.df, sizes[group], scales[group])
    return value + log_normal(prior, columns, beta, scales, gradient)
