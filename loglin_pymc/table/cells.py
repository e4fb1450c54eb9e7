"""A table's data once it has been checked."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Bools, Floats, Ints


class Kind(IntEnum):
    """What a cell's count means. Saved results hold these numbers."""

    OBSERVED = 0
    STRUCTURAL = 1
    UNOBSERVED = 2
    CENSORED = 3


@dataclass(frozen=True, eq=False)
class Cells:
    """Every array is flat, with the last factor varying fastest."""

    levels: dict[str, pd.Index]
    counts: Ints  # a censored cell holds its bound; a structural or unobserved one holds 0
    kind: Ints
    offset: Floats
    stratum: Ints  # a position in `strata`; each empty stratum has its own negative number
    strata: pd.Index  # text labels of the strata that hold data
    fixed: tuple[str, ...] | None  # None under Poisson sampling; () for a total or given labels

    @property
    def factors(self) -> tuple[str, ...]:
        return tuple(self.levels)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(levels) for levels in self.levels.values())

    @cached_property
    def observed(self) -> Bools:
        return self.kind == Kind.OBSERVED

    @cached_property
    def possible(self) -> Bools:
        return self.kind != Kind.STRUCTURAL

    @cached_property
    def censored(self) -> Bools:
        return self.kind == Kind.CENSORED

    @cached_property
    def hidden(self) -> Bools:
        """Cells that exist, but whose count is not known exactly."""
        return self.possible & ~self.observed

    @cached_property
    def totals(self) -> Ints:
        """The count in the observed cells of each stratum."""
        seen = self.observed
        return np.bincount(self.stratum[seen], self.counts[seen], len(self.strata)).astype(np.int64)

    @cached_property
    def observed_by_stratum(self) -> Ints:
        return padded_groups(np.where(self.observed, self.stratum, -1), len(self.strata))

    def labelled(self, values: np.ndarray, name: str | None = None) -> xr.DataArray:
        """One value per cell, under the table's labels."""
        return xr.DataArray(values.reshape(self.shape), self.levels, self.factors, name)

    def name(self, cell: int | np.integer) -> str:
        """A cell as messages show it: `(Sex=Male, Age=Child)`."""
        index = np.unravel_index(cell, self.shape)
        pairs = zip(self.levels.items(), index, strict=True)
        return "(" + ", ".join(f"{factor}={levels[i]}" for (factor, levels), i in pairs) + ")"

    def summary(self) -> str:
        """The shape, the total, the zeros and the design, in one line."""
        facts = [" × ".join(map(str, self.shape)), f"{self.totals.sum():,} counted"]
        special = {
            "empty": self.observed & (self.counts == 0),
            "structural": self.kind == Kind.STRUCTURAL,
            "unobserved": self.kind == Kind.UNOBSERVED,
            "censored": self.censored,
        }
        facts += [f"{mask.sum():,} {name}" for name, mask in special.items() if mask.any()]
        if self.fixed is None:
            design = "nothing fixed"
        elif self.fixed:
            design = f"{' × '.join(self.fixed)} fixed"
        else:
            design = "total fixed" if len(self.strata) == 1 else f"{len(self.strata)} strata fixed"
        return ", ".join([*facts, design] + ["with offsets"] * bool(self.offset.any()))


def padded_groups(group: Ints, count: int) -> Ints:
    """The positions in each group from 0 up, as rows padded in front with -1."""
    members = np.flatnonzero(group >= 0)
    sizes = np.bincount(group[members], minlength=count)
    layout = np.full((count, sizes.max()), -1)
    layout[np.arange(sizes.max(), 0, -1) <= sizes[:, None]] = members[
        np.argsort(group[members], kind="stable")
    ]
    return layout
