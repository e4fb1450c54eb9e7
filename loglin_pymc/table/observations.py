"""What was seen: distinct rows, their counts, and the cells that each of them could be in.

A row adds log Σ m(row, cell) π(cell) to the likelihood, where m is the map. A row that names one
listed cell needs no map, and is only counted in that cell. The others are kept by their codes.

A class is either: values by class list the cells first, and then the coded rows.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Protocol

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from ..arrays import Bools, Floats, Ints
from ..errors import counted, listing
from ..limits import MAX_PARTIAL_ENTRIES
from .chances import THETA, Chances
from .grid import Grid

type Codes = np.ndarray  # a row for each unit and a column for each factor; -1 is no answer

_MOST_ROUNDS = 2000  # of the EM algorithm


class Mechanism(Protocol):
    """How answers come to be wrong or withheld, which gives the map weights other than 1."""

    def observations(
        self, grid: Grid, by_cell: Ints, codes: Codes, counts: Ints
    ) -> "Observations": ...

    def recorded(self, grid: Grid) -> Mapping[str, pd.Index]:
        """The levels that the codes stand for."""
        ...

    def account(self, grid: Grid) -> list[str]: ...

    def to_dataset(self, grid: Grid) -> xr.Dataset: ...


@dataclass(frozen=True, eq=False)
class Observations:
    """If the grid lists no cells, every row is coded, and `by_cell` and `map` have no cells."""

    by_cell: Ints  # a censored cell holds its bound; a structural or unobserved one holds 0
    unobserved: Bools  # by cell, in the manner of the grid's arrays
    censored: Bools
    codes: Codes
    counts: Ints  # of the coded rows
    map: csr_array  # by coded row and cell
    mechanism: Mechanism | None = None
    chances: Chances | None = None  # if the weights are unknown, and `map` has only a guess at them

    @classmethod
    def of_cells(
        cls, grid: Grid, counts: Ints, unobserved: Bools, censored: Bools
    ) -> "Observations":
        none = np.zeros((0, len(grid.levels)), np.int64)
        return cls(counts, unobserved, censored, none, none[:, 0], csr_array((0, len(counts))))

    @classmethod
    def of_rows(
        cls, grid: Grid, by_cell: Ints, codes: Codes, counts: Ints, how: Mechanism | None = None
    ) -> "Observations":
        if how:
            return how.observations(grid, by_cell, codes, counts)
        none = np.zeros_like(grid.possible)
        return cls(by_cell, none, none, codes, counts, _could_be(codes, grid))

    @property
    def by_class(self) -> Floats:
        """The units seen."""
        return np.r_[self.by_cell * ~self.censored, self.counts].astype(float)

    @cached_property
    def incomplete(self) -> Ints:
        """The coded rows that lack an answer."""
        return np.flatnonzero((self.codes < 0).any(axis=1))

    @property
    def pattern(self) -> Ints:
        """For each coded row, a number that is the same where the same answers are missing."""
        return _pattern(self.codes)

    def log_weights(self, parameters: Mapping[str, Floats]) -> Floats:
        """Of the map's entries: one row, or one for each draw of the parameters that set them."""
        if self.chances is None:
            return np.log(self.map.data)[None]
        if THETA not in parameters:
            raise ValueError(f"That needs draws of `{THETA}`. Sample with it.")
        return self.chances.log_weights(parameters[THETA])

    @cached_property
    def together(self) -> Ints:
        """By two factors: the units that answered both."""
        given = self.codes >= 0
        return self.by_cell.sum() + (given.T * self.counts) @ given

    def places(self, index: Ints) -> Ints:
        """Each class's position in a margin, from each cell's. It is -1 where that is not known."""
        fitting, starts = index[self.map.indices], self.map.indptr[:-1]
        low, high = (end.reduceat(fitting, starts) for end in (np.minimum, np.maximum))
        return np.r_[index, np.where(low == high, low, -1)]

    def account(self, factors: tuple[str, ...]) -> list[str]:
        """What is missing, what is assumed of it, and what the data therefore cannot say."""
        total, partly = self.by_class.sum(), int(self.counts[self.incomplete].sum())
        if not partly:
            return []
        lacking = self.counts @ (self.codes < 0)
        shares = [
            f"{name!r} in {f'{count / total:.1%}' if count > total / 2000 else f'{count:,}'}"
            for name, count in zip(factors, lacking, strict=True)
            if count
        ]
        lines = [
            f"Kept {counted(partly, 'unit')} with missing answers: {listing(shares, len(shares))}."
        ]
        if self.chances is None or self.chances.base is None:
            lines.append(
                "Assumed that they are missing at random: the chance that an answer is missing may "
                "depend on the answers that were given, but not on itself. No data can check that."
            )
        if partly == total:
            together = self.together
            pairs = combinations(range(len(factors)), 2)
            apart = [f"{factors[a]!r} with {factors[b]!r}" for a, b in pairs if not together[a, b]]
            lines.append(
                "No unit has every answer, so the prior alone sets the association of "
                f"{listing(apart) or 'all the factors together'}."
            )
        return lines


