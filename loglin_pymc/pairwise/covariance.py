"""Weighted sums of the outer products of T's rows, about a mean: a matrix of 10⁸ numbers at most.

Rows that have every answer go by their dummies, which are mostly 0, and so cost a tenth as much.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, kron

from ..arrays import Bools, Floats
from ..table.observations import Codes
from ..workers import Workers, interruptible
from .model import Pairwise
from .score import IMPUTATIONS, Responses, Walkers

_TASKS = 8
_TILE = 1500  # columns
_FEW_LEVELS = 4


def add_complete(
    pool: Workers, matrix: np.ndarray, codes: Codes, weights: Floats, products: Floats
) -> None:
    """Add these rows to `matrix`. `products` is the mean of d dᵀ."""
    predictor = pool.shared.predictor
    left, right = predictor.left, predictor.right
    rows = np.multiply(
        predictor.dummies(codes).T, np.sqrt(weights)[:, None], dtype=matrix.dtype, order="C"
    )
    sums, mean = (rows.T @ rows)[left, right], products[left, right]
    tasks = [(rows, k, mean, sums - weights.sum() / 2 * mean) for k in range(_TASKS)]
    half = np.empty_like(matrix)
    for k, part in enumerate(pool.map(_upper_rows, tasks)):
        half[left % _TASKS == k] = part
    steps = _to_features(predictor, matrix.dtype)
    for _ in "rows", "columns":
        for step in steps:
            half = step @ half
        half = half.T
    matrix += half
    matrix += half.T


def _to_features(predictor: Pairwise, dtype: np.dtype) -> list[csr_array]:
    """Maps that in turn take products of dummies to products of features.

    With many levels it is far quicker to change one side of a product at a time.
    """
    mixing, size = csr_array(predictor.mixing.astype(dtype)), len(predictor.mixing)
    same, left, right = eye_array(size, dtype=dtype), predictor.left, predictor.right
    pairs = left * size + right
    between = np.r_[pairs, 1:size]  # with the constant on the left too
    first = kron(same, mixing, "csr")[between]
    first = first[:, pairs] + first[:, right * size + left]
    second = kron(mixing, same, "csr")[pairs][:, between]
    return [first, second] if mixing.nnz > _FEW_LEVELS * size else [second @ first]


def _upper_rows(responses: Responses, task: tuple[np.ndarray, int, Floats, Floats]) -> np.ndarray:
    """For some pairs of dummies, their sums with the pairs of no earlier factor.

    Only the rows that have both dummies count. A sum that its mirror image repeats is halved.
    """
    (rows, k, mean, shift), predictor = task, responses.predictor
    left, right, factor = predictor.left, predictor.right, predictor.owner[predictor.left - 1]
    own = np.flatnonzero(left % _TASKS == k)
    out = np.zeros((len(own), len(left)), rows.dtype)
    for dummy in np.unique(left[own]):
        first = predictor.starts[predictor.owner[dummy - 1]]
        having = rows[rows[:, dummy] > 0][:, np.r_[0, first : rows.shape[1]]].copy()
        later, marks = np.flatnonzero(left >= first), (having > 0).T.copy()
        place = np.r_[0, np.arange(1, rows.shape[1]) - first + 1]
        entries = place[left[later]] * having.shape[1] + place[right[later]]
        shares = np.where(factor[later] == predictor.owner[dummy - 1], 0.5, 1)
        means, shifts = mean[later], shift[later]
        with interruptible():
            for at in np.flatnonzero(left[own] == dummy):
                both, j = having.compress(marks[place[right[own[at]]]], axis=0), own[at]
                sums = (both.T @ both).take(entries)
                out[at, later] = shares * (sums - mean[j] * shifts - shift[j] * means)
    return out


class Concealed(NamedTuple):
    """Simulated rows as the data would show them, with a column for each."""

    features: np.ndarray  # for a missing answer, their mean given the others
    missing: Bools  # by feature
    remainder: np.ndarray  # the mean of what a product of two such means leaves out


def conceal(responses: Responses, task: tuple[Codes, Bools, Floats, int]) -> Concealed:
    """Rows with some answers hidden, and replaced by their means under one β."""
    (codes, missing, beta, seed), predictor = task, responses.predictor
    walkers = Walkers(predictor, codes, np.random.default_rng(seed), missing)
    whole, means = predictor.features(walkers.dummies), np.zeros_like(walkers.dummies)
    couplings = predictor.couplings(beta).astype(np.float32)
    next(walkers.walk(couplings, IMPUTATIONS - 1, 1, means))
    means[0] = IMPUTATIONS
    features = predictor.features(means / IMPUTATIONS)
    hidden = np.r_[np.zeros((1, len(codes)), bool), missing.T[predictor.owner]]
    errors, both = whole - features, hidden.astype(np.float32)
    return Concealed(features, hidden, errors @ errors.T / (both @ both.T).clip(1))


def add_concealed(
    pool: Workers, matrix: np.ndarray, samples: list[Concealed], weights: list[Floats], mean: Floats
) -> None:
    """Add these rows to `matrix`, about the `mean` of T."""
    count = -(-len(mean) // _TILE)
    ends = np.linspace(0, len(mean), count + 1).astype(int)
    tiles = list(combinations_with_replacement(map(slice, ends, ends[1:]), 2))
    tasks = [(tile, samples, weights, mean) for tile in tiles]
    for (down, across), block in zip(tiles, pool.map(_tile, tasks), strict=True):
        matrix[down, across] += block
        if down != across:
            matrix[across, down] += block.T


def _tile(
    responses: Responses, task: tuple[tuple[slice, slice], list[Concealed], list[Floats], Floats]
) -> np.ndarray:
    (down, across), samples, weights, mean = task

    def columns(sample: Concealed, root: np.ndarray, own: slice) -> np.ndarray:
        left, right = responses.predictor.left[own], responses.predictor.right[own]
        values = sample.features[left]
        values *= sample.features[right]
        both = sample.missing[left] & sample.missing[right]
        np.add(values, sample.remainder[left, right, None], values, where=both)
        values -= mean[own, None].astype(np.float32)
        values *= root
        return values

    block = np.zeros((len(mean[down]), len(mean[across])), np.float32)
    for sample, weight in zip(samples, weights, strict=True):
        with interruptible():
            root = np.sqrt(weight, dtype=np.float32)
            first = columns(sample, root, down)
            block += first @ (first if down == across else columns(sample, root, across)).T
    return block
