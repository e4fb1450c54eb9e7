"""From the cells of a table to those of a margin."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ..arrays import Floats, Ints
from ..table.cells import Cells
from ..table.design import Design
from ..table.grid import margin_places
from ..table.observations import Observations
from ..table.precision import with_precision

type Reduction = Callable[[Floats], Floats]
# A reduction of log chances by draw, cell of a margin and stratum of all the other factors. The
# strata are an even sample of rows, or one row if the flag says that they are all alike.
type OverRows = Callable[[Sequence[str], Reduction, bool], Floats]


def margin_index(cells: Cells, factors: Sequence[str]) -> tuple[Ints, tuple[int, ...]]:
    """Each cell's position in a margin, and the margin's shape."""
    cells.grid.require_cells("This call")
    shape = tuple(len(cells.levels[factor]) for factor in factors)
    return margin_places(cells.shape, [cells.factors.index(f) for f in factors]), shape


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
    levels = {factor: own for factor, own in cells.levels.items() if factor in factors}
    codes = cells.codes[:, np.isin(cells.factors, list(levels))].astype(np.int64)
    size, lacking = prod(shape := tuple(map(len, levels.values()))), (codes < 0).any(axis=1)
    classes = np.ravel_multi_index(tuple(codes.clip(0).T), shape)
    partial, which = np.unique(codes[lacking], axis=0, return_inverse=True)
    classes[lacking] = size + which

    def sums(values: np.ndarray) -> Floats:
        return np.bincount(classes, values, size + len(partial)).astype(float)

    alike = {name: getattr(cells, name).repeat(size) for name in ("possible", "offset", "stratum")}
    grid = replace(cells.grid, levels=levels, listed=True, **alike)
    counts = sums(cells.observations.counts).astype(np.int64)
    margin = Cells(grid, Observations.of_rows(grid, counts[:size], partial, counts[size:]))
    if not cells.design:
        return margin
    weights, squares, told = sums(cells.weights), sums(cells.design.squares), ~margin.silent
    design = Design(float(weights[told].sum() ** 2 / squares[told].sum()), weights, squares)
    return replace(margin, design=with_precision(margin, design))
