"""A quadratic stand-in for the log likelihood, and the Gaussian posteriors that it gives.

One surrogate serves every model, so a jump costs an update of one Cholesky factor and nothing is
stored per model. It only shapes proposals: the exact likelihood decides.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from .compile import inner, kernel
from .likelihood import Likelihood, curvature, evaluate, information, score
from .triangular import add_multiple, dot, factor_row, solve


class Surrogate(NamedTuple):
    """log likelihood ≈ slope · β − βᵀ information β / 2"""

    information: Floats
    slope: Floats


class Gaussian(NamedTuple):
    """The surrogate posterior of the leading `columns`, where x = Lᵀ β is Normal(centre, I)."""

    surrogate: Surrogate
    mean: Floats  # of the prior, by column
    precision: Floats  # likewise
    columns: Ints
    root: Floats
    centre: Floats


@kernel
def fit_surrogate(likelihood: Likelihood, draws: Floats) -> Surrogate:
    """Match the gradient and curvature averaged over draws: on sparse tables, not the mode's."""
    size, cells, share = draws.shape[1], len(likelihood.counts), 1 / len(draws)
    columns, mean = np.arange(size), np.zeros(size)
    mean_fitted, mean_weights = np.zeros(cells), np.zeros(cells)
    for i in range(len(draws)):
        fitted = evaluate(likelihood, columns, draws[i])[1]
        add_multiple(mean, share, draws[i], size)
        add_multiple(mean_fitted, share, fitted, cells)
        add_multiple(mean_weights, share, curvature(likelihood, columns, draws[i], fitted), cells)
    matrix = information(likelihood, columns, mean_weights)
    slope = score(likelihood, columns, mean_fitted)
    for j in range(size):
        slope[j] += dot(matrix[j], mean, size)
    return Surrogate(matrix, slope)


@inner
def extend(gaussian: Gaussian, start: int, stop: int) -> None:
    """Compute rows `start` to `stop` of the factor and the centre."""
    columns, root, centre = gaussian.columns, gaussian.root, gaussian.centre
    matrix = gaussian.surrogate.information
    for i in range(start, stop):
        column = columns[i]
        for k in range(i + 1):
            root[i, k] = matrix[column, columns[k]]
        root[i, i] += gaussian.precision[column]
        factor_row(root, i)
        slope = (
            gaussian.surrogate.slope[column] + gaussian.precision[column] * gaussian.mean[column]
        )
        centre[i] = (slope - dot(root[i], centre, i)) / root[i, i]


@inner
def subspace(gaussian: Gaussian, size: int, positions: Ints) -> tuple[Floats, float]:
    """The directions of x that some coefficients add, and the log Bayes factor for adding them.

    The directions are orthonormal rows, and those coefficients vanish when x is orthogonal to them.
    """
    rows, log_factor = np.zeros((len(positions), size)), 0.0
    for i, position in enumerate(positions):
        row, column = rows[i], gaussian.columns[position]
        row[position] = 1
        solve(gaussian.root, row, size)
        for k in range(i):
            add_multiple(row, -dot(row, rows[k], size), rows[k], size)
        squared, q = dot(row, row, size), gaussian.precision[column]
        factor = 1 / math.sqrt(squared)
        for k in range(size):
            row[k] *= factor
        fit = dot(row, gaussian.centre, size) ** 2
        log_factor += (fit + math.log(q * squared) - q * gaussian.mean[column] ** 2) / 2
    return rows, log_factor
