"""Work with the leading rows of a lower Cholesky factor, which may grow and shrink in place."""

import numpy as np

from ..arrays import Floats
from .compile import inner, kernel


@kernel
def dot(a: Floats, b: Floats, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += a[i] * b[i]
    return total


@kernel
def add_multiple(target: Floats, factor: float, source: Floats, size: int) -> None:
    for i in range(size):
        target[i] += factor * source[i]


@inner
def factor_row(root: Floats, i: int) -> None:
    """Turn row i of a symmetric matrix into row i of its factor, given the factor's rows above."""
    row = root[i]
    solve(root, row, i)
    row[i] = np.sqrt(row[i] - dot(row, row, i))


@kernel
def solve(root: Floats, x: Floats, size: int) -> None:
    """x ← L⁻¹ x"""
    first = 0
    while first < size and x[first] == 0:
        first += 1
    for i in range(first, size):
        total = 0.0
        for k in range(np.uint64(first), np.uint64(i)):
            total += root[i, k] * x[k]
        x[i] = (x[i] - total) / root[i, i]


@kernel
def solve_transposed(root: Floats, x: Floats, size: int) -> None:
    """x ← L⁻ᵀ x"""
    for i in range(size - 1, -1, -1):
        x[i] = value = x[i] / root[i, i]
        for k in range(i):
            x[k] -= value * root[i, k]


@inner
def multiply_transposed(root: Floats, x: Floats, size: int) -> None:
    """x ← Lᵀ x"""
    for i in range(size):
        value = x[i]
        for k in range(i):
            x[k] += value * root[i, k]
        x[i] = value * root[i, i]
