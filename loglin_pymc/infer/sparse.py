"""The sparse cells of the one- and two-way margins, whose likelihood is far from quadratic.

Where a cell has the expected count m, and its log count changes by u, the log likelihood holds the
Poisson term −m (eᵘ − 1 − u). A quadratic has −m u² / 2 there, which bounds even an empty cell on
both sides. So the cells for which the two differ most keep the Poisson term.

A cell's indicator is T b plus a constant, for some coefficients b. The information H then gives
both m, as bᵀ H b, and u, as bᵀ H (β − centre) / m.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from ..arrays import Floats, Ints
from ..kernels.surrogate import Surrogate
from ..model.pairwise import Pairwise

_MOST_CELLS = 128
_LEAST_SKEW = 0.05  # the root mean square gap between the two terms, over the posterior
_LEAST_COUNT = 0.01  # below which rounding and simulation hide a cell
_OWN = 0.5  # the share of its variance that a cell must not have in common with sparser ones


@dataclass(frozen=True)
class SparseCells:
    """Each has a row. They are made uncorrelated, so that no part of H is replaced twice."""

    indicators: Floats  # b, of each whole cell
    residuals: Floats  # b, less its regression on the cells before
    loadings: Floats  # the gradient of u
    expected: Floats
    centre: Floats

    @classmethod
    def none(cls, centre: Floats) -> Self:
        empty = np.zeros((0, len(centre)))
        return cls(empty, empty, empty, np.zeros(0), centre)

    @classmethod
    def of(cls, indicators: Floats, surrogate: Surrogate, centre: Floats) -> Self:
        """From the cells that `skewed` gives."""
        matrix = surrogate.information
        products = (indicators.astype(matrix.dtype) @ matrix).astype(float)
        covariance = products @ indicators.T
        rest, root, kept = covariance.copy(), np.zeros_like(covariance), []
        for c in range(len(rest)):
            if rest[c, c] > max(_OWN * covariance[c, c], _LEAST_COUNT):
                root[:, c] = rest[:, c] / rest[c, c]
                rest -= np.outer(root[:, c], rest[c])
                kept.append(c)
        residuals, products = (
            solve_triangular(root[np.ix_(kept, kept)], rows[kept], lower=True)
            for rows in (indicators, products)
        )
        expected = (residuals * products).sum(axis=1)
        # The count seen is the expected one plus the score. Where noise makes that negative, the
        # likelihood would rise without end as the cell empties, so the term is made less skewed.
        deficit = products @ centre - residuals @ surrogate.slope
        rate = (expected / np.maximum(expected, deficit))[:, None]
        loadings = rate * products / expected[:, None]
        return cls(indicators[kept], residuals / rate, loadings, expected / rate[:, 0] ** 2, centre)

    def lift(self, deviations: Floats) -> Floats:
        """From the mean of some draws, to the β at which each cell has its mean count over them."""
        logs = logsumexp(deviations @ self.loadings.T, axis=0) - np.log(len(deviations))
        return logs @ self.residuals


def skewed(predictor: Pairwise, products: Floats, changes: Floats) -> Floats:
    """The indicators of the cells that need their Poisson term, with the neediest first.

    `products` is the expected sum of d dᵀ, and `changes` has H (β − mean) for some posterior draws.
    """
    factors = range(len(predictor.starts) - 1)
    levels = np.concatenate([np.eye(1, len(products)), *map(predictor.levels, factors)])
    owner = np.repeat(np.arange(-1, len(factors)), np.r_[1, np.diff(predictor.starts) + 1])
    counts, features = levels @ products @ levels.T, levels @ np.linalg.inv(predictor.mixing)
    spanned = (owner[:, None] < 0) | predictor.right.any()  # else there are no terms for pairs
    a, b = np.nonzero((owner[:, None] < owner) & spanned & (counts > _LEAST_COUNT))
    left, right, counts = predictor.left, predictor.right, counts[a, b]

    core, gaps = np.zeros_like(products), np.zeros(len(counts))
    for change in changes:
        core[left, right] = core[right, left] = change
        u = np.clip((features @ core @ features.T)[a, b] / counts, -10, 3)
        gaps += (counts * (np.expm1(u) - u - u * u / 2)) ** 2 / len(changes)
    best: Ints = np.argsort(-gaps)[: min(_MOST_CELLS, np.sum(gaps > _LEAST_SKEW**2))]
    first, second = features[a[best]], features[b[best]]
    return first[:, left] * second[:, right] + first[:, right] * second[:, left]
