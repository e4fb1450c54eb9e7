"""A quadratic stand-in for the log likelihood, and the Gaussian posteriors that it gives.

One surrogate serves every model, so a jump costs an update of one Cholesky factor and nothing is
stored per model. It only shapes proposals: the exact likelihood decides.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from .algebra import add_multiple, dot, factor_row, solve
from .compile import inner
from .records import record


@record
class Surrogate(NamedTuple):
    """log likelihood ≈ slope · β − βᵀ information β / 2"""

    information: Floats
    slope: Floats


@record
class Gaussian(NamedTuple):
    """The surrogate posterior of the leading `columns`, where x = Lᵀ β is Normal(centre, I)."""

    surrogate: Surrogate
    mean: Floats  # of the prior, by column
    precision: Floats  # likewise
    columns: Ints
    root: Floats
    centre: Floats


@inner
def extend(gaussian: Gaussian, start: int, stop: int) -> float:
    """Compute rows `start` to `stop` of the factor and the centre. Returns the effort."""
    columns, root, centre = gaussian.columns, gaussian.root, gaussian.centre
    matrix = gaussian.surrogate.information
    effort, by_lapack = (stop - start) * stop * (2 + stop / 20), (stop - start) > 30 + stop / 5
    if by_lapack:
        start, effort, whole = 0, stop * stop * (3 + stop / 80), np.empty((stop, stop))
        for i in range(stop):
            for k in range(stop):
                whole[i, k] = matrix[columns[i], columns[k]]
            whole[i, i] += gaussian.precision[columns[i]]
        lower = np.linalg.cholesky(whole)
        for i in range(stop):
            for k in range(i + 1):
                root[i, k] = lower[i, k]
    for i in range(start, stop):
        column = columns[i]
        if not by_lapack:
            for k in range(i + 1):
                root[i, k] = matrix[column, columns[k]]
            root[i, i] += gaussian.precision[column]
            factor_row(root, i)
        slope = (
            gaussian.surrogate.slope[column] + gaussian.precision[column] * gaussian.mean[column]
        )
        centre[i] = (slope - dot(root[i], centre, i)) / root[i, i]
    return effort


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
