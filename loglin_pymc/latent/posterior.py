"""The posterior of latent classes whose items have too many cells to list."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp, xlogy

from ..arrays import Floats, Seed
from ..errors import listing
from ..limits import MAX_MARGIN_CELLS, chunks
from ..model.latent.predictors import Classes
from ..model.model import Model
from ..posterior.cells import Reduction, margin_cells
from ..posterior.draws import DrawGroup
from ..posterior.fit import FitCheck
from ..posterior.table import TablePosterior
from ..randomness import generator
from ..workers import one_blas_thread

_CHECKED = 200  # draws
_REPLICATED = 3000  # units, past which the distribution of a deviance hardly changes


class ClassPosterior:
    """It implements `Margins`. Any margin is a sum over the classes of products of profiles."""

    def __init__(self, model: Model, draws: DrawGroup) -> None:
        assert isinstance(model.predictor, Classes)
        self.predictor, self.answers, self.draws = model.predictor, model.predictor.answers, draws
        self.cells = model.cells

    @cached_property
    def _profiles(self) -> Floats:
        return self.predictor.profiles(self.draws.rows("beta"))

    def _checked_shape(self, factors: Sequence[str]) -> list[int]:
        shape = [len(self.cells.levels[f]) for f in factors]
        if prod(shape) > MAX_MARGIN_CELLS:
            raise ValueError(
                f"The margin of {listing(factors, 5)} has too many cells: the limit is "
                f"{MAX_MARGIN_CELLS:,}. Name a few factors. Items are independent within a class, "
                "so adjust=[] gives a ratio of an item and the class."
            )
        return shape

    def _margin(self, factors: Sequence[str]) -> Floats:
        answers, levels = self.answers, self.cells.levels
        self.draws.check_size(prod(self._checked_shape(factors)))
        shares, *items = np.split(self._profiles, answers.ends[:-1], axis=2)
        axis = {f: 1 + k for k, f in enumerate(dict.fromkeys([*factors, *answers.groups]))}
        axis.setdefault(latent := self.cells.factors[-1], 1 + len(axis))
        shape = [len(levels[f]) for f in answers.groups]
        shares = (shares * answers.group_shares).reshape(*shares.shape[:2], *shape)
        operands: list = [shares, [0, axis[latent], *(axis[f] for f in answers.groups)]]
        for item, chances in zip(answers.items, items, strict=True):
            operands += [chances, [0, axis[latent], axis[item]]] if item in factors else []
        return np.einsum(*operands, [0, *(axis[f] for f in factors)])

    def log_margin(self, factors: Sequence[str], reduction: Reduction | None = None) -> Floats:
        with np.errstate(divide="ignore"):
            logs = np.log(self._margin(factors))
        return reduction(logs) if reduction else logs

    def log_exposure(self, factors: Sequence[str]) -> Floats:
        return np.zeros(self._checked_shape(factors))

    def over_rows(self, factors: Sequence[str]) -> None:
        return None

    def table(self, factors: Sequence[str]) -> TablePosterior:
        shares = self._margin([f for f in self.cells.factors if f in factors])
        cells = replace(self.cells, grid=replace(self.cells.grid, fixed=()))
        shares = shares.reshape(len(shares), -1)
        return TablePosterior(margin_cells(cells, factors), self.draws, shares)

    def log_rows(self) -> Floats:
        seen, logs = (
            self.answers.indicators(self.answers.slots),
            np.log(self._profiles.clip(1e-300)),
        )
        parts = chunks(len(logs), len(seen) * self.answers.classes)
        return np.concatenate([logsumexp(logs[rows] @ seen.T, axis=1) for rows in parts])

    @one_blas_thread()
    def check_fit(self, random_seed: Seed) -> FitCheck:
        """Each pair of items, which is where local dependence shows."""
        rng, answers = generator(random_seed), self.answers
        profiles = self._profiles[:: -(-len(self._profiles) // _CHECKED)]
        pairs = np.triu_indices(len(answers.items), 1)
        free = np.prod(np.diff(answers.ends)[np.array(pairs)] - 1, axis=0).clip(1)
        deviances = np.array([self._deviances(each, rng) for each in profiles])[:, :, *pairs]
        mean, spread = deviances[:, 1].mean(axis=0), np.sqrt(2 * free)
        scores = (deviances - mean) / np.maximum(deviances[:, 1].std(axis=0), spread)
        found = np.stack([deviances.sum(axis=2), scores.max(axis=2)], axis=2)
        p = (found[:, 1] >= found[:, 0]).mean(axis=0)
        error = np.maximum(np.sqrt(p * (1 - p) / len(found)), 1 / len(found))
        means = dict(zip(["observed", "replicated"], found.mean(axis=0), strict=True))
        index = pd.Index(["two_way", "worst_two_way"], name="discrepancy")
        frame = pd.DataFrame({"p_value": p, "mcse": error, **means}, index)
        frame.attrs["draws"] = len(found)
        names = {"margin": [f"{a} × {b}" for a, b in combinations(answers.items, 2)]}
        residuals = scores[:, 0].mean(axis=0).clip(0)
        return FitCheck(frame, xr.DataArray(residuals, names), xr.DataArray(mean, names))

    def _deviances(self, profile: Floats, rng: np.random.Generator) -> Floats:
        """Of each pair, in the data and in a replicate that lacks the same answers."""
        answers, ends = self.answers, self.answers.ends
        units = answers.counts.sum()
        rows = rng.choice(
            len(answers.counts), min(round(units), _REPLICATED), p=answers.counts / units
        )
        slots, (shares, chances) = answers.slots[rows], np.split(profile, ends[:1], axis=1)
        kind = (shares.cumsum(axis=0)[:-1, slots[:, 0]] < rng.random(len(rows))).sum(axis=0)
        for k, cumulative in enumerate(chances.cumsum(axis=1)):  # item j's runs from j to j + 1
            own = slots[kind == k, 1:]
            drawn = np.searchsorted(cumulative, rng.random(own.shape) + np.arange(len(ends) - 1))
            slots[kind == k, 1:] = np.where(own < 0, -1, np.minimum(ends[0] + drawn, ends[1:] - 1))
        joint, starts = (chances.T * (shares @ answers.group_shares)) @ chances, ends[:-1] - ends[0]

        def by_pair(values: Floats) -> Floats:
            return np.add.reduceat(np.add.reduceat(values, starts, axis=0), starts, axis=1)

        def deviance(tables: Floats) -> Floats:
            totals = by_pair(tables)
            return 2 * (by_pair(xlogy(tables, tables / joint)) - xlogy(totals, totals))

        return np.array([deviance(self._observed), deviance(self._pairs(slots, 1.0))])

    def _pairs(self, slots: np.ndarray, counts: Floats | float) -> Floats:
        """All the two-way tables of the items, as blocks of one matrix."""
        seen = self.answers.indicators(slots)[:, self.answers.ends[0] :]
        return (seen.T * counts) @ seen

    @cached_property
    def _observed(self) -> Floats:
        return self._pairs(self.answers.slots, self.answers.counts)
