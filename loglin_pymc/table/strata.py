"""The groups of cells whose totals the design fixed."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..arrays import Bools, Ints
from ..errors import unknown
from ..labels import text
from .align import align, one_per_cell
from .cells import Cells
from .grid import Grid
from .names import refuse_repeats


@dataclass(frozen=True, eq=False)
class Design:
    fixed: tuple[str, ...] | None
    stratum: Ints  # as in `Cells`: negative in the strata that hold no data
    strata: pd.Index


def read_design(grid: Grid, fixed: object, counts: Ints, possible: Bools) -> Design:
    names = None if fixed is None else _factor_names(grid, fixed)
    if fixed is None or names == ():
        return Design(names, np.zeros(grid.size, dtype=np.int64), pd.Index(["all"]))
    if names is None:
        group, labels = _given_strata(grid, fixed, possible)
        stratum, occupied = _number(group, counts)
        return Design((), stratum, labels[occupied])

    margin = [len(levels) if name in names else 1 for name, levels in grid.levels.items()]
    group = np.broadcast_to(np.arange(np.prod(margin)).reshape(margin), grid.shape).ravel()
    stratum, occupied = _number(group, counts)
    index = dict(zip(grid.levels, np.unravel_index(occupied, margin), strict=True))
    parts = [np.array([*map(str, grid.levels[name])])[index[name]].tolist() for name in names]
    strata = [", ".join(levels) for levels in zip(*parts, strict=True)]
    refuse_repeats(strata, "the strata, whose names join the levels of fixed= with commas")
    return Design(names, stratum, pd.Index(strata))


def without_empty_levels(cells: Cells, rigid: Collection[str]) -> Cells:
    """Drop the levels of fixed factors at which nothing was sampled, except in `rigid`."""
    counts = cells.counts.reshape(cells.shape)
    keep = {name: np.ones(len(levels), dtype=bool) for name, levels in cells.levels.items()}
    for axis, name in enumerate(cells.factors):
        if name in (cells.fixed or ()) and name not in rigid:
            keep[name] = counts.any(axis=tuple(set(range(counts.ndim)) - {axis}))
    if all(kept.all() for kept in keep.values()):
        return cells
    kept = np.arange(counts.size).reshape(cells.shape)[np.ix_(*keep.values())].ravel()
    return replace(
        cells,
        levels={name: levels[keep[name]] for name, levels in cells.levels.items()},
        counts=cells.counts[kept],
        kind=cells.kind[kept],
        offset=cells.offset[kept],
        stratum=cells.stratum[kept],
    )


def _factor_names(grid: Grid, fixed: object) -> tuple[str, ...] | None:
    """The factors that `fixed` names, in the table's order, or None if it labels strata."""
    layout = grid.layout
    if isinstance(fixed, bool | Mapping):
        raise TypeError(
            f"fixed= takes factor names, [] for the grand total, or stratum labels, not {fixed!r}."
        )
    if isinstance(fixed, str | int):
        spare = layout.source.columns if layout.long and layout.source is not None else []
        if text(fixed) not in grid.levels and isinstance(fixed, str) and text(fixed) in spare:
            return None
        fixed = [fixed]
    if isinstance(fixed, np.ndarray) and fixed.ndim == 1:
        fixed = fixed.tolist()
    if not isinstance(fixed, list | tuple | Set | pd.Index):
        return None
    if not all(map(pd.api.types.is_scalar, fixed)):
        return None
    names = {text(name) for name in fixed}
    strangers = sorted(names - grid.levels.keys())
    if len(names) < len(fixed) and (strangers or len(fixed) in (grid.size, len(layout.values))):
        return None  # labels repeat, and names do not
    if strangers:
        raise unknown("factor in fixed=", strangers[0], grid.levels)
    if len(names) == len(grid.levels):
        raise ValueError(
            "fixed= names every factor, which leaves no count free to vary. Name only those "
            "whose totals the design set, or pass fixed=[] for the grand total."
        )
    return tuple(name for name in grid.levels if name in names)


def _given_strata(grid: Grid, fixed: object, possible: Bools) -> tuple[Ints, pd.Index]:
    """Each cell's position among the given labels, which are in the order of their first cells."""
    cells, values = align(grid, fixed, "fixed")
    order = np.argsort(cells, kind="stable")
    spelt = pd.Series(values[order]).map(text, na_action="ignore").astype("str")
    codes, labels = pd.factorize(spelt.mask(spelt == ""))
    group = one_per_cell(grid, cells[order], codes, "fixed")
    if (wrong := possible & (group < 0)).any():
        raise ValueError(
            f"fixed= gives no stratum for cell {grid.first(wrong)}. Label every cell, adding "
            "rows with a count of 0 where needed, or declare it in structural_zeros=."
        )
    return np.where(group < 0, len(labels), group), labels


def _number(group: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Renumber groups 0, 1, … if they hold data and -1, -2, … if not; and list the former."""
    occupied = np.bincount(group, counts) > 0
    number = np.where(occupied, np.cumsum(occupied) - 1, -np.cumsum(~occupied))
    return number[group], np.flatnonzero(occupied)
