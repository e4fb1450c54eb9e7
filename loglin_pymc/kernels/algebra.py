"""Dot products, the leading rows of a lower Cholesky factor, and a quick exponential."""

import math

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


_LOG_2 = math.log(2)
_TAYLOR = tuple((1 / math.factorial(k), 1 / math.factorial(k + 1)) for k in range(10, -1, -2))
_BIAS = 2.0**52 + 1023  # added to k, it leaves the exponent of 2ᵏ in the lowest bits


@inner
def exp_nonpositive(x: float) -> float:
    """exp(x) for x ≤ 0, as 2ᵏ exp(r). Unlike the C library's, a loop over it vectorises."""
    clipped = x if x > -708.0 else -708.0
    k = np.floor(clipped * (1 / _LOG_2) + 0.5)
    r = clipped - k * _LOG_2
    even, odd, square = 1 / 479001600, 0.0, r * r  # two series, which run side by side
    for first, second in _TAYLOR:
        even, odd = even * square + first, odd * square + second
    power = np.int64(np.float64(k + _BIAS).view(np.int64) << 52).view(np.float64)
    return (even + r * odd) * power if x > -708.0 else 0.0
