"""The table that is modelled, whatever was seen of it."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Bools, Floats, Ints
from ..errors import listing
from ..io.rows import cell_count
from ..limits import MAX_LABELLED_CELLS
from ..terms.symmetry import scores
from .study import Study

RANDOM_OFFSET = "random_offset"  # the variable with its draws


class RandomOffset(NamedTuple):
    """A PyMC variable, whose flat `entries` are exposures of these `cells`, or their logarithms."""

    variable: Any
    is_logged: bool
    entries: Ints
    cells: Ints


@dataclass(frozen=True, eq=False)
class Grid:
    """Arrays by cell are flat, with the last factor varying fastest.

    If the cells are not `listed` they are all alike, and each array has one entry for them all.
    """

    levels: dict[str, pd.Index]
    fixed: tuple[str, ...] | None  # None under Poisson sampling; () for a total or given labels
    listed: bool = False
    possible: Bools = field(default_factory=lambda: np.ones(1, bool))  # False at structural zeros
    offset: Floats = field(default_factory=lambda: np.zeros(1))
    # A position in `strata`, which labels those that hold data. Each empty one has its own below 0.
    stratum: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    strata: pd.Index = field(default_factory=lambda: pd.Index(["all"], name="stratum"))
    has_exposure: bool = False  # so that its means are rates, even if every offset is 0
    # Of each factor that has an order, with NaN if its spacing is in doubt. Old results have None.
    scores: dict[str, Floats] | None = None
    random_offset: RandomOffset | None = None  # in the place of `offset`
    study: Study | None = None  # with outcome=

    @property
    def factors(self) -> tuple[str, ...]:
        return tuple(self.levels)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(levels) for levels in self.levels.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def scale(self, factor: str) -> Floats | None:
        """A factor's scores, or None if its levels have no order."""
        ranks = np.arange(len(self.levels[factor]), dtype=float)
        return ranks if self.scores is None else self.scores.get(factor)

    def trend(self, factor: str) -> Floats:
        """The declared scores. Failing that, numbers are their own, and text has its rank."""
        given = self.scale(factor)
        ranked = given is None or np.isnan(given).any() or (given == np.arange(len(given))).all()
        return scores(self.levels[factor], None) if given is None or ranked else given

    def span(self, factor: str) -> str:
        """Its levels, or a numeric covariate's range, as messages show them."""
        values = self.study.numbers.get(factor) if self.study else None
        return (
            listing(self.levels[factor])
            if values is None
            else f"{values.min():g} to {values.max():g}"
        )

    def require_cells(
        self, call: str, instead: str = "Make a Table of a few factors with factors=."
    ) -> None:
        if self.study:
            raise ValueError(
                f"{call} needs every cell, and a table with outcome= has only the rows that occur. "
                "Make a Table of a few factors without outcome=."
            )
        if not self.listed:
            raise ValueError(
                f"{call} needs every cell, and this table of {cell_count(self.shape)} cells is "
                f"kept as its distinct rows. {instead}"
            )

    def is_fixed(self, factor: str) -> bool:
        """Whether the design set the totals of some of a factor's levels."""
        if self.study:
            return factor in (self.fixed or ())
        axis = self.factors.index(factor)
        return self.listed and bool(np.diff(self.stratum.reshape(self.shape), axis=axis).any())

    def labelled(self, values: np.ndarray, name: str | None = None) -> xr.DataArray:
        """One value per cell, under the table's labels."""
        return xr.DataArray(values.reshape(self.shape), self.levels, self.factors, name)

    def name(self, cell: int | np.integer) -> str:
        return cell_name(self.levels, cell)


def observed_name(factors: Container[object]) -> str:
    """Of the variable that holds the counts, which PyMC must tell from every dim."""
    name = "y"
    while name in factors:
        name += "_"
    return name


def margin_places(shape: Sequence[int], axes: Sequence[int]) -> Ints:
    """Each cell's position in the margin of some axes, of which the last varies fastest."""
    lengths = [shape[axis] for axis in axes] + [1] * (len(shape) - len(axes))
    places = np.arange(math.prod(lengths)).reshape(lengths)
    return np.broadcast_to(np.moveaxis(places, range(len(axes)), axes), shape).ravel()


def cell_name(levels: dict[str, pd.Index], cell: int | np.integer) -> str:
    """A cell as messages show it: `(Sex=Male, Age=Child)`."""
    index = np.unravel_index(cell, [len(each) for each in levels.values()])
    pairs = zip(levels.items(), index, strict=True)
    return "(" + ", ".join(f"{factor}={each[i]}" for (factor, each), i in pairs) + ")"


def cell_labels(levels: dict[str, pd.Index], cells: Ints) -> np.ndarray:
    """Some cells as results label them: `Male, Child`. A large table's keep their numbers."""
    if math.prod(map(len, levels.values())) > MAX_LABELLED_CELLS:
        return cells
    labels = [*map(", ".join, product(*(map(str, each) for each in levels.values())))]
    return np.array(labels)[cells] if len(set(labels)) == len(labels) else cells


def padded_groups(group: Ints, count: int) -> Ints:
    """The positions in each group from 0 up, as rows padded in front with -1."""
    members = np.flatnonzero(group >= 0)
    sizes = np.bincount(group[members], minlength=count)
    layout = np.full((count, sizes.max()), -1)
    layout[np.arange(sizes.max(), 0, -1) <= sizes[:, None]] = members[
        np.argsort(group[members], kind="stable")
    ]
    return layout
