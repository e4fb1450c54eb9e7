"""Rows that lack some answers, at random. Each adds the log of the sum of π over its cells."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, xlogy

from ...arrays import Floats, Ints
from ...kernels.compile import Lists, Packed, integers, reals, routine, slots
from ...kernels.counts import draw_counts
from ...kernels.target import EVALUATE, CompiledLikelihood
from ...table.cells import Cells
from ...table.partial import saturated_fit
from ..parts import Comparison, Tensor
from .multinomial import MULTINOMIAL, Multinomial, declare_mu, declare_pi, multinomial

_AT = slots(" ".join([*MULTINOMIAL._fields, "partly", "start", "fits"]))


@dataclass(frozen=True, eq=False)
class PartlyClassified(Multinomial):
    """Given which answers each unit lacks, whose chance is taken to say nothing more of π."""

    @classmethod
    def suits(cls, cells: Cells) -> bool:
        return bool(cells.partial)

    @property
    def counts(self) -> Floats:
        """By class: the cells, and then the partly known rows."""
        return self.cells.by_class

    @property
    def offset(self) -> Floats:
        """What the likelihood adds to η, and π does not."""
        return np.where(self.cells.possible, 0.0, -np.inf)

    @property
    def totals(self) -> Floats:
        return np.bincount(self.cells.class_stratum, self.counts)

    @property
    def size(self) -> float:
        return super().size - self.cells.by_class[self.cells.silent].sum()

    @property
    def statistics(self) -> list[Floats]:
        return [self.counts]

    @property
    def _constant(self) -> float:
        """A multinomial coefficient for each stratum and pattern of missing answers."""
        cells = self.cells
        pattern = np.r_[np.zeros(len(cells.counts), int), cells.partial.pattern]
        group = np.unique(pattern * len(cells.strata) + cells.class_stratum, return_inverse=True)[1]
        return gammaln(np.bincount(group, self.counts) + 1).sum() - gammaln(self.counts + 1).sum()

    def compile(self, order: Ints) -> CompiledLikelihood:
        whole, partly = np.split(self.counts, [len(order)])
        arrays, strata = self._arrays(order, whole, self.offset, self.totals, self._constant)
        rows = Lists(self.cells.fits.indptr, np.argsort(order)[self.cells.fits.indices])
        groups = Lists(
            np.r_[strata.start, strata.start[-1] + rows.start[1:]], np.r_[strata.items, rows.items]
        )
        signs = np.r_[-np.ones(len(self.totals)), np.ones(len(partly))]
        data = _AT.pack(**arrays, partly=partly, start=rows.start, fits=rows.items)
        return CompiledLikelihood(data, _partly_classified, groups, signs)

    def observe(self, eta: Tensor, poisson: bool) -> None:
        """The data are no draw from one of PyMC's distributions, so `y` is a potential."""
        import pymc as pm
        import pytensor.tensor as pt

        cells, fits = self.cells, self.cells.fits
        value = pt.constant(self._constant, dtype="float64")
        if poisson:  # the totals inform φ, and nothing else
            means = pt.zeros(len(cells.strata), "float64")[cells.stratum.clip(0)].inc(
                declare_mu(cells, eta)
            )
            value += (cells.totals * pt.log(means) - means - gammaln(cells.totals + 1)).sum()
        declare_pi(cells, eta)
        for block in self.nuisance:
            pm.modelcontext(None).add_coord(block.dim, np.arange(len(block.columns)))
            eta = eta + pm.Normal(block.name, tau=block.precision, dims=block.dim) @ block.columns
        eta = eta + np.where(cells.possible, self.offset, 0)

        def log_sums(members: Ints, group: Ints) -> Tensor:
            """Each sum is taken about the mean of its logs, so that it cannot underflow."""
            zeros, logs = pt.zeros(group.max() + 1, "float64"), eta[pt.constant(members)]
            centre = zeros[group].inc(logs) / np.bincount(group)
            return centre + pt.log(zeros[group].inc(pt.exp(logs - centre[group])))

        whole, partly = np.split(self.counts, [len(cells.counts)])
        live = np.flatnonzero(cells.possible)
        value += eta @ whole - log_sums(live, cells.stratum[live]) @ self.totals
        if cells.partial:
            value += log_sums(fits.indices, fits.tocoo().row) @ partly
        pm.Potential("y", value)

    def deviance(self, fitted: Floats) -> float:
        cells = self.cells
        saturated = saturated_fit(self.counts, cells.fits, np.where(cells.possible, 1e-12, 0), 1e-7)
        best, own = (
            xlogy(self.counts, np.r_[m, cells.fits @ m]).sum() for m in (saturated, fitted)
        )
        return float(2 * (best - own))

    def sample_counts(self, log_pi: Floats, rng: np.random.Generator) -> Ints:
        return self._completed(self.cells.by_class, log_pi, rng).astype(np.int64)

    def compare(
        self,
        log_means: Floats,
        replicates: Floats,
        nuisance: dict[str, Floats],
        rng: np.random.Generator,
    ) -> Comparison:
        """Each draw completes the table afresh, as in Gelman and others (2005)."""
        plain = super().compare(log_means, replicates, nuisance, rng)
        return plain._replace(counts=self._completed(self.counts, log_means, rng))

    def _completed(self, by_class: Floats, log_shares: Floats, rng: np.random.Generator) -> Floats:
        """By draw and cell, with the partly known rows dealt among their cells."""
        fits, (whole, partly) = self.cells.fits, np.split(by_class, [log_shares.shape[1]])
        counts, sizes = np.tile(whole, (len(log_shares), 1)), np.diff(fits.indptr)
        pieces, pattern = np.rint(partly).clip(1).astype(np.int64), self.cells.partial.pattern
        for each in np.unique(pattern):  # rows of one pattern share no cell
            rows = np.flatnonzero(pattern == each)
            members, width = fits[rows].indices, sizes[rows].max()
            layout = np.full((len(rows), width), -1)
            layout[np.arange(width, 0, -1) <= sizes[rows, None]] = np.arange(len(members))
            dealt = draw_counts(log_shares[:, members], layout, pieces[rows], rng)
            counts[:, members] += dealt * np.repeat(partly[rows] / pieces[rows], sizes[rows])
        return counts


@routine(EVALUATE)
def _partly_classified(data: Packed, eta: Floats, curvature: Floats) -> float:
    """The likelihood of the table that shares out each row, plus the entropy of the shares."""
    counts, offset = reals(data, _AT.counts).copy(), reals(data, _AT.offset)
    partly = reals(data, _AT.partly)
    start, members = integers(data, _AT.start), integers(data, _AT.fits)
    shares, value = np.empty(len(members)), 0.0
    for r in range(len(partly)):
        top, total = -np.inf, 0.0
        for k in range(start[r], start[r + 1]):
            top = max(top, eta[members[k]] + offset[members[k]])
        for k in range(start[r], start[r + 1]):
            shares[k] = math.exp(eta[members[k]] + offset[members[k]] - top)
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
