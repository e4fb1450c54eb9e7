"""Rows of answers under a model of two-way terms: Gibbs sampling, and their three-way fit.

A row is a column of `dummies`: a 1, and then for each factor an indicator of each level but its
first. `starts` has the first of those for each factor. The log probability of a row d is dᵀ S d / 2
and a constant, where S is `couplings`. Many rows move at once, in single precision, so that every
loop vectorises.
"""

import math

import numpy as np

from ..arrays import Floats, Ints
from .compile import inner, kernel, lean

_ZERO, _ONE = np.float32(0), np.float32(1)
SCALINGS = 5  # cycles of proportional fitting
TRACE = 0.5  # of a row, in each expected count


@lean
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x ≤ 0, to about 1e-5, by a series and six squarings."""
    y = max(x, np.float32(-60)) * np.float32(1 / 64)
    y = y * (_ONE + y * (np.float32(1 / 2) + y * (np.float32(1 / 6) + y * np.float32(1 / 24))))
    for _ in range(6):
        y = y * (y + np.float32(2))  # (1 + y)² − 1, which keeps its digits near 0
    return max(_ONE + y, _ZERO)


@inner
def _odds(fields: np.ndarray, first: np.ndarray, total: np.ndarray) -> None:
    """Turn log odds into relative chances. Fill in that of the `first` level, and their `total`."""
    top = total
    for c in range(len(top)):
        top[c] = _ZERO
    for level in range(len(fields)):
        for c in range(len(top)):
            top[c] = max(top[c], fields[level, c])
    for level in range(len(fields)):
        for c in range(len(top)):
            fields[level, c] = _exp(fields[level, c] - top[c])
    for c in range(len(top)):
        first[c] = _exp(-top[c])
    for c in range(len(top)):
        total[c] = first[c]
    for level in range(len(fields)):
        for c in range(len(top)):
            total[c] += fields[level, c]


@kernel
def redraw(
    couplings: np.ndarray, starts: Ints, dummies: np.ndarray, uniform: np.ndarray, means: np.ndarray
) -> None:
    """One sweep, with a `uniform` number for each factor and row. A negative one keeps the answer.

    Unless `means` is empty, it gains the chances from which the dummies were drawn.
    """
    count = dummies.shape[1]
    left, total = np.empty(count, np.float32), np.empty(count, np.float32)
    for i in range(len(starts) - 1):
        start, stop, own = starts[i], starts[i + 1], uniform[i]
        if start == stop:
            continue
        if stop - start == 1:
            chances = np.dot(couplings[start], dummies).reshape(1, count)
        else:
            chances = np.dot(couplings[start:stop], dummies)
        _odds(chances, left, total)
        for c in range(count):
            left[c] = own[c] * total[c]
        for level in range(stop - start):
            row, chance = dummies[start + level], chances[level]
            for c in range(count):
                drawn = _ONE if (left[c] >= _ZERO) & (left[c] < chance[c]) else _ZERO
                row[c] = drawn if own[c] >= _ZERO else row[c]
                left[c] -= chance[c]
            if len(means):
                for c in range(count):
                    means[start + level, c] += chance[c] / total[c] if own[c] >= _ZERO else row[c]


@kernel
def three_way_deviances(
    observed: np.ndarray, expected: np.ndarray, starts: Ints, triples: Ints, most: int
) -> Floats:
    """For each triple of factors, from counts by three levels. Factor i has those from `starts[i]`.

    The expected table is first scaled to the observed two-way margins, so that only the three-way
    interactions are compared. No factor has more than `most` levels.
    """
    out, seen, fitted = np.zeros(len(triples)), np.empty(most**3), np.empty(most**3)
    places, ratios = np.empty((3, most**3), np.int64), np.empty((2, most**2))
    for t in range(len(triples)):
        i, j, k = starts[triples[t, 0]], starts[triples[t, 1]], starts[triples[t, 2]]
        size = 0
        for a in range(starts[triples[t, 0] + 1] - i):
            for b in range(starts[triples[t, 1] + 1] - j):
                for c in range(starts[triples[t, 2] + 1] - k):
                    seen[size] = observed[i + a, j + b, k + c]
                    fitted[size] = expected[i + a, j + b, k + c] + TRACE
                    places[0, size], places[1, size] = a * most + b, a * most + c
                    places[2, size] = b * most + c
                    size += 1
        for turn in range(3 * SCALINGS):
            margin = places[turn % 3]
            for cell in range(size):
                ratios[0, margin[cell]], ratios[1, margin[cell]] = 0.0, 1e-300
            for cell in range(size):
                ratios[0, margin[cell]] += seen[cell]
                ratios[1, margin[cell]] += fitted[cell]
            for cell in range(size):
                fitted[cell] *= ratios[0, margin[cell]] / ratios[1, margin[cell]]
        for cell in range(size):
            if seen[cell] > 0:
                out[t] += 2 * seen[cell] * math.log(seen[cell] / fitted[cell])
    return out
