"""The product multinomial: Poisson counts with the flat stratum parameters φ integrated out."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ...arrays import Floats, Ints
from ...kernels.algebra import exp_nonpositive
from ...kernels.compile import Lists, Packed, inner, integers, reals, routine, slots
from ...kernels.target import EVALUATE, CompiledLikelihood
from ...table.cells import Cells
from ...table.grid import cell_labels, observed_name, padded_groups
from ..parts import Nuisance, Tensor
from .samples import Sample

MULTINOMIAL = slots("counts offset totals stratum runs members constant")


@dataclass(frozen=True, eq=False)
class Multinomial:
    """Over the observed cells. Structural zeros and unobserved cells take no part."""

    cells: Cells
    sample: Sample

    is_concave = True

    @property
    def nuisance(self) -> list[Nuisance]:
        return self.sample.nuisance

    @property
    def constant(self) -> float:
        """A multinomial coefficient for each stratum, and pattern of missing answers in it."""
        cells, counts, seen = self.cells, self.sample.counts, self.cells.observations
        whole, partly = np.split(counts, [cells.grid.size])
        stratum = cells.stratum.clip(0)
        row_stratum = stratum[seen.map.indices[seen.map.indptr[:-1]]]
        group = np.unique(seen.pattern * len(cells.strata) + row_stratum, return_inverse=True)[1]
        sizes = np.r_[np.bincount(stratum, whole), np.bincount(group, partly)]
        return gammaln(sizes + 1).sum() - gammaln(counts[(counts > 0) & (counts != 1)] + 1).sum()

    def compile(self, order: Ints) -> CompiledLikelihood:
        arrays, strata = self.arrays(order)
        signs = -np.ones(len(self.cells.strata))
        return CompiledLikelihood(MULTINOMIAL.pack(**arrays), _multinomial, strata, signs)

    def arrays(self, order: Ints) -> tuple[dict, Lists]:
        """What `multinomial` reads, and the cells of each stratum."""
        cells, counts = self.cells, self.sample.counts
        offset = np.where(cells.observed, cells.offset + self.sample.offset, -np.inf)
        stratum = np.maximum(cells.stratum, 0)[order]
        runs = np.flatnonzero(np.diff(stratum, prepend=-1, append=-1))
        strata = Lists.grouping(stratum, len(cells.strata))
        by_cell = {"counts": counts[order], "offset": offset[order], "stratum": stratum}
        by_stratum = {"totals": cells.by_stratum(counts), "runs": runs, "members": strata.items}
        return {**by_cell, **by_stratum, "constant": self.constant}, strata

    def potential(self, eta: Tensor, poisson: bool) -> tuple[Tensor, Tensor]:
        """The log likelihood less the coded rows' own sums, and the log rates that those take."""
        import pymc as pm
        import pytensor.tensor as pt

        cells, counts = self.cells, self.sample.counts
        value = pt.constant(self.constant + self.sample.moved.log_jacobian, dtype="float64")
        if poisson:  # the totals inform φ, and nothing else
            means = pt.zeros(len(cells.strata), "float64")[cells.stratum.clip(0)].inc(
                declare_mu(cells, eta) * cells.observed
            )
            value += (cells.totals * pt.log(means) - means - gammaln(cells.totals + 1)).sum()
        declare_pi(cells, eta)
        for block in self.nuisance:
            pm.modelcontext(None).add_coord(block.dim, np.arange(len(block.columns)))
            eta = eta + pm.Normal(block.name, tau=block.precision, dims=block.dim) @ block.columns
        eta = eta + np.where(cells.possible, self.sample.offset, 0) + self.sample.moved.change
        live = np.flatnonzero(cells.observed)
        normalisers = log_sums(eta[pt.constant(live)], cells.stratum[live])
        return value + eta @ counts[: cells.grid.size] - normalisers @ cells.by_stratum(counts), eta

    def observe(self, eta: Tensor, poisson: bool) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        cells, model = self.cells, pm.modelcontext(None)
        if not cells.simple:  # the data are no draw from one of PyMC's distributions
            pm.Potential(observed_name(self.cells.levels), self.potential(eta, poisson)[0])
            return
        if poisson:
            declare_poisson(cells, eta)
            return
        layout = cells.observed_by_stratum
        shares = pt.where(layout >= 0, declare_pi(cells, eta)[pt.constant(layout)], 0)
        model.add_coord("stratum_cell", np.arange(layout.shape[1]))
        pm.Multinomial(
            observed_name(self.cells.levels),
            pt.constant(cells.totals),
            shares / shares.sum(axis=1, keepdims=True) if cells.hidden.any() else shares,
            observed=as_observed(np.where(layout >= 0, cells.counts[layout], 0)),
            dims=("stratum", "stratum_cell"),
        )


def log_sums(logs: Tensor, group: Ints) -> Tensor:
    """Each group's sum is taken about the mean of its logs, so that it cannot underflow."""
    import pytensor.tensor as pt

    zeros = pt.zeros(group.max() + 1, "float64")
    centre = zeros[group].inc(logs) / np.bincount(group)
    return centre + pt.log(zeros[group].inc(pt.exp(logs - centre[group])))


def declare_poisson(cells: Cells, eta: Tensor) -> Tensor:
    """Add `phi`, `mu`, `pi` and the observed cells' `y` to the current model. Returns `mu` flat."""
    import pymc as pm
    import pytensor.tensor as pt

    seen, mu = np.flatnonzero(cells.observed), declare_mu(cells, eta)
    declare_pi(cells, eta)
    pm.modelcontext(None).add_coord("observed_cell", cell_labels(cells.levels, seen))
    counts = as_observed(cells.counts[seen])
    pm.Poisson(
        observed_name(cells.levels), mu[pt.constant(seen)], observed=counts, dims="observed_cell"
    )
    return mu


def as_observed(counts: Ints | Floats) -> Floats:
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


@inner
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
