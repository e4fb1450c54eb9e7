"""What the design makes of the counts: those that a family scores, and those of a new sample.

A survey's counts are effective ones, whose means differ from the population's by each cell's scale
and by the noise of the clusters. Both are in every model, so neither can pass for an association.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Floats, Ints
from ...kernels.counts import draw_counts, replicate
from ...kernels.margins import log_sums
from ...table.cells import Cells
from ...table.design import Design
from ..parts import Comparison, Draws, Nuisance, Tensor

NOISE = "cluster_noise"
WORKING = "beta_working"  # draws of β under this likelihood, before the sandwich moves them

type Sample = Simple | Weighted


class Moved(NamedTuple):
    """What a graph adds to η in the likelihood alone, and the constant that keeps the evidence."""

    change: Tensor = 0.0
    log_jacobian: float = 0.0


UNMOVED = Moved()


@dataclass(frozen=True, eq=False)
class Simple:
    cells: Cells
    moved: Moved = UNMOVED

    offset = log_inclusion = 0.0

    @property
    def counts(self) -> Floats:
        """By class."""
        return self.cells.observations.by_class

    @property
    def nuisance(self) -> list[Nuisance]:
        return []

    @property
    def size(self) -> float:
        return self.cells.effective_size

    @property
    def statistics(self) -> list[Floats]:
        return [] if self.cells.simple else [self.counts]

    def replicate(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        return replicate(self.cells, draws.log_pi, draws.means, rng)

    def compare(
        self,
        log_means: Floats,
        replicates: Floats,
        nuisance: dict[str, Floats],
        rng: np.random.Generator,
    ) -> Comparison:
        """Each draw completes the table afresh, as in Gelman and others (2005)."""
        seen = self.cells.observations
        counts = completed(self.cells, seen.by_cell, seen.counts, log_means, nuisance, rng)
        return Comparison(log_means, counts, replicates, np.zeros((len(log_means), 2)))


@dataclass(frozen=True, eq=False)
class Weighted:
    cells: Cells
    design: Design
    moved: Moved = UNMOVED

    @property
    def offset(self) -> Floats:
        """What the likelihood adds to η, and π does not."""
        return -np.log(self.design.scale)

    @property
    def log_inclusion(self) -> Floats:
        """By cell: a unit's chance of being in the sample, up to a constant."""
        return -np.log(self.design.mean_weight)

    @property
    def counts(self) -> Floats:
        return self.design.effective

    @property
    def nuisance(self) -> list[Nuisance]:
        noise = self.design.noise
        return [Nuisance(NOISE, "noise_direction", noise, 1.0)] if len(noise) else []

    @property
    def size(self) -> float:
        """The design's own size has left out the silent rows already."""
        return self.design.size

    @property
    def statistics(self) -> list[Floats]:
        return [self.counts, np.sum(self.design.noise**2, axis=1).astype(np.float32)]

    def replicate(self, draws: Draws, rng: np.random.Generator) -> Floats:
        """The weighted table of a new sample, from new clusters."""
        cells, noise = self.cells, rng.standard_normal((len(draws.log_pi), len(self.design.noise)))
        counts = self._drawn(self._log_effective(draws.log_pi, noise), rng) * self.design.scale
        with np.errstate(divide="ignore"):
            sums = np.exp(log_sums(np.log(counts), cells.stratum, len(cells.strata)))
        return counts * (draws.means / sums)[:, cells.stratum.clip(0)]

    def respondents(self, draws: Draws, rng: np.random.Generator) -> Ints:
        """The unweighted table of a new sample, with the doubt about each cell's mean weight."""
        cells, design, shape = self.cells, self.design, draws.log_pi.shape
        doubt = np.sqrt((design.scale / design.mean_weight - 1).clip(0) / (cells.counts + 3))
        noise = rng.standard_normal((shape[0], len(design.noise))) @ design.noise
        logs = draws.log_pi + self.log_inclusion + noise + doubt * rng.standard_normal(shape)
        return draw_counts(logs, cells.observed_by_stratum, cells.totals, rng)

    def compare(
        self,
        log_means: Floats,
        replicates: Floats,
        nuisance: dict[str, Floats],
        rng: np.random.Generator,
    ) -> Comparison:
        """Effective counts, given the clusters' noise. That could hide misfit, so it counts too."""
        if self.nuisance and NOISE not in nuisance:
            raise ValueError(f"A check under clusters needs draws of `{NOISE}`. Sample with it.")
        noise = nuisance.get(NOISE, np.zeros((len(log_means), 0)))
        logs = self._log_effective(log_means, noise)
        squares = [(z**2).sum(axis=1) for z in (noise, rng.standard_normal(noise.shape))]
        whole, partly = np.split(self.counts, [logs.shape[1]])
        counts = completed(self.cells, whole, partly, logs, nuisance, rng)
        return Comparison(logs, counts, self._drawn(logs, rng), np.transpose(squares))

    def _log_effective(self, log_pi: Floats, noise: Floats) -> Floats:
        """The log means of the effective counts."""
        cells, logs = self.cells, log_pi + self.offset + noise @ self.design.noise
        sums = log_sums(logs, cells.stratum, len(cells.strata))
        return logs + (np.log(cells.by_stratum(self.counts)) - sums)[:, cells.stratum.clip(0)]

    def _drawn(self, log_means: Floats, rng: np.random.Generator) -> Floats:
        cells, totals = self.cells, self.cells.by_stratum(self.counts)
        pieces = np.rint(totals).clip(1).astype(np.int64)
        counts = draw_counts(log_means, cells.observed_by_stratum, pieces, rng)
        return counts * (totals / pieces)[cells.stratum.clip(0)]


def completed(
    cells: Cells,
    whole: np.ndarray,
    partly: np.ndarray,
    logs: Floats,
    nuisance: dict[str, Floats],
    rng: np.random.Generator,
) -> np.ndarray:
    """Counts by draw and cell, with each coded row's dealt among its cells by these log shares."""
    counts, pattern = np.broadcast_to(whole, logs.shape), cells.observations.pattern
    pieces = np.rint(partly).clip(1).astype(np.int64)
    weights, row = cells.observations.log_weights(nuisance), cells.observations.map.tocoo().row
    for each in np.unique(pattern):  # whose rows have about as many cells as each other
        rows = np.flatnonzero(pattern == each)
        fits = cells.observations.map[rows]
        sizes, entries = np.diff(fits.indptr), np.arange(fits.nnz)
        layout = np.full((len(rows), sizes.max()), -1)
        layout[np.arange(sizes.max(), 0, -1) <= sizes[:, None]] = entries
        shares = logs[:, fits.indices] + weights[:, pattern[row] == each]
        dealt = draw_counts(shares, layout, pieces[rows], rng)
        units = np.repeat(partly[rows] / pieces[rows], sizes)
        counts = counts + dealt @ csr_array(
            (units, (entries, fits.indices)), (fits.nnz, len(whole))
        )
    return counts
