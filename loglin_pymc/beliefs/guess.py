"""Per-cell numbers that a prior is given."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Floats
from ..data.cells import Cells
from ..errors import listing
from ..structure.table import Table


def positive_per_cell(values: Any, cells: Cells, argument: str) -> Floats:
    """A positive number for each cell, matched by label if `values` has any."""
    if isinstance(values, pd.DataFrame):
        values = values.stack(list(range(values.columns.nlevels)))
    if isinstance(values, pd.Series):
        if set(values.index.names) == {None}:
            values = values.rename_axis(cells.factors[: values.index.nlevels])
        values = values.to_xarray()
    if isinstance(values, xr.DataArray):
        values = _by_label(values, cells, argument)
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise TypeError(f"{argument} takes a table of numbers, not {values!r}.") from None
    if array.shape not in ((), cells.shape):
        raise ValueError(f"{argument} has shape {array.shape}, but the table has {cells.shape}.")
    flat = np.broadcast_to(array, cells.shape).ravel()
    if len(bad := np.flatnonzero(cells.possible & ~((flat > 0) & np.isfinite(flat)))):
        raise ValueError(
            f"{argument} needs a positive number for each cell, but has {flat[bad[0]]} "
            f"at {cells.name(bad[0])}."
        )
    return flat


def _by_label(values: xr.DataArray, cells: Cells, argument: str) -> np.ndarray:
    if strangers := set(values.dims) - set(cells.factors):
        raise ValueError(
            f"{argument} has the axes {listing(strangers)}, but the table's factors are "
            f"{listing(cells.factors)}."
        )
    for factor in set(values.dims) & set(values.indexes):
        values = values.assign_coords({factor: values.get_index(factor).astype(str)})
        values = values.reindex({factor: cells.levels[str(factor)].astype(str)})
    absent = {f: len(levels) for f, levels in cells.levels.items() if f not in values.dims}
    return values.expand_dims(absent).transpose(*cells.factors).values


def guessed_logits(guess: Any, table: Table) -> Floats:
    """The log of guessed probabilities, less the offset.

    A structural zero has no guess, so it takes the value that additive effects fit to it.
    """
    cells = table.cells
    probabilities = positive_per_cell(guess, cells, "mean=")
    logits = np.log(np.where(cells.possible, probabilities, 1.0)) - cells.offset
    impossible = ~cells.possible
    if impossible.any():
        stratum = np.unique(cells.stratum, return_inverse=True)[1]
        groups = [stratum, *np.indices(cells.shape).reshape(len(cells.shape), -1)]
        for _ in range(200):  # backfitting, with the missing values refilled as it goes
            residual = logits.copy()
            for group in groups:
                residual -= (np.bincount(group, residual) / np.bincount(group))[group]
            logits[impossible] -= residual[impossible]
            if abs(residual[impossible]).max() < 1e-9:
                break
    return logits
