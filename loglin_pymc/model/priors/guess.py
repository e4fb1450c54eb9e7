"""Per-cell numbers that a prior is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse.linalg import lsqr

from ...arrays import Floats, entries_of, indicators
from ...labels import align, as_series
from ...limits import MAX_GUESSED_CELLS
from ...table.cells import Cells
from ...table.table import Table
from ...terms.term import Term
from ..parts import Tensor
from ..predictors.extended import predictor_of
from ..symbolic import check_order, logarithm


def positive_per_cell(values: Any, cells: Cells, argument: str) -> Floats:
    """A positive number for each cell, matched by label if `values` has any."""
    cells.grid.require_cells(argument, "Leave it out, or choose fewer factors with factors=.")
    if isinstance(values, pd.Series | pd.DataFrame):
        values = as_series(values)
        if set(values.index.names) == {None}:
            values = values.rename_axis(cells.factors[: values.index.nlevels])
        entry = align(values.index, cells.levels, argument)
        values = np.append(values.to_numpy(), np.nan)[entry].reshape(cells.shape)
    elif isinstance(values, xr.DataArray) and values.ndim:
        values = by_label(values, cells, argument)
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
            f"at {cells.grid.name(bad[0])}."
        )
    return flat


def by_label(
    values: xr.DataArray, cells: Cells, argument: str, leading: tuple[str, ...] = ()
) -> np.ndarray:
    """Values in the table's order, after any `leading` dims. A level that they lack gets NaN."""
    values = values.transpose(*leading, ...)
    lead, dims = values.shape[: len(leading)], values.dims[len(leading) :]
    # An axis without labels is in the table's order.
    edges = [
        cells.levels[str(dim)]
        if dim not in values.indexes and len(cells.levels.get(str(dim), ())) == values.sizes[dim]
        else values.get_index(dim)
        for dim in dims
    ]
    entry = align(pd.MultiIndex.from_product(edges, names=dims), cells.levels, argument)
    aligned = values.to_numpy().reshape(*lead, -1)[..., entry]
    return np.where(entry < 0, np.nan, aligned).reshape(*lead, *cells.shape)


def guessed_logits(guess: Any, table: Table) -> Floats:
    """The log of guessed probabilities, less the offset."""
    cells = table.cells
    probabilities = positive_per_cell(guess, cells, "mean=")
    return _filled(np.log(np.where(cells.possible, probabilities, 1.0)) - cells.offset, cells)


def random_mean(guess: Tensor, table: Table, terms: Sequence[Term]) -> Tensor:
    """The coefficients of a guess that is a PyMC variable. They are linear in its logarithms."""
    cells, entries = table.cells, entries_of(guess)
    if cells.grid.size > MAX_GUESSED_CELLS:
        raise ValueError(
            f"mean= may be a PyMC variable on up to {MAX_GUESSED_CELLS:,} cells, and this table "
            f"has {cells.grid.size:,}. Choose fewer factors with factors=."
        )
    if entries.shape not in (cells.shape, (cells.grid.size,)):
        raise ValueError(
            f"mean= is a table of probabilities, but has shape {entries.shape} where the table has "
            f"{cells.shape}."
        )
    check_order(cells.levels, "mean=")
    live, project = np.flatnonzero(cells.possible), predictor_of(table, terms, ()).coefficients
    matrix = np.array([project(_filled(np.eye(1, entries.size, c)[0], cells)) for c in live])
    logs = logarithm(
        guess.ravel()[live], "mean=", "If it holds logarithms, pass pm.math.exp of it."
    )
    return (logs - cells.offset[live]) @ matrix


def _filled(logits: Floats, cells: Cells) -> Floats:
    """A structural zero has no guess, so it takes the value that additive effects fit to it."""
    if not (possible := cells.possible).all():
        stratum = np.unique(cells.stratum, return_inverse=True)[1]
        design = indicators([stratum, *np.indices(cells.shape).reshape(len(cells.shape), -1)])
        centre = logits[possible].mean()
        effects = lsqr(design[possible], logits[possible] - centre, atol=1e-12, btol=1e-12)[0]
        logits[~possible] = centre + design[~possible] @ effects
    return logits
