"""The product multinomial: Poisson counts with the flat stratum parameters φ integrated out."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ...arrays import Floats, Ints
from ...kernels.algebra import exp_nonpositive
from ...kernels.compile import Lists, Packed, inlined, integers, reals, routine, slots
from ...kernels.target import EVALUATE, CompiledLikelihood
from ...table.cells import Cells, padded_groups
from ..parts import Likelihood, Tensor

MULTINOMIAL = slots("counts offset totals stratum runs members constant")


@dataclass(frozen=True, eq=False)
class Multinomial(Likelihood):
    """Over the observed cells. Structural zeros and unobserved cells take no part."""

    @classmethod
    def suits(cls, cells: Cells) -> bool:
        return cls is Multinomial

    def compile(self, order: Ints) -> CompiledLikelihood:
        cells = self.cells
        counts = np.where(cells.observed, cells.counts, 0.0)
        offset = np.where(cells.observed, cells.offset, -np.inf)
        constant = gammaln(cells.totals + 1.0).sum() - gammaln(counts[counts > 1] + 1).sum()
        arrays, strata = self._arrays(order, counts, offset, cells.totals.astype(float), constant)
        data = MULTINOMIAL.pack(**arrays)
        return CompiledLikelihood(data, _multinomial, strata, -np.ones(len(cells.strata)))

    def _arrays(
        self, order: Ints, counts: Floats, offset: Floats, totals: Floats, constant: float
    ) -> tuple[dict, Lists]:
        """What `multinomial` reads, and the cells of each stratum."""
        stratum = np.maximum(self.cells.stratum, 0)[order]
        runs = np.flatnonzero(np.diff(stratum, prepend=-1, append=-1))
        strata = Lists.grouping(stratum, len(totals))
        by_cell = {"counts": counts[order], "offset": offset[order], "stratum": stratum}
        by_stratum = {"totals": totals, "runs": runs, "members": strata.items}
        return {**by_cell, **by_stratum, "constant": constant}, strata

    def observe(self, eta: Tensor, poisson: bool) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        cells, model = self.cells, pm.modelcontext(None)
        if poisson:
            seen, mu = np.flatnonzero(cells.observed), declare_mu(cells, eta)
            declare_pi(cells, eta)
            model.add_coord("observed_cell", seen)
            counts = as_observed(cells.counts[seen])
            pm.Poisson("y", mu[pt.constant(seen)], observed=counts, dims="observed_cell")
            return
        layout = cells.observed_by_stratum
        shares = pt.where(layout >= 0, declare_pi(cells, eta)[pt.constant(layout)], 0)
        model.add_coord("stratum_cell", np.arange(layout.shape[1]))
        pm.Multinomial(
            "y",
            pt.constant(cells.totals),
            shares / shares.sum(axis=1, keepdims=True) if cells.hidden.any() else shares,
            observed=as_observed(np.where(layout >= 0, cells.counts[layout], 0)),
            dims=("stratum", "stratum_cell"),
        )


def as_observed(counts: Ints) -> Floats:
    """Counts as floats, since PyMC casts observed integers to 32 bits or fewer."""
    import pytensor

    if (counts.astype(pytensor.config.floatX) != counts).any():
        raise ValueError(
            f"Under floatX={pytensor.config.floatX}, PyMC would round a count of "
            f"{counts.max():,}. Set pytensor.config.floatX = 'float64'."
        )
    return counts.astype(float)


def declare_pi(cells: Cells, eta: Tensor) -> Tensor:
    """Add `pi` to the current PyMC model, and return it flat."""
    import pymc as pm
    import pytensor.tensor as pt

    layout = padded_groups(np.where(cells.possible, cells.stratum, -1), len(cells.strata))
    slot = np.zeros(len(cells.counts), int)
    slot[layout[layout >= 0]] = np.flatnonzero(layout >= 0)
    padded = eta[pt.constant(layout)] + np.where(layout >= 0, 0, -np.inf)
    pi = pt.where(cells.possible, pt.special.softmax(padded, axis=1).ravel()[pt.constant(slot)], 0)
    return pm.Deterministic("pi", pi.reshape(cells.shape), dims=cells.factors).ravel()


def declare_mu(cells: Cells, eta: Tensor) -> Tensor:
    """Add `phi` and `mu` to the current PyMC model, and return `mu` flat."""
    import pymc as pm
    import pytensor.tensor as pt

    phi = pm.Flat("phi", dims="stratum")
    mu = pt.where(cells.possible, pt.exp(eta + phi[pt.constant(np.maximum(cells.stratum, 0))]), 0)
    return pm.Deterministic("mu", mu.reshape(cells.shape), dims=cells.factors).ravel()


@routine(EVALUATE)
def _multinomial(data: Packed, eta: Floats, curvature: Floats) -> float:
    return multinomial(data, reals(data, MULTINOMIAL.counts), eta, curvature)


@inlined
def multinomial(data: Packed, counts: Floats, eta: Floats, curvature: Floats) -> float:
    """Works through runs of cells in one stratum, so that the inner loops vectorise."""
    offset, totals = reals(data, MULTINOMIAL.offset), reals(data, MULTINOMIAL.totals)
    stratum, runs = integers(data, MULTINOMIAL.stratum), integers(data, MULTINOMIAL.runs)
    work, value = np.empty(2 * len(totals)), reals(data, MULTINOMIAL.constant)[0]
    top, sums = work[: len(totals)], work[len(totals) :]
    for s in range(len(totals)):
        top[s], sums[s] = -np.inf, 0.0
    for r in range(len(runs) - 1):
        highest = top[stratum[runs[r]]]
        for i in range(np.uint64(runs[r]), np.uint64(runs[r + 1])):  # unsigned spares a check
            eta[i] += offset[i]
            if eta[i] > highest:
                highest = eta[i]
        top[stratum[runs[r]]] = highest
    for r in range(len(runs) - 1):
        highest, total = top[stratum[runs[r]]], 0.0
        for i in range(np.uint64(runs[r]), np.uint64(runs[r + 1])):
            shifted = eta[i] - highest
            value += counts[i] * shifted if counts[i] else 0.0
            eta[i] = exp_nonpositive(shifted)
            total += eta[i]
        sums[stratum[runs[r]]] += total
    for s in range(len(totals)):
        value -= totals[s] * math.log(sums[s])
        sums[s] = totals[s] / sums[s]
    if len(curvature):
        members, inverse_roots = integers(data, MULTINOMIAL.members), top
        for s in range(len(totals)):
            inverse_roots[s] = 1 / math.sqrt(totals[s])
        for k in range(len(eta)):
            cell = np.uint64(members[k])
            curvature[cell] = mean = eta[cell] * sums[np.uint64(stratum[cell])]
            curvature[len(eta) + k] = mean * inverse_roots[np.uint64(stratum[cell])]
    for r in range(len(runs) - 1):
        factor = sums[stratum[runs[r]]]
        for i in range(np.uint64(runs[r]), np.uint64(runs[r + 1])):
            eta[i] = counts[i] - factor * eta[i]
    return value
