"""A factor that nobody observed. It is the table's last, and is missing in every row."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Ints
from ..errors import unknown
from ..labels import factor_name
from ..limits import MAX_CLASSES, MAX_LATENT_CELLS
from .cells import Cells
from .grid import Grid
from .observations import Observations
from .units import as_rows

_BY_CELL = ("possible", "offset", "stratum")


def check_classes(count: Any, argument: str) -> int:
    if (
        isinstance(count, bool)
        or not isinstance(count, Integral)
        or not 0 < int(count) <= MAX_CLASSES
    ):
        raise ValueError(f"{argument} takes from 1 to {MAX_CLASSES} classes, not {count!r}.")
    return int(count)


def with_latent(cells: Cells, latent: Any, fixed: Any = None) -> Cells:
    """A table of many cells keeps only its rows, as its likelihood is then much quicker.

    `fixed` names the groups, which a grid that lists no cells does not yet know.
    """
    if fixed is not None and not cells.grid.listed:
        cells = _in_groups(cells, [fixed] if isinstance(fixed, str) else list(fixed))
    name, count = _declared(cells, latent)
    plain = cells.possible.all() and not (cells.design and len(cells.design.noise))
    if cells.grid.size > MAX_LATENT_CELLS and plain:
        cells = as_rows(cells)
    grid = _with_levels(cells.grid, cells.levels | {name: pd.RangeIndex(1, count + 1, name=name)})
    seen, size = cells.observations, len(cells.observations.by_cell)
    whole = np.flatnonzero(seen.by_cell)
    codes = np.transpose(np.unravel_index(whole, cells.shape)) if size else cells.codes[:0]
    codes = np.pad(np.r_[codes, cells.codes], [(0, 0), (0, 1)], constant_values=-1)
    counts = np.r_[seen.by_cell[whole], seen.counts]
    rows = Observations.of_rows(grid, np.zeros(size * count, np.int64), codes, counts)
    place = np.full(size + len(seen.counts), -1)
    place[np.r_[whole, size + np.arange(len(seen.counts))]] = size * count + np.arange(len(codes))
    return _moved(cells, grid, rows, place, np.arange(size).repeat(count))


def without_latent(cells: Cells) -> Cells:
    """The table of what was observed."""
    if not cells.latent:
        return cells
    grid = _with_levels(cells.grid, {f: v for f, v in cells.levels.items() if f != cells.latent})
    codes, counts, size = cells.codes[:, :-1], cells.observations.counts, grid.size * grid.listed
    whole = (codes >= 0).all(axis=1) & grid.listed
    place = size + np.cumsum(~whole) - 1
    if size:
        place[whole] = np.ravel_multi_index(tuple(codes[whole].T), grid.shape)
    by_cell = np.bincount(place[whole], counts[whole], size).astype(np.int64)
    rows = Observations.of_rows(grid, by_cell, codes[~whole], counts[~whole])
    place = np.r_[np.full(len(cells.observations.by_cell), -1), place]
    return _moved(cells, grid, rows, place, np.arange(size) * cells.shape[-1])


def _moved(cells: Cells, grid: Grid, rows: Observations, place: Ints, source: Ints) -> Cells:
    """With the design carried over, as in `Design.moved`."""
    if design := cells.design and cells.design.moved(place, len(rows.by_class), source):
        confined = np.append(design.confined, False)[
            : len(grid.levels) * bool(design.confined.size)
        ]
        design = replace(design, confined=confined)
    return replace(cells, grid=grid, observations=rows, design=design)


def _declared(cells: Cells, latent: Any) -> tuple[str, int]:
    if not isinstance(latent, Mapping) or len(latent) != 1:
        raise ValueError(
            f"latent= takes one factor and its number of levels, as in {{'kind': 2}}, not "
            f"{latent!r}. For several, give one factor a level for each of their combinations."
        )
    ((name, count),) = latent.items()
    if (name := str(name)) in cells.factors:
        raise ValueError(
            f"latent= names {name!r}, which is in the data. Choose another name, or leave that "
            "column out with factors=."
        )
    if not name or name != factor_name(name):
        raise ValueError(f"latent= cannot be called {name!r}. Choose another name, such as 'kind'.")
    if cells.hidden.any() or cells.has_exposure:
        raise ValueError(
            "latent= cannot go with unobserved=, censored=, offset= or exposure=, which describe "
            "whole cells. Leave one of them out."
        )
    if cells.observations.mechanism:
        raise ValueError(
            "latent= already allows for wrong answers, and takes gaps only as missing='at_random'. "
            "Leave out misclassified= and NotAtRandom."
        )
    if not cells.fixed and len(cells.strata) > 1:
        raise ValueError("With latent=, fixed= must name factors, and not label the cells.")
    if len(cells.factors) - len(cells.fixed or ()) < 2:
        raise ValueError("latent= needs at least two factors that are not in fixed=.")
    return name, check_classes(count, "latent=")


def _in_groups(cells: Cells, names: list[str]) -> Cells:
    for name in names:
        if name not in cells.factors:
            raise unknown("factor in fixed=", name, cells.factors)
        if (cells.codes[:, cells.factors.index(name)] < 0).any():
            raise ValueError(
                f"Some rows lack the fixed factor {name!r}. Fill it in, or remove them."
            )
    return replace(cells, grid=replace(cells.grid, fixed=tuple(names)))


def _with_levels(grid: Grid, levels: dict[str, pd.Index]) -> Grid:
    """The same grid with a last factor added or taken away."""
    new = replace(grid, levels=levels)
    if not grid.listed:
        return new
    source = np.arange(new.size) * grid.size // new.size
    return replace(new, **{name: getattr(grid, name)[source] for name in _BY_CELL})
