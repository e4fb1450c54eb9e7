"""Line up an argument that has a value per cell or per row with the table's cells."""

import numpy as np
import pandas as pd
import xarray as xr

from .. import labels
from ..arrays import Ints
from ..errors import listing
from ..labels import positions, text
from .grid import Grid
from .layout import as_array


def align(grid: Grid, given: object, argument: str) -> tuple[Ints, np.ndarray]:
    """Cells and their values. A cell may come several times, or not at all."""
    layout = grid.layout
    if isinstance(given, str):
        if layout.source is None or not layout.long:
            raise ValueError(
                f"{argument}={given!r} names a column, but the data is not a DataFrame with a "
                "row per cell. Pass an array shaped like the data."
            )
        given = layout.source[text(given)]
    if isinstance(given, pd.Series | pd.DataFrame):
        given = _from_pandas(grid, given, argument)
    if isinstance(given, pd.Series | xr.DataArray) and given.ndim:
        return _by_label(grid, labels.as_series(given), argument)

    values = as_array(given, f"{argument}=")
    shape = tuple(len(found) for found in grid.found.values())
    if values.shape == layout.values.shape:
        return grid.cell, layout.entries(values).ravel()
    if values.shape == shape:
        return _cells(grid, grid.found), values.ravel()
    if not values.ndim:
        raise TypeError(f"{argument}= needs a value for each cell, not {given!r}.")
    own = "" if shape == layout.values.shape else f", or the data's, {layout.values.shape}"
    raise ValueError(
        f"{argument}= has shape {values.shape}, but needs the table's shape, {shape}{own}. "
        "To give values for some of the factors only, pass a labelled DataArray."
    )


def one_per_cell(grid: Grid, cells: Ints, codes: Ints, argument: str) -> Ints:
    """The code on which each cell's rows agree, or -1 where it has none."""
    agreed = np.full(grid.size, -1)
    agreed[cells] = codes
    differs = agreed[cells] != codes
    if differs.any():
        raise ValueError(
            f"The rows of cell {grid.name(cells[differs.argmax()])} disagree on {argument}=. "
            "Give them the same value, or add the factor that tells them apart."
        )
    return agreed


def _from_pandas(
    grid: Grid, given: pd.Series | pd.DataFrame, argument: str
) -> np.ndarray | pd.Series:
    """Values in the order of the data's rows, or labelled by factors."""
    source = grid.layout.source
    own = [] if source is None else source.axes[: grid.layout.values.ndim]
    pairs = list(zip(own, given.axes, strict=True)) if len(own) == given.ndim else []
    if pairs and all(ours.equals(theirs) for ours, theirs in pairs):
        return given.to_numpy()
    unique = all(axis.is_unique for axis in given.axes)
    names = [name for axis in given.axes for name in axis.names]
    if unique and len(set(names)) == len(names) and all(text(n) in grid.levels for n in names):
        return labels.as_series(given)
    if unique and pairs and all(set(ours) <= set(theirs) for ours, theirs in pairs):
        rows = (theirs.get_indexer(ours) for ours, theirs in pairs)
        return given.to_numpy()[np.ix_(*rows)]
    raise ValueError(
        f"The index of {argument}= matches neither the data's nor its factors "
        f"({listing(grid.levels)}). Name its index after the factors, with each label once, "
        "or pass .to_numpy() to match by position."
    )


def _by_label(grid: Grid, given: pd.Series, argument: str) -> tuple[Ints, np.ndarray]:
    entry = labels.align(given.index, grid.levels, f"{argument}=")
    for name in given.index.names:
        levels, has = grid.levels[text(name)], given.index.unique(name)
        if len(lacking := np.setdiff1d(grid.found[text(name)], positions(levels, has))):
            raise ValueError(
                f"{argument}= is matched by label, and needs each level of {name!r} exactly once. "
                f"Missing or repeated: {listing(levels[lacking])}. It has: {listing(has)}."
            )
    return np.flatnonzero(entry >= 0), given.to_numpy()[entry[entry >= 0]]


def _cells(grid: Grid, places: dict[str, Ints]) -> Ints:
    """The cells at every combination of these positions along the factors."""
    return np.arange(grid.size).reshape(grid.shape)[np.ix_(*places.values())].ravel()
