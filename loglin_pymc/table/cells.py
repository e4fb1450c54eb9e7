"""A table's data once it has been checked: its grid, its observations and its design."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import compress
from typing import cast

import numpy as np
import xarray as xr
from scipy.sparse import diags_array

from ..arrays import Bools, Floats, Ints
from ..errors import counted
from ..io.source import Source
from ..labels import plain
from .design import Design
from .grid import Grid, padded_groups
from .misclassified import Misclassified
from .observations import Codes, Mechanism, Observations, shared_out, smooth_fit
from .study import Study
from .withheld import Withheld


class Kind(IntEnum):
    """What a cell's count means. Saved results hold these numbers."""

    OBSERVED = 0
    STRUCTURAL = 1
    UNOBSERVED = 2
    CENSORED = 3


def _shortcut[T](get: Callable[["Cells"], T]) -> T:
    return cast(T, property(get))


@dataclass(frozen=True, eq=False)
class Cells:
    """The three values, and what follows from more than one of them."""

    grid: Grid
    observations: Observations
    design: Design | None = None  # None for a simple random sample
    account: tuple[str, ...] = ()  # what was read, left out and assumed, in sentences
    source: Source = field(default_factory=Source)

    levels = _shortcut(lambda cells: cells.grid.levels)
    factors = _shortcut(lambda cells: cells.grid.factors)
    shape = _shortcut(lambda cells: cells.grid.shape)
    possible = _shortcut(lambda cells: cells.grid.possible)
    offset = _shortcut(lambda cells: cells.grid.offset)
    has_exposure = _shortcut(lambda cells: cells.grid.has_exposure)
    fixed = _shortcut(lambda cells: cells.grid.fixed)
    stratum = _shortcut(lambda cells: cells.grid.stratum)
    strata = _shortcut(lambda cells: cells.grid.strata)
    study = _shortcut(lambda cells: cells.grid.study)
    censored = _shortcut(lambda cells: cells.observations.censored)
    codes = _shortcut(lambda cells: cells.observations.codes)
    incomplete = _shortcut(lambda cells: cells.observations.incomplete)

    @classmethod
    def of_counts(cls, grid: Grid, counts: Ints, kind: Ints) -> "Cells":
        hidden = kind == Kind.UNOBSERVED, kind == Kind.CENSORED
        return cls(grid, Observations.of_cells(grid, counts, *hidden))

    def with_rows(self, codes: Codes, counts: Ints, how: Mechanism | None = None) -> "Cells":
        """With these coded rows. They were seen, so none of them is in an unobserved cell."""
        grid, before = replace(self.grid, possible=self.observed), self.observations
        seen = Observations.of_rows(grid, before.by_cell, codes, counts, how)
        return replace(self, observations=replace(seen, unobserved=before.unobserved))

    def noting(self, *lines: str) -> "Cells":
        return replace(self, account=(*self.account, *lines))

    def within(self, possible: Bools) -> "Cells":
        """With the other cells as structural zeros."""
        seen, possible = self.observations, self.possible & possible
        seen = replace(
            seen,
            **{n: getattr(seen, n) * possible for n in ("by_cell", "unobserved", "censored")},
            map=(seen.map @ diags_array(possible.astype(float))).sorted_indices(),
        )
        return replace(self, grid=replace(self.grid, possible=possible), observations=seen)

    @property
    def counts(self) -> Ints:
        """The complete rows in each cell, unweighted."""
        self.grid.require_cells("This call")
        return self.observations.by_cell

    @cached_property
    def hidden(self) -> Bools:
        """Cells that exist, but whose count is not known exactly."""
        return self.observations.unobserved | self.censored

    @cached_property
    def observed(self) -> Bools:
        return self.possible & ~self.hidden

    @property
    def kind(self) -> Ints:
        masks = ~self.possible, self.observations.unobserved, self.censored
        return np.select(masks, [Kind.STRUCTURAL, Kind.UNOBSERVED, Kind.CENSORED], Kind.OBSERVED)

    @cached_property
    def latent(self) -> str | None:
        """The last factor, if nobody observed it."""
        unseen = len(self.codes) and (self.codes[:, -1] < 0).all()
        return self.factors[-1] if unseen and not self.observations.by_cell.any() else None

    @property
    def partial(self) -> bool:
        """Whether some answers are missing, or may be wrong."""
        return len(self.incomplete) > 0 or self.observations.mechanism is not None

    @property
    def simple(self) -> bool:
        """Whether the counts are all the data: there is no design, and no answer is missing."""
        return not (self.partial or self.design)

    @property
    def weights(self) -> Floats:
        """Their sum in each class."""
        return self.design.weights if self.design else self.observations.by_class

    @property
    def effective_size(self) -> float:
        if self.design:
            return self.design.size
        return float(self.totals.sum() - self.observations.by_class[self.silent].sum())

    @property
    def silent(self) -> Bools:
        """The classes that have no answer but those that the design fixed."""
        free = [factor not in (self.fixed or ()) for factor in self.factors]
        blank = (self.codes[:, free] < 0).all(axis=1)
        return np.r_[np.zeros(len(self.observations.by_cell), bool), blank]

    def by_stratum(self, by_class: Floats) -> Floats:
        """Sums over the classes of each stratum."""
        if not self.grid.listed:
            return by_class.sum(keepdims=True)
        stratum = self.observations.places(self.stratum).clip(0)
        return np.bincount(stratum, by_class, len(self.strata))

    @cached_property
    def totals(self) -> Ints:
        """The units seen in each stratum: in its observed cells, or partly known."""
        return self.by_stratum(self.observations.by_class).astype(np.int64)

    @cached_property
    def stratum_sizes(self) -> np.ndarray:
        """`totals`, in the population's proportions if there are weights."""
        return self.by_stratum(self.weights) if self.design else self.totals

    @cached_property
    def adjusted(self) -> np.ndarray:
        """By cell: the observed counts, weighted and with partly known rows shared out."""
        counts, fits = self.counts, self.observations.map
        if self.simple:
            return counts * self.observed
        return shared_out(self.weights, fits, smooth_fit(self.weights, fits, self.grid))

    @cached_property
    def observed_by_stratum(self) -> Ints:
        return padded_groups(np.where(self.observed, self.stratum, -1), len(self.strata))

    def labelled(self, values: np.ndarray, name: str) -> xr.DataArray:
        """Values by cell. With outcome= they are by distinct row, which its predictors label."""
        if not (study := self.study):
            return self.grid.labelled(values, name)
        outcomes = {f: own for f, own in self.levels.items() if f in study.outcomes}
        own = {
            f: self.levels[f][codes] for f, codes in zip(self.factors, self.codes.T, strict=True)
        }
        labels = {
            f: ("row", each) for f, each in (own | study.numbers).items() if f not in outcomes
        }
        values = values.T.reshape(-1, *map(len, outcomes.values()))
        return xr.DataArray(values, labels | outcomes, ["row", *outcomes], name)

    def has_data(self, factor: str) -> Bools:
        """Which of its levels have a count, or a cell that may hide one."""
        axis = self.factors.index(factor)
        if not self.grid.listed:
            return np.isin(np.arange(self.shape[axis]), self.codes[:, axis])
        others = tuple(set(range(len(self.shape))) - {axis})
        return ((self.adjusted > 0) | self.hidden).reshape(self.shape).any(axis=others)

    def summary(self) -> str:
        """The shape, the total, the zeros and the design, in one line."""
        seen, survey = self.observations, ["a survey"] * bool(self.design)
        facts = [f"{self.totals.sum():,} counted"]
        lacking = (self.codes[:, : -1 if self.latent else None] < 0).any(axis=1)
        facts += [f"{seen.counts[lacking].sum():,} partly known"] * bool(lacking.any())
        facts += [f"{self.latent} latent"] * bool(self.latent)
        if study := self.study:
            given = counted(len(study.predictors(self.levels)), "predictor")
            subject = "the rate of " * self.has_exposure + " and ".join(study.outcomes)
            if study.events is not None:
                facts = [counted(int(study.events @ seen.counts), "event")]
            sampled = ["cases and controls"] * self.grid.is_fixed(study.outcomes[0])
            return ", ".join([f"{subject} given {given}", *facts, *sampled, *survey])
        if not self.grid.listed:
            levels = " to ".join(map(str, sorted({min(self.shape), max(self.shape)})))
            size = f"{len(self.shape)} factors of {levels} levels"
            return ", ".join([size, *facts, f"kept as {len(self.codes):,} distinct rows", *survey])
        special = {
            "empty": self.observed & (self.counts == 0) & self.counts.any(),
            "structural": ~self.possible,
            "unobserved": seen.unobserved,
            "censored": self.censored,
        }
        facts += [f"{mask.sum():,} {name}" for name, mask in special.items() if mask.any()]
        if self.fixed is None:
            design = "nothing fixed"
        elif self.fixed:
            design = f"{' × '.join(self.fixed)} fixed"
        else:
            design = "total fixed" if len(self.strata) == 1 else f"{len(self.strata)} strata fixed"
        extras = ["with offsets"] * self.has_exposure + survey
        return ", ".join([" × ".join(map(str, self.shape)), *facts, design, *extras])

    def to_dataset(self) -> xr.Dataset:
        """As numeric variables, with all text in the coordinates."""
        data = xr.Dataset(
            {
                "table_totals": ("stratum", self.totals),
                "table_fixed": ("table_factor", np.int8(np.isin(self.factors, self.fixed or ()))),
                "table_poisson": ((), int(self.fixed is None)),
            },
            {name: plain(levels) for name, levels in self.levels.items()}
            | {"table_factor": plain(self.factors), "stratum": plain(self.strata)},
        )
        if self.grid.listed:
            data["table_cell"] = self.factors, np.arange(self.grid.size).reshape(self.shape)
            for name in ("counts", "kind", "offset", "stratum"):
                data[f"table_{name}"] = self.factors, getattr(self, name).reshape(self.shape)
        else:
            data["table_shape"] = "table_factor", np.array(self.shape)
        if len(self.codes):
            data["table_row_codes"] = ("table_row", "table_factor"), self.codes
            data["table_row_counts"] = "table_row", self.observations.counts
        if how := self.observations.mechanism:
            data.update(how.to_dataset(self.grid))
        if self.account:
            lines = {"table_line": plain(self.account)}
            data["table_account"] = xr.DataArray(np.arange(len(self.account)), lines)
        if (scores := self.grid.scores) is not None:
            data["table_ordered"] = "table_factor", np.int8(np.isin(self.factors, list(scores)))
            each = [scores.get(f, np.zeros(len(levels))) for f, levels in self.levels.items()]
            data["table_scores"] = "table_level", np.concatenate(each)
        if self.has_exposure:
            data["table_exposure"] = 1
        if self.grid.random_offset:
            data["table_random_offset"] = 1
        if self.study:
            data.update(self.study.to_dataset())
        if self.design:
            data.update(self.design.to_dataset())
        data.update(self.source.to_dataset())
        return data

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Cells":
        """The cells that `to_dataset` wrote."""

        def read(name: str, dtype: type = np.int64) -> np.ndarray:
            return np.array(data.get(f"table_{name}", ()), dtype).ravel()

        levels = {factor: data.get_index(factor) for factor in data["table_factor"].values.tolist()}
        fixed = tuple(f for f, flag in zip(levels, read("fixed"), strict=True) if flag)
        grid = Grid(levels, None if data["table_poisson"] else fixed)
        if study := Study.from_dataset(data):
            grid = replace(grid, study=study, has_exposure=study.exposure is not None)
        if "table_scores" in data:
            each = np.split(read("scores", float), np.cumsum(grid.shape)[:-1])
            pairs = compress(zip(levels, each, strict=True), read("ordered"))
            grid = replace(grid, scores=dict(pairs))
        if "table_cell" in data:
            grid = replace(
                grid,
                listed=True,
                possible=read("kind") != Kind.STRUCTURAL,
                offset=read("offset", float),
                stratum=read("stratum"),
                strata=data.get_index("stratum"),
                has_exposure="table_exposure" in data or bool(data["table_offset"].any()),
            )
        kind = read("kind") if grid.listed else np.array([Kind.OBSERVED])
        cells = cls.of_counts(grid, read("counts"), kind)
        if "table_row_codes" in data:
            how = Withheld.from_dataset(data) or Misclassified.from_dataset(data)
            cells = cells.with_rows(np.array(data["table_row_codes"]), read("row_counts"), how)
        lines = tuple(data["table_line"].values.tolist()) if "table_line" in data.coords else ()
        return cls(
            grid, cells.observations, Design.from_dataset(data), lines, Source.from_dataset(data)
        )
