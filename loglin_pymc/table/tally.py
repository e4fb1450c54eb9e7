"""The table's levels, the cell that each row falls in, and arguments lined up with the cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Bools, Ints
from ..errors import Hint, Refusal, counted, listing, unknown
from ..io.names import find
from ..io.rows import Rows, check_shape, lists_cells
from ..io.spelling import UNKNOWN, as_array
from ..labels import Factor, align, as_series, factor_name, positions, settle, text
from .grid import cell_name
from .misclassified import Misclassified
from .observations import Mechanism
from .skips import Skips, refuse_skips, skip_hints, with_skips
from .withheld import NotAtRandom

type Arrange = Callable[[Rows], dict[str, pd.Index]]

MISSING_CHOICES = ("error", "drop", "level", "at_random")


@dataclass(frozen=True, eq=False)
class Tally:
    """Rows sorted into cells. If those are too many to list, `rows` is coded by `levels`."""

    rows: Rows
    levels: dict[str, pd.Index]
    found: dict[str, Ints]  # where the levels found in the data are among `levels`
    cell: Ints  # of each row
    factors: dict[str, Factor]  # as they were found
    partial: Rows | None = None  # those that lack a label, coded by `levels`; `rows` has the rest
    mechanism: Mechanism | None = None  # which may code `partial` by other levels
    skips: Skips = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(levels) for levels in self.levels.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def name(self, cell: int | np.integer) -> str:
        return cell_name(self.levels, cell)

    def first(self, cells: Bools) -> str:
        """The first marked cell, and how many more there are."""
        more = int(cells.sum()) - 1
        return self.name(cells.argmax()) + (f" and {more:,} more" if more else "")

    def selections(self, cells: Bools) -> list[dict[str, object]]:
        """The first few marked cells, as the user would select them."""
        index = np.unravel_index(np.flatnonzero(cells)[:20], self.shape)
        labels = [each[i].tolist() for each, i in zip(self.levels.values(), index, strict=True)]
        return [dict(zip(self.levels, cell, strict=True)) for cell in zip(*labels, strict=True)]

    def values(self, given: object, argument: str) -> tuple[Ints, np.ndarray]:
        """Cells and what an argument gives them. A cell may come several times, or not at all."""
        rows = self.rows
        if isinstance(given, str):
            if rows.source is None or not rows.long:
                raise ValueError(
                    f"{argument}={given!r} names a column, but the data does not have a row per "
                    "cell. Pass an array shaped like the data."
                )
            given = rows.source[find(text(given), rows.source.columns)]
        if isinstance(given, pd.Series | pd.DataFrame):
            given = self._from_pandas(given, argument)
        if isinstance(given, pd.Series | xr.DataArray) and given.ndim:
            return self._by_label(as_series(given), argument)

        values = as_array(given, f"{argument}=")
        shape = tuple(len(found) for found in self.found.values())
        if values.shape == rows.shape:
            return self.cell, values.ravel()[rows.places]
        if values.shape == shape:
            cells = np.arange(self.size).reshape(self.shape)[np.ix_(*self.found.values())]
            return cells.ravel(), values.ravel()
        if not values.ndim:
            raise TypeError(f"{argument}= needs a value for each cell, not {given!r}.")
        own = "" if shape == rows.shape else f", or the data's, {rows.shape}"
        raise ValueError(
            f"{argument}= has shape {values.shape}, but needs the table's shape, {shape}{own}. "
            "To give values for some of the factors only, pass a labelled DataArray."
        )

    def one_per_cell(self, cells: Ints, codes: Ints, argument: str) -> Ints:
        """The code on which each cell's rows agree, or -1 where it has none."""
        agreed = np.full(self.size, -1)
        agreed[cells] = codes
        if (differs := agreed[cells] != codes).any():
            raise ValueError(
                f"The rows of cell {self.name(cells[differs.argmax()])} disagree on {argument}=. "
                "Give them the same value, or add the factor that tells them apart."
            )
        return agreed

    def _from_pandas(self, given: pd.Series | pd.DataFrame, argument: str) -> Any:
        """Values in the order of the data's rows, or a Series labelled by factors."""
        source = self.rows.source
        own = [] if source is None else source.axes[: len(self.rows.shape)]
        pairs = list(zip(own, given.axes, strict=True)) if len(own) == given.ndim else []
        if pairs and all(ours.equals(theirs) for ours, theirs in pairs):
            return given.to_numpy()
        unique = all(axis.is_unique for axis in given.axes)
        if unique and all(
            factor_name(name) in self.levels for axis in given.axes for name in axis.names
        ):
            return as_series(given)
        if unique and pairs and all(set(ours) <= set(theirs) for ours, theirs in pairs):
            return given.to_numpy()[np.ix_(*(theirs.get_indexer(ours) for ours, theirs in pairs))]
        raise ValueError(
            f"The index of {argument}= matches neither the data's nor its factors "
            f"({listing(self.levels)}). Name its index after the factors, with each label once, "
            "or pass .to_numpy() to match by position."
        )

    def _by_label(self, given: pd.Series, argument: str) -> tuple[Ints, np.ndarray]:
        entry = align(given.index, self.levels, f"{argument}=")
        for name in given.index.names:
            levels, has = self.levels[factor_name(name)], given.index.unique(name)
            if len(lacking := np.setdiff1d(self.found[factor_name(name)], positions(levels, has))):
                raise ValueError(
                    f"{argument}= is matched by label, and needs each level of {name!r}. "
                    f"Missing or repeated: {listing(levels[lacking])}. It has: {listing(has)}."
                )
        return np.flatnonzero(entry >= 0), given.to_numpy()[entry[entry >= 0]]


