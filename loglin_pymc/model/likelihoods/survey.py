"""A survey's likelihood, in which π is the population's.

The counts are effective ones, whose means differ from the population's by each cell's scale and by
the noise of the clusters. Both are in every model, so neither can pass for an association.
"""

from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Ints
from ...kernels.counts import draw_counts
from ...kernels.margins import log_sums
from ...table.cells import Cells
from ...table.survey import Survey
from ..parts import Comparison, Nuisance
from .partial import PartlyClassified

NOISE = "cluster_noise"


@dataclass(frozen=True, eq=False)
class Weighted(PartlyClassified):
    @classmethod
    def suits(cls, cells: Cells) -> bool:
        return cells.survey is not None

    @property
    def survey(self) -> Survey:
        assert self.cells.survey is not None
        return self.cells.survey

    @property
    def counts(self) -> Floats:
        return self.survey.effective

    @property
    def offset(self) -> Floats:
        return super().offset - np.log(self.survey.scale)

    @property
    def nuisance(self) -> list[Nuisance]:
        noise = self.survey.noise
        return [Nuisance(NOISE, "noise_direction", noise, 1.0)] if len(noise) else []

    @property
    def size(self) -> float:
        """The design's own size has left out the silent rows already."""
        return self.survey.size

    @property
    def statistics(self) -> list[Floats]:
        return [self.counts, np.sum(self.survey.noise**2, axis=1).astype(np.float32)]

    def sample_counts(self, log_pi: Floats, rng: np.random.Generator) -> Ints:
        return super().sample_counts(log_pi - np.log(self.survey.mean_weight), rng)

    def replicate(self, log_pi: Floats, means: Floats, rng: np.random.Generator) -> Floats:
        """The weighted table of a new sample, from new clusters."""
        cells, noise = self.cells, rng.standard_normal((len(log_pi), len(self.survey.noise)))
        counts = self._drawn(self._log_effective(log_pi, noise), rng) * self.survey.scale
        with np.errstate(divide="ignore"):
            sums = np.exp(log_sums(np.log(counts), cells.stratum, len(cells.strata)))
        return counts * (means / sums)[:, cells.stratum.clip(0)]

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
        counts = self._completed(self.counts, logs, rng)
        return Comparison(logs, counts, self._drawn(logs, rng), np.transpose(squares))

    def _log_effective(self, log_pi: Floats, noise: Floats) -> Floats:
        """The log means of the effective counts."""
        cells, logs = self.cells, log_pi + self.offset + noise @ self.survey.noise
        sums = log_sums(logs, cells.stratum, len(cells.strata))
        return logs + (np.log(self.totals) - sums)[:, cells.stratum.clip(0)]

    def _drawn(self, log_means: Floats, rng: np.random.Generator) -> Floats:
        cells, pieces = self.cells, np.rint(self.totals).clip(1).astype(np.int64)
        counts = draw_counts(log_means, cells.observed_by_stratum, pieces, rng)
        return counts * (self.totals / pieces)[cells.stratum.clip(0)]
