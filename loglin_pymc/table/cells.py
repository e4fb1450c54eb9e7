"""A table's data once it has been checked."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from ..arrays import Bools, Floats, Ints
from ..labels import plain
from .partial import Partial, shared_out, smooth_fit
from .survey import Survey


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
    partial: Partial = field(default_factory=Partial)  # which `counts` leaves out
    survey: Survey | None = None  # which `counts` ignores
    has_exposure: bool = False  # so that its means are rates, even if every offset is 0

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
        """The units seen in each stratum: in its observed cells, or partly known."""
        return np.bincount(self.class_stratum, self.by_class, len(self.strata)).astype(np.int64)

    @property
    def effective_size(self) -> float:
        return self.survey.size if self.survey else float(self.totals.sum())

    @property
    def simple(self) -> bool:
        """Whether the counts are all the data: there is no design, and no answer is missing."""
        return not (self.partial or self.survey)

    @cached_property
    def fits(self) -> csr_array:
        """The cells that each partly known row could be in."""
        return self.partial.fits(self.shape, self.possible)

    @property
    def by_class(self) -> Floats:
        """The units seen in each cell, and then in each partly known row."""
        return np.r_[self.counts * self.observed, self.partial.counts].astype(float)

    @property
    def silent(self) -> Bools:
        """The classes that have no answer but those that the design fixed."""
        free = [factor not in (self.fixed or ()) for factor in self.factors]
        blank = self.partial.codes.reshape(-1, len(free))[:, free] < 0
        return np.r_[np.zeros(len(self.counts), bool), blank.all(axis=1)]

    @property
    def class_stratum(self) -> Ints:
        return np.r_[self.stratum, self.stratum[self.fits.indices[self.fits.indptr[:-1]]]].clip(0)

    def class_places(self, index: Ints) -> Ints:
        """Each class's position in a margin, from each cell's. It is -1 where that is not known."""
        fitting, starts = index[self.fits.indices], self.fits.indptr[:-1]
        low, high = (end.reduceat(fitting, starts) for end in (np.minimum, np.maximum))
        return np.r_[index, np.where(low == high, low, -1)]

    @cached_property
    def adjusted(self) -> np.ndarray:
        """The observed counts, weighted and with partly known rows shared out, at their total."""
        if self.simple:
            return self.counts * self.observed
        sums = self.survey.weights if self.survey else self.by_class
        return shared_out(sums, self.fits, smooth_fit(sums, self.fits, self.shape, self.possible))

    @cached_property
    def stratum_sizes(self) -> np.ndarray:
        """`totals`, in the population's proportions if there are weights."""
        return np.bincount(self.class_stratum, self.survey.weights) if self.survey else self.totals

    @cached_property
    def observed_by_stratum(self) -> Ints:
        return padded_groups(np.where(self.observed, self.stratum, -1), len(self.strata))

    def has_data(self, factor: str) -> Bools:
        """Which of its levels have a count, or a cell that may hide one."""
        others = tuple(axis for axis, name in enumerate(self.factors) if name != factor)
        return ((self.adjusted > 0) | self.hidden).reshape(self.shape).any(axis=others)

    def is_fixed(self, factor: str) -> bool:
        """Whether the design set the totals of some of a factor's levels."""
        strata = self.stratum.reshape(self.shape)
        return bool(np.diff(strata, axis=self.factors.index(factor)).any())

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
        if self.partial:
            facts.insert(2, f"{self.partial.counts.sum():,} partly known")
        if self.fixed is None:
            design = "nothing fixed"
        elif self.fixed:
            design = f"{' × '.join(self.fixed)} fixed"
        else:
            design = "total fixed" if len(self.strata) == 1 else f"{len(self.strata)} strata fixed"
        extras = ["with offsets"] * self.has_exposure + ["a survey"] * bool(self.survey)
        return ", ".join([*facts, design, *extras])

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
        if self.has_exposure:
            data["table_exposure"] = 1
        data.update(self.partial.to_dataset())
        if self.survey:
            data.update(self.survey.to_dataset())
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
            Partial.from_dataset(data),
            Survey.from_dataset(data),
            "table_exposure" in data or bool(data["table_offset"].any()),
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
