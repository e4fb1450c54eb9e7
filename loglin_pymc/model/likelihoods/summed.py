"""Coded rows, such as those that lack an answer. Each adds log Σ m(row, cell) π(cell)."""

import math
from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Ints
from ...kernels.compile import Lists, Packed, integers, reals, routine, slots
from ...kernels.target import EVALUATE, CompiledLikelihood
from ..parts import Nuisance, Tensor
from .multinomial import MULTINOMIAL, Multinomial, log_sums, multinomial

_AT = slots(" ".join([*MULTINOMIAL._fields, "partly", "start", "fits", "log_weights"]))


@dataclass(frozen=True, eq=False)
class Summed:
    """A family seen through the observations' map."""

    family: Multinomial

    is_concave = False

    @property
    def nuisance(self) -> list[Nuisance]:
        return self.family.nuisance

    def compile(self, order: Ints) -> CompiledLikelihood:
        (arrays, strata), fits = self.family.arrays(order), self.family.cells.observations.map
        partly = self.family.sample.counts[len(order) :]
        rows = Lists(fits.indptr, np.argsort(order)[fits.indices])
        groups = Lists(
            np.r_[strata.start, strata.start[-1] + rows.start[1:]], np.r_[strata.items, rows.items]
        )
        signs = np.r_[-np.ones(len(strata.start) - 1), np.ones(len(partly))]
        data = _AT.pack(
            **arrays,
            partly=partly,
            start=rows.start,
            fits=rows.items,
            log_weights=np.log(fits.data),
        )
        return CompiledLikelihood(data, _summed, groups, signs)

    def observe(self, eta: Tensor, poisson: bool) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        (value, eta), fits = self.family.potential(eta, poisson), self.family.cells.observations.map
        sums = log_sums(eta[pt.constant(fits.indices)] + np.log(fits.data), fits.tocoo().row)
        pm.Potential("y", value + sums @ self.family.sample.counts[fits.shape[1] :])


@routine(EVALUATE)
def _summed(data: Packed, eta: Floats, curvature: Floats) -> float:
    """The likelihood of the table that shares out each row, plus the entropy of the shares."""
    counts, offset = reals(data, _AT.counts).copy(), reals(data, _AT.offset)
    partly, log_weights = reals(data, _AT.partly), reals(data, _AT.log_weights)
    start, members = integers(data, _AT.start), integers(data, _AT.fits)
    shares, value = np.empty(len(members)), 0.0
    for r in range(len(partly)):
        top, total = -np.inf, 0.0
        for k in range(start[r], start[r + 1]):
            top = max(top, eta[members[k]] + offset[members[k]] + log_weights[k])
        for k in range(start[r], start[r + 1]):
            shares[k] = math.exp(eta[members[k]] + offset[members[k]] + log_weights[k] - top)
            total += shares[k]
        value += partly[r] * math.log(total)
        for k in range(start[r], start[r + 1]):
            i, shares[k] = members[k], shares[k] / total
            if shares[k]:
                counts[i] += partly[r] * shares[k]
                value -= partly[r] * shares[k] * (eta[i] + offset[i] - top)
    value += multinomial(data, counts, eta, curvature)
    if len(curvature):
        for r in range(len(partly)):
            for k in range(start[r], start[r + 1]):
                curvature[members[k]] -= partly[r] * shares[k]
                curvature[2 * len(eta) + k] = math.sqrt(partly[r]) * shares[k]
    return value
