"""What prior covariances between coefficients add to the density of independent normals."""

import math

import numpy as np

from ...arrays import Floats, Ints
from ...kernels.algebra import dot, factor_row, solve, solve_transposed
from ...kernels.compile import routine
from ...kernels.target import LINKAGE


@routine(LINKAGE)
def unlinked(
    mean: Floats,
    precision: Floats,
    linked: Ints,
    covariance: Floats,
    columns: Ints,
    values: Floats,
    gradient: Floats,
) -> float:
    return 0.0


@routine(LINKAGE)
def linkage(
    mean: Floats,
    precision: Floats,
    linked: Ints,
    covariance: Floats,
    columns: Ints,
    values: Floats,
    gradient: Floats,
) -> float:
    size, value = 0, 0.0
    where, x = np.empty(len(covariance), np.int64), np.empty(len(covariance))
    root = np.empty(covariance.shape)
    for j, column in enumerate(columns):
        if linked[column] >= 0:
            where[size], x[size] = j, values[j] - mean[column]
            for k in range(size + 1):
                root[size, k] = covariance[linked[column], linked[columns[where[k]]]]
            factor_row(root, size)
            pivot, own = root[size, size] * root[size, size], precision[column]
            value += (x[size] * x[size] * own - math.log(own * pivot)) / 2
            gradient[j] += x[size] * own
            size += 1
    solve(root, x, size)
    value -= dot(x, x, size) / 2
    solve_transposed(root, x, size)
    for k in range(size):
        gradient[where[k]] -= x[k]
    return value
