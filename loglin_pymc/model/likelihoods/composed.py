"""The likelihood of a table: a family, seen through the observations' map, under the design."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import xlogy

from ...arrays import Floats, Ints
from ...kernels.counts import draw_counts
from ...kernels.target import CompiledLikelihood
from ...table.cells import Cells
from ...table.observations import saturated_fit
from ..latent.likelihood import LocallyIndependent
from ..parts import Comparison, Draws, Likelihood, Nuisance, Tensor
from .censored import CensoredPoisson
from .estimated import Estimated
from .multinomial import Multinomial
from .samples import UNMOVED, Moved, Sample, Simple, Weighted, completed
from .summed import Summed


def likelihood_of(cells: Cells, moved: Moved = UNMOVED) -> Likelihood:
    """The one that the factories and `average` use. `Table` refuses the other combinations."""
    if cells.latent and not cells.grid.listed:
        return LocallyIndependent(cells)
    sample = Weighted(cells, cells.design, moved) if cells.design else Simple(cells)
    if cells.censored.any():
        return Composed(cells, CensoredPoisson(cells), sample)
    family = Multinomial(cells, sample)
    if chances := cells.observations.chances:
        return Composed(cells, Estimated(Summed(family), chances), sample)
    return Composed(cells, Summed(family) if len(cells.codes) else family, sample)


class Family(Protocol):
    """A density of counts. Its members are as in `Likelihood`."""

    @property
    def is_concave(self) -> bool: ...

    @property
    def nuisance(self) -> list[Nuisance]: ...

    def compile(self, order: Ints) -> CompiledLikelihood: ...

    def observe(self, eta: Tensor, poisson: bool) -> None: ...


@dataclass(frozen=True, eq=False)
class Composed(Likelihood):
    family: Family
    sample: Sample

    @classmethod
    def from_dataset(cls, data: object, cells: Cells) -> Any:
        return likelihood_of(cells)

    def on(self, cells: Cells) -> Likelihood:
        return likelihood_of(cells)

    @property
    def is_concave(self) -> bool:
        return self.family.is_concave

    @property
    def nuisance(self) -> list[Nuisance]:
        return self.family.nuisance

    @property
    def size(self) -> float:
        return self.sample.size

    @property
    def statistics(self) -> list[Floats]:
        seen = self.cells.observations
        return self.sample.statistics + ([seen.map.data] if seen.mechanism else [])

    def compile(self, order: Ints) -> CompiledLikelihood:
        return self.family.compile(order)

    def observe(self, eta: Tensor, poisson: bool) -> None:
        self.family.observe(eta, poisson)

    def deviance(self, fitted: Floats) -> float:
        if self.cells.simple:
            return super().deviance(fitted)
        counts, fits = self.sample.counts, self.cells.observations.map
        saturated = saturated_fit(counts, fits, np.where(self.cells.observed, 1e-12, 0), 1e-7)
        best, own = (xlogy(counts, np.r_[m, fits @ m]).sum() for m in (saturated, fitted))
        return float(2 * (best - own))

    def sample_counts(
        self, log_pi: Floats, nuisance: dict[str, Floats], rng: np.random.Generator
    ) -> Ints:
        seen, logs = self.cells.observations, log_pi + self.sample.log_inclusion
        counts = completed(self.cells, seen.by_cell, seen.counts, logs, nuisance, rng)
        return counts.astype(np.int64, copy=False)

    def prior_counts(self, log_pi: Floats, rng: np.random.Generator) -> Ints:
        return draw_counts(log_pi, self.cells.observed_by_stratum, self.cells.totals, rng)

    def replicate(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        return self.sample.replicate(draws, rng)

    def replicate_counts(self, draws: Draws, rng: np.random.Generator) -> np.ndarray | None:
        if isinstance(self.sample, Weighted) and not self.cells.partial:
            return self.sample.respondents(draws, rng)
        return super().replicate_counts(draws, rng)

    def compare(
        self,
        log_means: Floats,
        replicates: Floats,
        nuisance: dict[str, Floats],
        rng: np.random.Generator,
    ) -> Comparison:
        return self.sample.compare(log_means, replicates, nuisance, rng)
