"""The known log exposure of each cell."""

import numpy as np

from ..arrays import Bools, Floats
from ..labels import text
from .align import align
from .grid import Grid
from .layout import numbers


def log_exposure(grid: Grid, given: object, possible: Bools) -> Floats:
    """The offset of each possible cell, and 0 elsewhere. Exposures of repeated cells add up."""
    offset = np.zeros(grid.size)
    if given is None:
        return offset
    cells, raw = align(grid, given, "offset")
    cells, raw = cells[possible[cells]], raw[possible[cells]]
    values, _ = numbers(raw)
    if (wrong := np.isnan(values) | np.isposinf(values)).any():
        at = wrong.argmax()
        raise ValueError(
            f"offset= is {text(raw[at])!r} in cell {grid.name(cells[at])}. "
            "It must be a finite number: the logarithm of the exposure."
        )
    offset[possible] = -np.inf
    np.logaddexp.at(offset, cells, values)
    if (wrong := np.isneginf(offset)).any():
        raise ValueError(
            f"offset= gives no exposure for cell {grid.first(wrong)}. Add the cell with its "
            "exposure and a count of 0, or if nothing was at risk there, pass "
            f"structural_zeros={grid.selection(int(wrong.argmax()))}."
        )
    return offset