def tally(rows: Rows, missing: Any, skipped: Any, misclassified: Any, arrange: Arrange) -> Tally:
    """`arrange` gives each factor's final levels: those found in any order, perhaps with more."""
    withheld, missing = (
        (missing, "at_random") if isinstance(missing, NotAtRandom) else (None, missing)
    )
    if not isinstance(missing, str) or missing not in MISSING_CHOICES:
        raise unknown("choice of missing=", missing, [*MISSING_CHOICES, "ll.NotAtRandom()"])
    summed = [n for n, f in rows.labels.items() if n not in rows.chosen and len(f.levels) > 1]
    retype = (rows.file and rows.file.retype) or (lambda factor: factor)
    labels = {new: rows.labels[old] for old, new in rows.chosen.items()}
    rows = replace(rows, labels={name: retype(factor) for name, factor in labels.items()})
    rows, skips = with_skips(rows, {} if skipped is None else skipped)
    rows, factors = labelled(rows, missing)
    if skipped is None and missing == "at_random":
        refuse_skips(rows)
    for name, factor in factors.items():
        if marks := [level for level in factor.levels[:1000] if text(level).lower() in UNKNOWN]:
            rows = rows.noting(f"Took {marks[0]!r} as a level of {name!r}; see na_values=.")
    wrong, recorded = Misclassified.of(misclassified, factors), factors
    factors = wrong.hidden(factors) if wrong else factors

    before = {name: factor.levels for name, factor in factors.items()}
    check_shape({name: len(each) for name, each in before.items()})
    arranged = arrange(replace(rows, labels=factors))
    levels = {name: arranged[name].rename(name) for name in before}
    check_shape({name: len(each) for name, each in levels.items()})
    found = {
        name: np.arange(len(each)) if arranged[name] is each else positions(levels[name], each)
        for name, each in before.items()
    }
    how = withheld.on(levels, recorded) if withheld else None
    if how and wrong:
        raise ValueError("misclassified= cannot go with NotAtRandom. Use missing='at_random'.")

    def recoded(chosen: Bools) -> Rows:
        labels = {
            name: Factor(levels[name], np.append(found[name], -1)[factor.codes[chosen]], True)
            for name, factor in factors.items()
        }
        return replace(rows.only(chosen), labels=labels | (wrong.coded(recorded) if wrong else {}))

    cell, lacking = np.zeros(len(rows.places), np.int32), np.zeros(len(rows.places), bool)
    if not lists_cells([len(each) for each in levels.values()]):
        return Tally(
            recoded(~lacking),
            levels,
            found,
            np.zeros(0, np.int64),
            factors,
            None,
            how or wrong,
            skips,
        )
    for name, factor in factors.items():
        same = arranged[name] is before[name]
        cell *= len(levels[name])
        cell += factor.codes if same else found[name].astype(np.int32)[factor.codes]
        lacking |= factor.codes < 0
    partial = None
    if lacking.any():
        partial, rows, cell = recoded(lacking), rows.only(~lacking), cell[~lacking]
    if summed and np.bincount(cell).max(initial=0) > 1:
        rows = rows.noting(f"Added up the counts over {listing(map(repr, summed))}.")
    return Tally(rows, levels, found, cell.astype(np.int64), factors, partial, how or wrong, skips)


def labelled(rows: Rows, missing: str) -> tuple[Rows, dict[str, Factor]]:
    """Each factor's levels, once blank labels are dealt with as `missing` says."""
    blank = {name: factor.codes < 0 for name, factor in rows.labels.items()}
    blank = {name: where for name, where in blank.items() if where.any()}
    lacking = listing(f"{name!r} in {counted(int(at.sum()), 'row')}" for name, at in blank.items())
    incomplete = np.asarray(np.any(list(blank.values()), axis=0))
    if blank and missing == "error":
        first = int(incomplete.argmax())
        labels = listing(f"{name}={factor.label(first)}" for name, factor in rows.labels.items())
        row = rows.places[first] // math.prod(rows.shape[1:]) + 1
        hints = [
            *skip_hints(rows),
            Hint("missing", "drop", "to leave such rows out"),
            Hint("missing", "level", "to make a level of them"),
            Hint("missing", "at_random", "to use the answers that they have"),
            *rows.skipping(incomplete),
        ]
        # Flags and remarks beside counts are mostly blank, and dropping would lose the data.
        full = {
            old: n for old, n in rows.chosen.items() if n not in blank or blank[n].mean() <= 0.5
        }
        if rows.counts is not None and rows.long and 0 < len(full) < len(rows.chosen):
            hints = [Hint("factors", full, "to leave out the columns that are mostly blank")]
        raise Refusal(
            f"There is no label for {lacking}, first in data row {row:,} ({labels}).", *hints
        )
    if blank and missing == "drop":
        if incomplete.all():
            raise ValueError(
                f"Dropping rows leaves no data: every row lacks a label in {listing(blank)}. "
                "Leave out the empty columns with factors=."
            )
        dropped = counted(int(incomplete.sum()), "row")
        if rows.counts is not None:
            held = pd.to_numeric(rows.counts[incomplete], errors="coerce").sum()
            dropped += f", with a count of {held:,.0f},"
        rows = rows.only(~incomplete).noting(f"Dropped {dropped} for a missing label: {lacking}.")
    if missing == "at_random" and (empty := [name for name, at in blank.items() if at.all()]):
        raise ValueError(
            f"Every row lacks a label in {listing(empty)}. Leave it out with factors=."
        )
    factors = {n: settle(n, f, sort_text=rows.counts is None) for n, f in rows.labels.items()}
    if blank and missing == "level":
        factors |= {name: factors[name].with_missing_level() for name in blank}
        rows = rows.noting(f"Made a level of the missing labels: {lacking}.")
    return rows, factors
