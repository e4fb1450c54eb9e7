"""The table's levels, and the cell that each entry of the data falls in."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from ..arrays import Bools, Ints
from ..errors import listing, unknown
from ..labels import Factor, encode, positions, text
from .layout import Axis, Layout
from .size import check_shape

type Arrange = Callable[[dict[str, pd.Index], frozenset[str]], dict[str, pd.Index]]

MISSING_CHOICES = ("error", "drop", "level")


@dataclass(frozen=True, eq=False)
class Grid:
    layout: Layout
    levels: dict[str, pd.Index]
    found: dict[str, Ints]  # where the levels found in the data are among `levels`
    cell: Ints  # of each kept entry of the layout, flattened

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(levels) for levels in self.levels.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def name(self, cell: int) -> str:
        pairs = zip(self.levels.items(), np.unravel_index(cell, self.shape), strict=True)
        return "(" + ", ".join(f"{factor}={levels[i]}" for (factor, levels), i in pairs) + ")"

    def selection(self, cell: int) -> dict[str, object]:
        """A cell as the user would select it."""
        pairs = zip(self.levels.items(), np.unravel_index(cell, self.shape), strict=True)
        return {factor: levels.tolist()[i] for (factor, levels), i in pairs}

    def first(self, cells: Bools) -> str:
        """The first marked cell, and how many more there are."""
        more = int(cells.sum()) - 1
        return self.name(int(cells.argmax())) + (f" and {more:,} more" if more else "")


def build_grid(layout: Layout, missing: str, arrange: Arrange | None) -> Grid:
    layout, factors = _factors(layout, missing)
    levels = {name: factor.levels for name, factor in factors.items()}
    check_shape({name: len(each) for name, each in levels.items()})
    found = {name: np.arange(len(each)) for name, each in levels.items()}
    if arrange is not None:
        arranged = arrange(dict(levels), frozenset(n for n in factors if factors[n].ordered))
        for name, before in levels.items():
            if arranged[name] is not before:
                found[name] = positions(arranged[name], before)
        levels = {name: arranged[name] for name in levels}
        check_shape({name: len(each) for name, each in levels.items()})

    shape = [len(each) for each in levels.values()]
    stride = {name: math.prod(shape[i + 1 :]) for i, name in enumerate(levels)}
    steps = [
        sum(
            ((found[name] * stride[name])[factors[name].codes] for name in axis.labels),
            start=np.zeros(len(axis.kept), dtype=np.int64),
        )
        for axis in layout.axes
    ]
    named = {name: each.rename(name) for name, each in levels.items()}
    return Grid(layout, named, found, reduce(np.add.outer, steps).ravel())


def _factors(layout: Layout, missing: str) -> tuple[Layout, dict[str, Factor]]:
    """Each factor's levels, once blank labels are dealt with as `missing` says."""
    if not isinstance(missing, str) or missing not in MISSING_CHOICES:
        raise unknown("choice of missing=", missing, MISSING_CHOICES)
    factors = {
        name: encode(name, labels, sort_text=layout.individuals)
        for axis in layout.axes
        for name, labels in axis.labels.items()
    }
    for side, axis in enumerate(layout.axes):
        blank = {name: factors[name].codes < 0 for name in axis.labels}
        blank = {name: rows for name, rows in blank.items() if rows.any()}
        if not blank:
            continue
        if missing == "level":
            factors |= {name: factors[name].with_missing_level() for name in blank}
        elif missing == "drop":
            keep = ~np.any(list(blank.values()), axis=0)
            if not keep.any():
                raise ValueError(
                    f"missing='drop' leaves no data: every row lacks a label in {listing(blank)}. "
                    "Leave out the empty columns with factors=, or pass missing='level'."
                )
            return _factors(layout.only(side, keep), missing)
        else:
            raise _unlabelled(axis, blank)
    return layout, {name: factors[name] for name in layout.factors}


def _unlabelled(axis: Axis, blank: dict[str, Bools]) -> ValueError:
    counts = {name: int(rows.sum()) for name, rows in blank.items()}
    where = (f"{name!r} in {n:,} row{'s' * (n > 1)}" for name, n in counts.items())
    first = min(int(rows.argmax()) for rows in blank.values())
    row = {name: text(labels.iloc[first]) for name, labels in axis.labels.items()}
    row |= {name: "" for name, rows in blank.items() if rows[first]}
    return ValueError(
        f"There is no label for {listing(where)}, first in data row {first + 1:,} "
        f"({listing(map('='.join, row.items()))}). Pass missing='drop' to leave such rows out, or "
        "missing='level' to make a level of them."
    )
