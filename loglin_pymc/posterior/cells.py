"""From the cells of a table to those of a margin."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from ..arrays import Floats, Ints
from ..table.cells import Cells
from ..table.table import Table

type Reduction = Callable[[Floats], Floats]
# A reduction of log chances by draw, cell of a margin and stratum of all the other factors. The
# strata are an even sample of rows, or one row if the flag says that they are all alike.
type OverRows = Callable[[Sequence[str], Reduction, bool], Floats]


def margin_index(cells: Cells, factors: Sequence[str]) -> tuple[Ints, tuple[int, ...]]:
    """Each cell's position in a margin, and the margin's shape."""
    cells.grid.require_cells("This call")
    shape = tuple(len(cells.levels[factor]) for factor in factors)
    margin = xr.DataArray(np.arange(prod(shape)).reshape(shape), dims=factors)
    everywhere = margin.variable.set_dims(dict(zip(cells.factors, cells.shape, strict=True)))
    return everywhere.values.ravel(), shape


def margin_labels(cells: Cells, factors: Sequence[str]) -> pd.Index:
    """The cells of a margin, in the order of `margin_index`."""
    index = pd.MultiIndex.from_product([cells.levels[f] for f in factors], names=factors)
    return index if len(factors) > 1 else index.get_level_values(0)


def margin_sums(values: np.ndarray, index: Ints) -> np.ndarray:
    """The sums of each row of values over the cells that share a position."""
    return values @ csr_array((np.ones(len(index), np.int64), (np.arange(len(index)), index)))


def margin_cells(cells: Cells, factors: Sequence[str]) -> Cells:
    """The data on a grid that lists the cells of at least these factors."""
    if cells.grid.listed:
        return cells
    factors = [f for f in cells.factors if f in factors]
    counts = cells.observations.counts
    frame = pd.DataFrame({"table_count": counts, "table_weight": cells.weights / counts})
    for factor in factors:
        frame[factor] = pd.Categorical.from_codes(
            cells.codes[:, cells.factors.index(factor)], cells.levels[factor]
        )
    return Table(
        frame,
        counts="table_count",
        factors=factors,
        fixed=None if cells.fixed is None else [],
        weights="table_weight" if cells.design else None,
        missing="at_random",
        totals={factor: [] for factor in factors},
    ).cells