def _pattern(codes: Codes) -> Ints:
    return (codes < 0) @ 2 ** np.arange(codes.shape[1])


def _could_be(codes: Codes, grid: Grid) -> csr_array:
    """The map with a 1 where a row's answers agree with a cell that can occur."""
    if not grid.listed:
        return csr_array((len(codes), 0))
    shape, sizes = grid.shape, np.where(codes < 0, grid.shape, 1).prod(axis=1)
    if sizes.sum() > MAX_PARTIAL_ENTRIES:
        raise ValueError(
            f"The partly known rows fit {sizes.sum():,} cells between them, and the limit is "
            f"{MAX_PARTIAL_ENTRIES:,}. Choose fewer factors with factors=, or merge levels."
        )
    starts, cells = np.r_[0, np.cumsum(sizes)], np.empty(sizes.sum(), np.int64)
    first = np.ravel_multi_index(tuple(codes.clip(0).T), shape)
    places, pattern = np.arange(grid.size).reshape(shape), _pattern(codes)
    for one in np.unique(pattern, return_index=True)[1]:
        rows = np.flatnonzero(pattern == pattern[one])
        steps = places[tuple(slice(None) if code < 0 else 0 for code in codes[one])].ravel()
        cells[starts[rows, None] + np.arange(len(steps))] = first[rows, None] + steps
    fits = csr_array((grid.possible[cells].astype(float), cells, starts), (len(codes), grid.size))
    fits.eliminate_zeros()
    return fits


def shared_out(by_class: Floats, fits: csr_array, shares: Floats) -> Floats:
    """Values by cell, with each partly known row's divided in proportion to `shares`."""
    whole, partly = np.split(by_class, [len(shares)])
    return whole + shares * (partly / (fits @ shares).clip(1e-300) @ fits)


def saturated_fit(by_class: Floats, fits: csr_array, prior: Floats, tolerance: float) -> Floats:
    """The likeliest means of the cells, with `prior` counts added, by the EM algorithm."""
    means = shared_out(by_class, fits, prior + 1e-300) + prior
    for _ in range(_MOST_ROUNDS):
        before, means = means, shared_out(by_class, fits, means) + prior
        if abs(np.sqrt(means) - np.sqrt(before)).max() < tolerance:
            break
    return means


def smooth_fit(by_class: Floats, fits: csr_array, grid: Grid) -> Floats:
    """A rough fit that assumes no model. Where the data are silent, it leans to independence."""
    shape, possible = grid.shape, grid.possible
    table = shared_out(by_class, fits, possible.astype(float)).reshape(shape)
    prior, axes = possible.reshape(shape).astype(float), range(len(shape))
    for axis in axes:
        margin = table.sum(axis=tuple(a for a in axes if a != axis), keepdims=True) + 0.5
        prior *= margin / margin.sum()
    weight = min(math.sqrt(by_class.sum()), possible.sum() / 2)
    return saturated_fit(by_class, fits, prior.ravel() * weight / prior.sum(), 1e-2)
