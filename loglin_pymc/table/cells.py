"""A table's data once it has been checked."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Bools, Floats, Ints
from ..labels import plain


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
    account: tuple[str, ...] = ()  # what was read, left out and assumed, in sentences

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
        return cell_name(self.levels, cell)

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

    def to_dataset(self) -> xr.Dataset:
        """The cells as numeric variables, with all text in the coordinates."""
        per_cell = {
            "table_cell": np.arange(len(self.counts)),
            "table_counts": self.counts,
            "table_kind": self.kind,
            "table_offset": self.offset,
            "table_stratum": self.stratum,
        }
        fixed = np.isin(self.factors, self.fixed or ()).astype(np.int8)
        data = xr.Dataset(
            {name: (self.factors, values.reshape(self.shape)) for name, values in per_cell.items()}
            | {
                "table_totals": ("stratum", self.totals),
                "table_fixed": ("table_factor", fixed),
                "table_poisson": ((), int(self.fixed is None)),
            },
            {name: plain(levels) for name, levels in self.levels.items()}
            | {"table_factor": plain(self.factors), "stratum": plain(self.strata)},
        )
        if self.account:
            lines = {"table_line": plain(self.account)}
            data["table_account"] = xr.DataArray(np.arange(len(self.account)), lines)
        return data

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Cells":
        """The cells that `to_dataset` wrote. Refuses a result that was cut along a factor."""
        factors = data["table_factor"].values.tolist()

        def read(name: str, dtype: type = np.int64) -> np.ndarray:
            return np.array(data[name].values, dtype).ravel()

        if not (
            {*factors, "stratum"} <= set(data.dims)
            and np.array_equal(read("table_cell"), np.arange(data["table_cell"].size))
            and data.sizes["stratum"] == read("table_stratum").max() + 1
        ):
            raise ValueError(
                "This result was cut or reordered along a factor, so it no longer holds its "
                "table. Pass the whole result, and select from what comes back."
            )
        fixed = tuple(f for f, flag in zip(factors, read("table_fixed"), strict=True) if flag)
        return cls(
            {factor: data.get_index(factor) for factor in factors},
            read("table_counts"),
            read("table_kind"),
            read("table_offset", float),
            read("table_stratum"),
            data.get_index("stratum"),
            None if data["table_poisson"] else fixed,
            tuple(data["table_line"].values.tolist()) if "table_line" in data.coords else (),
        )


def cell_name(levels: dict[str, pd.Index], cell: int | np.integer) -> str:
    """A cell as messages show it: `(Sex=Male, Age=Child)`."""
    index = np.unravel_index(cell, [len(each) for each in levels.values()])
    pairs = zip(levels.items(), index, strict=True)
    return "(" + ", ".join(f"{factor}={each[i]}" for (factor, each), i in pairs) + ")"


def padded_groups(group: Ints, count: int) -> Ints:
    """The positions in each group from 0 up, as rows padded in front with -1."""
    members = np.flatnonzero(group >= 0)
    sizes = np.bincount(group[members], minlength=count)
    layout = np.full((count, sizes.max()), -1)
    layout[np.arange(sizes.max(), 0, -1) <= sizes[:, None]] = members[
        np.argsort(group[members], kind="stable")
    ]
    return layout
