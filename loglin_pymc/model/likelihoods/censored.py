"""Poisson counts, some of which are known only not to exceed a bound."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ...arrays import Floats, Ints
from ...kernels.compile import Lists, Packed, inner, integers, reals, routine, slots
from ...kernels.target import EVALUATE, CompiledLikelihood
from ...table.cells import Cells
from ...table.grid import cell_labels
from ..parts import Nuisance, Tensor
from .multinomial import as_observed, declare_poisson

_AT = slots("counts offset observed censored constant")
_LARGE_BOUND = 20_000  # above it, the saddlepoint's relative error is below 1e-7


@dataclass(frozen=True, eq=False)
class CensoredPoisson:
    """Censoring hides the total, so φ stays a parameter.

    Its flat prior has the observed total as its density, as it has where it is integrated out.
    """

    cells: Cells

    is_concave = True

    @property
    def nuisance(self) -> list[Nuisance]:
        cells = self.cells
        level = np.log(cells.totals[0]) - np.logaddexp.reduce(cells.offset[cells.observed])
        return [Nuisance("phi", "stratum", np.ones((1, len(cells.counts))), 0.0, level)]

    def compile(self, order: Ints) -> CompiledLikelihood:
        cells = self.cells
        counts, seen = cells.counts[order].astype(float), cells.observed[order]
        constant = np.log(cells.totals[0]) - gammaln(counts[seen] + 1).sum()
        offset, censored = cells.offset[order], cells.censored[order]
        data = _AT.pack(
            counts=counts, offset=offset, observed=seen, censored=censored, constant=constant
        )
        return CompiledLikelihood(data, _censored, Lists.of([]), np.zeros(0))

    def observe(self, eta: Tensor, poisson: bool) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        if not poisson:
            raise ValueError(
                "Censored cells hide the total, which a multinomial needs. Use poisson_model."
            )
        mu, censored = declare_poisson(self.cells, eta), np.flatnonzero(self.cells.censored)
        pm.modelcontext(None).add_coord("censored_cell", cell_labels(self.cells.levels, censored))
        bounds = self.cells.counts[censored]
        pm.Censored(
            "y_censored",
            pm.Poisson.dist(mu[censored]),
            lower=pt.constant(bounds),
            observed=as_observed(bounds),
            dims="censored_cell",
        )


@inner
def _saddlepoint(shape: float, log_mean: float) -> tuple[float, float]:
    """`poisson_cdf` as the tail of a gamma variable, by Lugannani and Rice's formula."""
    x, root = log_mean - math.log(shape), math.sqrt(shape)
    if abs(x) < 1e-3:
        w = root * x * math.sqrt(1 + x / 3 + x * x / 12 + x * x * x / 60)
        correction = (x / 12 - 1 / 3) / root
    else:
        w = math.copysign(root * math.sqrt(2 * (math.expm1(x) - x)), x)
        correction = 1 / (root * math.expm1(x)) - 1 / w
    log_height, factor = -(w * w + math.log(2 * math.pi)) / 2, root * math.exp(-1 / (12 * shape))
    if w > 30:  # Mills's ratio by its series, where the tail underflows
        ratio = 1 / (root * math.expm1(x)) - (1 - (3 - 15 / (w * w)) / (w * w)) / (w * w * w)
        return log_height + math.log(ratio), factor / ratio
    tail = math.erfc(w / math.sqrt(2)) / 2 + math.exp(log_height) * correction
    return math.log(tail), factor * math.exp(log_height) / tail


@inner
def poisson_cdf(bound: float, log_mean: float) -> tuple[float, float]:
    """log P(Y ≤ bound), and minus its derivative in the log mean."""
    if bound > _LARGE_BOUND:
        return _saddlepoint(bound + 1, log_mean)
    mean = math.exp(log_mean)
    log_mass = bound * log_mean - mean - math.lgamma(bound + 1)
    term, total, k = 1.0, 0.0, bound
    if mean > bound:  # sum the masses downwards, as ratios to the mass at the bound
        while term > 1e-17 * total:
            total += term
            term *= k / mean
            k -= 1
        return log_mass + math.log(total), mean / total
    while term > 1e-17 * total:
        k += 1
        term *= mean / k
        total += term
    log_cdf = math.log1p(-math.exp(log_mass) * total)
    return log_cdf, math.exp(log_mean + log_mass - log_cdf)


@routine(EVALUATE)
def _censored(data: Packed, eta: Floats, curvature: Floats) -> float:
    counts, offset = reals(data, _AT.counts), reals(data, _AT.offset)
    value = reals(data, _AT.constant)[0]
    observed, censored = integers(data, _AT.observed), integers(data, _AT.censored)
    for i in range(len(eta)):
        log_mean, slope, weight = eta[i] + offset[i], 0.0, 0.0
        mean = math.exp(log_mean)
        if observed[i]:
            value += counts[i] * log_mean - mean
            slope, weight = counts[i] - mean, mean
        elif censored[i]:
            log_cdf, hazard = poisson_cdf(counts[i], log_mean)
            value += log_cdf
            slope, weight = -hazard, hazard * max(1 + counts[i] - mean + hazard, 0.0)
        eta[i] = slope
        if len(curvature):
            curvature[i] = weight
    return value
