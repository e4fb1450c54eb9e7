"""The sparse cells of the one- and two-way margins, whose likelihood is far from quadratic.

Where a cell has the expected count m, and its log count changes by u, the log likelihood holds the
Poisson term −m (eᵘ − 1 − u). A quadratic has −m u² / 2 there, which bounds even an empty cell on
both sides. So the cells for which the two differ most keep a term of their own.

Cells overlap, so each is taken given those before it. If they explain a share p of its variance,
its count is taken to be binomial, in m / p trials of chance p, and u is the change in its log odds.
That is exact for a part of an earlier cell, and tends to the Poisson term as p falls to 0.

A cell's indicator is T b plus a constant, for some coefficients b. The information H then gives
m, as bᵀ H b. With r for b less its regression on earlier cells, rᵀ H r is m (1 − p), and u is
rᵀ H (β − centre) over that.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import expit, logit

from ..arrays import Floats
from ..kernels.surrogate import Surrogate
from .information import Information

_MOST_CELLS = 128
_LEAST_SKEW = 0.04  # m times the cube of the posterior standard deviation of u
_LEAST_COUNT = 0.2  # below which few simulated rows fall in a cell, and the prior bounds it
_LEAST_HELD = 0.01  # the same for a cell that holds data, which would otherwise pull without limit
_LEAST_CHANCE = 1e-4  # at which a binomial count is as good as Poisson
_FLATTENING = (1, 6), (0.3, 1)  # counts, and the share of its count that a cell's curvature keeps
_OWN = 0.3  # the share of its variance that a cell must not have in common with earlier ones


@dataclass(frozen=True)
class SparseCells:
    """Each has a row. They are made uncorrelated, so that no part of H is replaced twice.

    `residuals`, `curvature` and `expected` are scaled by the share of its term that a cell keeps.
    """

    centre: Floats
    residuals: Floats  # r
    loadings: Floats  # the gradient of u
    curvature: Floats  # m (1 − p), as H has it
    expected: Floats  # m, from all the rows that were simulated at the centre
    log_odds: Floats  # of p
    steps: Floats  # a multiple of b, for a random walk

    @classmethod
    def none(cls, centre: Floats) -> Self:
        empty = np.zeros((0, len(centre)))
        return cls(centre, empty, empty, np.zeros(0), np.zeros(0), np.zeros(0), empty)

    @classmethod
    def of(
        cls,
        information: Information,
        slope: Floats,
        centre: Floats,
        products: Floats,
        changes: Floats,
    ) -> Self:
        """`products` is the mean of d dᵀ at the centre, and `changes` has H (β − mean) by draw."""
        indicators, ratios, shares, floors = _skewed(information, products, changes)
        covariances = information.times(indicators)
        overlaps = covariances @ indicators.T
        kept, regression = _regress(overlaps, floors)
        residuals, covariances = (
            solve_triangular(regression, rows[kept], lower=True)
            for rows in (indicators, covariances)
        )
        counts, curvature = overlaps.diagonal()[kept], (residuals * covariances).sum(axis=1)
        # The count seen is the expected one plus the score. If that were negative, or more than the
        # trials, the likelihood would rise without end.
        score = residuals @ slope - covariances @ centre
        expected = np.maximum(counts * ratios[kept], -score)
        seen = expected + score
        chances = np.minimum(1 - curvature / counts, expected / seen.clip(_LEAST_CHANCE))
        log_odds = logit(chances.clip(_LEAST_CHANCE))
        steps = indicators[kept] * 2 / np.sqrt(1 + seen)[:, None]
        loadings = covariances / curvature[:, None]
        shares = shares[kept]
        residuals *= shares[:, None]
        curvature, expected = shares * curvature, shares * expected
        return cls(centre, residuals, loadings, curvature, expected, log_odds, steps)

    def flattened(self, surrogate: Surrogate) -> tuple[Surrogate, Self]:
        """The same likelihood, with less of each nearly empty cell's curvature in the quadratic.

        The quadratic makes the proposals. If its tail is too thin, a chain is slow both to enter
        and to leave a model that empties the cell.
        """
        share = np.interp(self.expected, *_FLATTENING)
        spared = (self.curvature - share * self.expected).clip(0) * (share < 1)
        if not spared.any():
            return surrogate, self
        loadings = self.loadings[spared > 0]
        weighted = loadings.T * spared[spared > 0]
        information = surrogate.information - weighted @ loadings
        slope = surrogate.slope - weighted @ (loadings @ self.centre)
        return Surrogate(information, slope), replace(self, curvature=self.curvature - spared)

    def lift(self, deviations: Floats) -> Floats:
        """From the mean of some draws, to the β at which each cell has its mean count over them."""
        chances = expit(self.log_odds + deviations @ self.loadings.T).mean(axis=0)
        return (logit(chances) - self.log_odds) @ self.residuals


def _skewed(information: Information, products: Floats, changes: Floats) -> list[Floats]:
    """The cells that need a term of their own, with the neediest margin's first.

    Each has its b, its count under `products` over that in the rows behind H, the share of its term
    to keep, and its least count. The share fades to 0 at the threshold, so that chance in the
    choice matters little.
    """
    predictor, size = information.responses.predictor, information.responses.rows.effective_size
    left, right, factors = predictor.left, predictor.right, range(len(predictor.starts) - 1)
    levels = np.concatenate([np.eye(1, len(products)), *map(predictor.levels, factors)])
    owner = np.repeat(np.arange(-1, len(factors)), np.r_[1, np.diff(predictor.starts) + 1])
    features = levels @ np.linalg.inv(predictor.mixing)
    features[abs(features) < 1e-9] = 0  # so that a cell's step touches only its own terms
    counts, wanted = (size * levels @ each @ levels.T for each in (information.products, products))
    spanned = (owner[:, None] < 0) | right.any()  # pairs are not, under max_order=1
    held = levels @ information.responses.complete @ levels.T > _LEAST_HELD
    floors = np.where(held, _LEAST_HELD, _LEAST_COUNT)
    a, b = np.nonzero((owner[:, None] < owner) & spanned & (counts > floors))
    counts, wanted, floors = counts[a, b], wanted[a, b], floors[a, b]

    core, variances = np.zeros_like(products), np.zeros(len(counts))
    for change in changes:
        core[left, right] = core[right, left] = change
        variances += ((features @ core @ features.T)[a, b] / counts) ** 2 / len(changes)
    skews = counts * variances**1.5
    order = np.argsort(-skews)
    least = skews[order[_MOST_CELLS:]].max(initial=_LEAST_SKEW)
    best = order[skews[order] > least]
    # The cells of one margin do not overlap, so they are exact if they come together.
    margin = pd.factorize((owner[a[best]] + 1) * len(owner) + owner[b[best]])[0]
    best = best[np.argsort(margin, kind="stable")]
    first, second = features[a[best]], features[b[best]]
    indicators = first[:, left] * second[:, right] + first[:, right] * second[:, left]
    shares = np.minimum(skews[best] / least - 1, 1)
    return [indicators, wanted[best] / counts[best], shares, floors[best]]


def _regress(covariance: Floats, floors: Floats) -> tuple[list[int], Floats]:
    """The cells that earlier ones do not largely explain, and the L of their L D Lᵀ."""
    rest, lower, kept = covariance.copy(), np.zeros_like(covariance), []
    for c in range(len(rest)):
        if rest[c, c] > max(_OWN * covariance[c, c], floors[c]):
            lower[:, c] = rest[:, c] / rest[c, c]
            rest -= np.outer(lower[:, c], rest[c])
            kept.append(c)
    return kept, lower[np.ix_(kept, kept)]
