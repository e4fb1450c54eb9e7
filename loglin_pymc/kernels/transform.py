"""Products with chosen columns of T, from its two halves. Cells are in the design's order."""

import numpy as np

from ..arrays import Floats, Ints
from ..terms.design import WORTH_BLAS, Design
from .compile import inner


@inner
def _product(a: Floats, b: Floats) -> Floats:
    if a.shape[0] * b.size > WORTH_BLAS:
        return a @ b
    out = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(b.shape[0]):
            factor = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] += factor * b[k, j]
    return out


@inner
def apply(design: Design, columns: Ints, beta: Floats) -> Floats:
    """T β"""
    left, right = design.left, design.right
    partial = np.zeros((len(left), right.shape[1]))
    for j in range(len(columns)):
        u, v, value = design.left_index[columns[j]], design.right_index[columns[j]], beta[j]
        if value != 0:
            for k in range(right.shape[1]):
                partial[u, k] += value * right[v, k]
    return _product(left.T, partial).ravel()


@inner
def project(design: Design, columns: Ints, values: Floats) -> Floats:
    """Tᵀ values"""
    left, right = design.left, design.right
    partial = _product(left, values.reshape(left.shape[1], right.shape[1]))
    out = np.empty(len(columns))
    for j in range(len(columns)):
        u, v = design.left_index[columns[j]], design.right_index[columns[j]]
        total = 0.0
        for k in range(right.shape[1]):
            total += partial[u, k] * right[v, k]
        out[j] = total
    return out


@inner
def gram(design: Design, columns: Ints, weights: Floats) -> Floats:
    """Tᵀ diag(weights) T. The left halves are summed out once for each pair of them."""
    left, right = design.left, design.right
    size, width = len(columns), right.shape[1]
    grid = weights.reshape(left.shape[1], width)
    out = np.empty((size, size))
    own, later = np.empty(size, np.int64), np.empty(size, np.int64)
    own_rows, later_rows = np.empty((size, width)), np.empty((size, width))
    for u in range(len(left)):
        pairs = np.empty((len(left) - u, left.shape[1]))
        for i in range(len(pairs)):
            for k in range(left.shape[1]):
                pairs[i, k] = left[u, k] * left[u + i, k]
        summed = _product(pairs, grid)
        n_own = n_later = 0
        for j in range(size):
            i, v = design.left_index[columns[j]] - u, design.right_index[columns[j]]
            if i == 0:
                for k in range(width):
                    own_rows[n_own, k] = right[v, k]
                own[n_own] = j
                n_own += 1
            if i >= 0:
                for k in range(width):
                    later_rows[n_later, k] = right[v, k] * summed[i, k]
                later[n_later] = j
                n_later += 1
        if n_own:
            block = own_rows[:n_own] @ later_rows[:n_later].T
            for i in range(n_own):
                for j in range(n_later):
                    out[own[i], later[j]] = out[later[j], own[i]] = block[i, j]
    return out


@inner
def project_by_group(
    design: Design, columns: Ints, values: Floats, group: Ints, count: int
) -> Floats:
    """Tᵀ values, with a row for each group of cells."""
    if count == 1:
        return project(design, columns, values).reshape(1, len(columns))
    left, right = design.left, design.right
    out = np.zeros((count, len(columns)))
    for j in range(len(columns)):
        u, v = design.left_index[columns[j]], design.right_index[columns[j]]
        for i in range(left.shape[1]):
            factor, first = left[u, i], i * right.shape[1]
            if factor != 0:
                for k in range(right.shape[1]):
                    out[group[first + k], j] += factor * right[v, k] * values[first + k]
    return out
