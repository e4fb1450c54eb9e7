"""The posterior of a table that lists its cells, a few draws at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Self

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, Seed
from ..infer.diagnostics import mcse
from ..kernels.margins import log_sums
from ..model.allowance import ALLOWANCE
from ..model.likelihoods.composed import likelihood_of
from ..model.likelihoods.samples import NOISE, WORKING
from ..model.model import Model
from ..model.parts import Comparison, Draws, Likelihood
from ..randomness import generator, seeds
from ..table.cells import Cells
from ..table.chances import THETA
from ..table.grid import RANDOM_OFFSET
from ..table.latent import without_latent
from .cells import Reduction, margin_index
from .draws import DrawGroup
from .fit import DISCREPANCIES, FitCheck, compare_counts

_MOST_VALUES = 2**20  # draws times cells, beyond which a margin is reduced chunk by chunk


class NoReplicates(ValueError):
    """The likelihood does not say how to draw a new table."""


class TablePosterior:
    """It implements `Margins`. `map` and `mean` serve the summaries that need every cell.

    `shares` has draws of each cell's probability, or of its count in a population. Without them
    the `model` gives them from `beta`. A margin of a questionnaire has no model.
    """

    def __init__(
        self, cells: Cells, draws: DrawGroup, shares: Floats | None, model: Model | None = None
    ) -> None:
        self.cells, self.draws, self.shares, self.model = cells, draws, shares, model
        self._margins: dict[tuple[str, ...], Floats] = {}

    @classmethod
    def of(cls, model: Model, draws: DrawGroup) -> Self:
        return cls(model.cells, draws, draws.rows("pi") if "pi" in draws.data else None, model)

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.model.likelihood if self.model else likelihood_of(self.cells)

    def log_margin(self, factors: Sequence[str], reduction: Reduction | None = None) -> Floats:
        cells, key = self.cells, tuple(f for f in self.cells.factors if f in factors)
        index, shape = margin_index(cells, key)
        axes, size = [0, *(1 + key.index(factor) for factor in factors)], prod(shape)
        weighed = len(cells.strata) > 1 and "population" not in self.draws.data
        weights = np.log(cells.stratum_sizes)[np.maximum(cells.stratum, 0)]

        def collapse(chunk: Chunk) -> Floats:
            logs = chunk.log_pi + weights if weighed else chunk.log_pi
            return (logs if size == len(index) else log_sums(logs, index, size)).reshape(-1, *shape)

        if reduction and len(self.draws) * size > _MOST_VALUES:
            parts = self.map(lambda chunk: reduction(collapse(chunk).transpose(axes)), "Summing")
            return np.concatenate(parts)
        if key not in self._margins:
            self.draws.check_size(size)
            self._margins[key] = np.concatenate(self.map(collapse, "Summing"))
            self._margins[key].flags.writeable = False
        logs = self._margins[key].transpose(axes)
        return reduction(logs) if reduction else logs

    def log_means(self, factors: Sequence[str], random_seed: Seed = 0) -> Floats:
        """As `log_margin`, but on the scale of the counts, with the doubt about their total."""
        index, shape = margin_index(self.cells, factors)
        self.draws.check_size(size := prod(shape))
        parts = self.map(lambda c: log_sums(c.log_means, index, size), "Summing", random_seed)
        return np.concatenate(parts).reshape(-1, *shape)

    def log_exposure(self, factors: Sequence[str]) -> Floats:
        index, shape = margin_index(self.cells, factors)
        index = np.where(self.cells.possible, index, -1)
        return log_sums(self.cells.offset[None], index, prod(shape)).reshape(shape)

    def exposure_drift(self, factors: Sequence[str]) -> Floats | float:
        """By draw: how far a random offset puts a margin from `log_exposure`, which is its mean."""
        if RANDOM_OFFSET not in self.draws.data:
            return 0.0
        (index, shape), offsets = margin_index(self.cells, factors), self.draws.rows(RANDOM_OFFSET)
        index = np.where(self.cells.possible, index, -1)
        logs = log_sums(np.array(offsets, float, order="C"), index, prod(shape)).reshape(-1, *shape)
        return np.subtract(
            logs, self.log_exposure(factors), np.zeros_like(logs), where=logs > -np.inf
        )

    def over_rows(self, factors: Sequence[str]) -> None:
        return None  # every margin can be listed

    def table(self, factors: Sequence[str]) -> Self:
        return self

    def log_rows(self) -> Floats:
        seen = np.flatnonzero(self.cells.observations.by_class)
        return np.concatenate(self.map(lambda chunk: chunk.log_classes()[:, seen], "Scoring"))

    def observed(self) -> "TablePosterior":
        """The posterior of the table without its latent factor, if it has one."""
        if not self.cells.latent:
            return self
        shape = -1, self.cells.grid.size // self.cells.shape[-1], self.cells.shape[-1]
        parts = self.map(lambda chunk: np.exp(chunk.log_pi).reshape(shape).sum(axis=2), "Summing")
        return TablePosterior(without_latent(self.cells), self.draws, np.concatenate(parts))

    def check_fit(self, random_seed: Seed) -> FitCheck:
        if self.cells.latent:
            return self.observed().check_fit(random_seed)
        cells, seen = self.cells, np.flatnonzero(self.cells.observed)
        discrepancies = np.empty((len(self.draws), 2, len(DISCREPANCIES)))

        def check(chunk: Chunk) -> Floats:
            log_means, counts, replicates, squares = (
                np.require(part, float, ["C", "W"]) for part in chunk.comparison()
            )
            by_cell = np.empty((len(squares), 2, len(seen)))
            totals = compare_counts(seen, log_means, counts, replicates, by_cell)
            discrepancies[chunk.rows] = totals + squares[..., None]
            np.exp(chunk.log_means.take(seen, axis=1), out=by_cell[:, 1])
            return by_cell

        by_cell = np.full((2, len(cells.counts)), np.nan)
        by_cell[:, seen] = self.mean(check, "Replicating", random_seed)[0]
        observed, replicated = discrepancies.transpose(1, 0, 2)
        exceeds = self.draws.by_chain(replicated >= observed * (1 - 1e-12))
        p_values = pd.DataFrame(
            {
                "p_value": exceeds.mean(axis=(0, 1)),
                "mcse": np.maximum(mcse(exceeds), 1 / len(self.draws)),
                "observed": observed.mean(axis=0),
                "replicated": replicated.mean(axis=0),
            },
            pd.Index(DISCREPANCIES, name="discrepancy"),
        )
        return FitCheck(
            p_values,
            cells.grid.labelled(by_cell[0], "residual"),
            cells.grid.labelled(by_cell[1], "expected"),
        )

    def reader(self, random_seed: Seed) -> Callable[[slice], "Chunk"]:
        draws, seed, stored = self.draws, seeds(generator(random_seed), 1)[0], self.shares
        blocks = (
            {"phi", ALLOWANCE, WORKING, RANDOM_OFFSET, *self.model.layout}
            if self.model
            else [NOISE]
        )
        model = self.model if "beta" in draws.data else None
        parameters = {block: draws.rows(block) for block in blocks if block in draws.data}

        def read(rows: slice) -> Chunk:
            own, sums = {name: values[rows] for name, values in parameters.items()}, None
            if model:
                own["beta"] = np.array(own["beta"], float, order="C")
            # A stored probability may have underflowed, and then the coefficients know better.
            if model and (stored is None or (stored[rows] <= 1e-300)[:, self.cells.possible].any()):
                log_pi, sums = model.log_probabilities(own["beta"], own)
            else:
                assert stored is not None
                with np.errstate(divide="ignore"):
                    log_pi = np.log(stored[rows], order="C", dtype=float)
            return Chunk(rows, log_pi, np.random.default_rng([seed, rows.start]), self, own, sums)

        return read

    def map[T](
        self, function: Callable[["Chunk"], T], label: str, random_seed: Seed = 0
    ) -> list[T]:
        """Apply a function to each chunk of draws."""
        read = self.reader(random_seed)
        return self.draws.map(lambda rows: function(read(rows)), len(self.cells.counts), label)

    def mean(
        self, function: Callable[["Chunk"], Floats], label: str, random_seed: Seed = 0
    ) -> tuple[Floats, Floats]:
        """The mean over draws of a function of the chunks, and its standard error."""
        read = self.reader(random_seed)
        return self.draws.mean(lambda rows: function(read(rows)), len(self.cells.counts), label)


@dataclass(frozen=True)
class Chunk:
    """A few draws of every cell, with random numbers of their own."""

    rows: slice
    log_pi: Floats  # or a predicted population's log counts
    rng: np.random.Generator
    _table: TablePosterior
    _parameters: dict[str, Floats]
    _normalisers: Floats | None  # of each stratum, if `log_pi` came from `beta`

    @cached_property
    def _log_totals(self) -> tuple[Floats, Floats]:
        """By draw and stratum: the logs of the observed cells' mean total, and of their share."""
        cells, model = self._table.cells, self._table.model
        seen = log_sums(self.log_pi, np.where(cells.observed, cells.stratum, -1), len(cells.strata))
        if cells.fixed is not None:
            return np.broadcast_to(np.log(cells.stratum_sizes), seen.shape), seen
        if model and {"phi", "beta"} <= set(self._parameters):
            if (sums := self._normalisers) is None:
                own = self._parameters
                sums = model.log_probabilities(own["beta"], own)[1]
            return self._parameters["phi"] + sums + seen, seen
        if cells.censored.any():
            raise ValueError("Censored cells need draws of `phi` and `beta`. Sample with both.")
        return np.log(self.rng.gamma(cells.totals, size=seen.shape)), seen  # whatever the model

    @cached_property
    def log_means(self) -> Floats:
        totals, seen = self._log_totals
        return self.log_pi + (totals - seen).take(self._table.cells.stratum, axis=1, mode="clip")

    @property
    def allowance(self) -> Floats | float:
        """What `log_means` of the unobserved cells have beyond the model's own."""
        return self._parameters.get(ALLOWANCE, 0.0)

    def replicates(self) -> np.ndarray:
        """New counts for the observed cells, under the table's design."""
        likelihood = self._table.likelihood
        draws = Draws(self.log_pi, np.exp(self._log_totals[0]), self._log_rates)
        if (counts := likelihood.replicate(draws, self.rng)) is None:
            raise NoReplicates(
                f"That needs replicated tables, and {type(likelihood).__name__} does not say how "
                "to draw them. Give it a `replicate` method."
            )
        return counts

    def _log_rates(self) -> Floats:
        if not (model := self._table.model) or set(model.layout) - set(self._parameters):
            raise ValueError("This likelihood's replicates need draws of all its parameters.")
        return model.log_rates(self._parameters)

    def comparison(self) -> Comparison:
        likelihood, model, logs = self._table.likelihood, self._table.model, self.log_means
        if model and WORKING in self._parameters:  # the draws that go with the clusters' noise
            logs = model.log_probabilities(self._parameters[WORKING])[0]
        return likelihood.compare(logs, self.replicates(), self._parameters, self.rng)

    def sample_counts(self) -> Ints:
        """The sample's own counts, with any missing answers drawn."""
        return self._table.likelihood.sample_counts(self.log_pi, self._parameters, self.rng)

    def log_classes(self) -> Floats:
        """The log chance of each class, for a unit that was seen in its stratum."""
        cells, seen = self._table.cells, self._table.cells.observations
        sums = log_sums(self.log_pi, np.where(cells.observed, cells.stratum, -1), len(cells.strata))
        logs = self.log_pi - sums[:, cells.stratum.clip(0)]
        entries = np.ascontiguousarray(
            logs[:, seen.map.indices] + seen.log_weights(self._parameters)
        )
        coded = log_sums(entries, seen.map.tocoo().row.astype(np.int64), len(seen.counts))
        if seen.chances and seen.chances.base is not None:
            logs += seen.chances.log_whole(self._parameters[THETA])
        return np.hstack([logs, coded])

    def log_shares(self, group: Ints) -> Floats:
        """The log of each cell's share of its group."""
        return self.log_pi - log_sums(self.log_pi, group, int(group.max()) + 1)[:, group]
