"""Coded rows, such as those that lack an answer. Each adds log Σ m(row, cell) π(cell)."""

import math
from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Ints
from ...kernels.compile import Lists, Packed, inner, integers, reals, routine, slots
from ...kernels.target import EVALUATE, CompiledLikelihood
from ...table.grid import observed_name
from ..parts import Nuisance, Tensor
from .multinomial import MULTINOMIAL, Multinomial, log_sums, multinomial

SUMMED = slots(" ".join([*MULTINOMIAL._fields, "partly", "start", "fits", "log_weights"]))


@dataclass(frozen=True, eq=False)
class Summed:
    """A family seen through the observations' map."""

    family: Multinomial

    is_concave = False

    @property
    def nuisance(self) -> list[Nuisance]:
        return self.family.nuisance

    def compile(self, order: Ints) -> CompiledLikelihood:
        arrays, groups, signs, _ = self.arrays(order)
        return CompiledLikelihood(SUMMED.pack(**arrays), _summed, groups, signs)

    def arrays(self, order: Ints) -> tuple[dict, Lists, Floats, Ints]:
        """What `summed` reads, its groups and their signs, and the order of the map's entries."""
        (arrays, strata), fits = self.family.arrays(order), self.family.cells.observations.map
        partly, cells = self.family.sample.counts[len(order) :], np.argsort(order)[fits.indices]
        ranked = np.lexsort([cells, fits.tocoo().row])  # a group's cells must ascend
        rows = Lists(fits.indptr, cells[ranked])
        arrays |= {"partly": partly, "start": rows.start, "fits": rows.items}
        arrays |= {"log_weights": np.log(fits.data[ranked])}
        signs = np.r_[-np.ones(len(strata.start) - 1), np.ones(len(partly))]
        return arrays, joined(strata, rows), signs, ranked

    def potential(self, eta: Tensor, poisson: bool, log_weights: Tensor) -> Tensor:
        import pytensor.tensor as pt

        (value, eta), fits = self.family.potential(eta, poisson), self.family.cells.observations.map
        sums = log_sums(eta[pt.constant(fits.indices)] + log_weights, fits.tocoo().row)
        return value + sums @ self.family.sample.counts[fits.shape[1] :]

    def observe(self, eta: Tensor, poisson: bool) -> None:
        import pymc as pm

        weights = self.family.cells.observations.map.data
        pm.Potential(
            observed_name(self.family.cells.levels), self.potential(eta, poisson, np.log(weights))
        )


def joined(first: Lists, then: Lists) -> Lists:
    start = np.r_[first.start, first.start[-1] + then.start[1:]]
    return Lists(start, np.r_[first.items, then.items])


@routine(EVALUATE)
def _summed(data: Packed, eta: Floats, curvature: Floats) -> float:
    log_weights = reals(data, SUMMED.log_weights)
    return summed(data, log_weights, eta, curvature, np.empty(len(log_weights)))


@inner
def summed(
    data: Packed, log_weights: Floats, eta: Floats, curvature: Floats, shares: Floats
) -> float:
    """The likelihood of the table that shares out each row, plus the entropy of the shares.

    It leaves in `shares` the units that each entry of the map is given.
    """
    counts, offset = reals(data, SUMMED.counts).copy(), reals(data, SUMMED.offset)
    start, members = integers(data, SUMMED.start), integers(data, SUMMED.fits)
    partly, value = reals(data, SUMMED.partly), 0.0
    for r in range(len(partly)):
        top, total = -np.inf, 0.0
        for k in range(start[r], start[r + 1]):
            top = max(top, eta[members[k]] + offset[members[k]] + log_weights[k])
        for k in range(start[r], start[r + 1]):
            shares[k] = math.exp(eta[members[k]] + offset[members[k]] + log_weights[k] - top)
            total += shares[k]
        value += partly[r] * math.log(total)
        for k in range(start[r], start[r + 1]):
            i, shares[k] = members[k], partly[r] * shares[k] / total
            if shares[k]:
                counts[i] += shares[k]
                value -= shares[k] * (eta[i] + offset[i] - top)
    value += multinomial(data, counts, eta, curvature)
    if len(curvature):
        for r in range(len(partly)):
            for k in range(start[r], start[r + 1]):
                curvature[members[k]] -= shares[k]
                curvature[2 * len(eta) + k] = shares[k] / math.sqrt(partly[r])
    return value
