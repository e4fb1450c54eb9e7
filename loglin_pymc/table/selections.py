"""Which cells an argument such as `structural_zeros=` picks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Bools, Ints
from ..errors import unknown
from ..labels import positions, text
from .align import align, one_per_cell
from .grid import Grid
from .layout import numbers

FLAGS = {"true": 1, "yes": 1, "false": 0, "no": 0}


def select(grid: Grid, given: object, argument: str) -> Bools:
    if given is None:
        return np.zeros(grid.size, dtype=bool)
    if isinstance(given, Mapping):
        given = [given]
    if isinstance(given, list | tuple) and all(isinstance(each, Mapping) for each in given):
        picked = np.zeros(grid.shape, dtype=bool)
        for selection in given:
            picked[np.ix_(*_places(grid, selection, argument))] = True
        return picked.ravel()

    cells, values = align(grid, given, argument)
    if values.dtype.kind in "OU":  # as a file spells them
        values = np.array([FLAGS.get(text(value).lower(), value) for value in values], dtype=object)
    flags, wrong = numbers(values)
    wrong |= ~np.isin(flags, (0, 1)) & ~np.isnan(flags)
    if wrong.any():
        at = wrong.argmax()
        raise ValueError(
            f"{argument}= must be True or False, but is {text(values[at])!r} for cell "
            f"{grid.name(cells[at])}. Pass booleans, or selections such as {grid.selection(0)}."
        )
    return one_per_cell(grid, cells, (flags == 1).astype(np.int64), argument) == 1


def _places(grid: Grid, selection: Mapping[Any, Any], argument: str) -> list[Ints]:
    """The positions that a selection covers along each factor."""
    if not selection:
        raise ValueError(
            f"An empty selection in {argument}= would cover every cell. "
            f"Name at least one factor, as in {grid.selection(0)}."
        )
    places = {name: np.arange(len(levels)) for name, levels in grid.levels.items()}
    for factor, chosen in selection.items():
        name = text(factor)
        if name not in grid.levels:
            raise unknown(f"factor in {argument}=", factor, grid.levels)
        labels = list(chosen) if pd.api.types.is_list_like(chosen) else [chosen]
        places[name] = positions(grid.levels[name], labels)
        if (places[name] < 0).any():
            label = labels[places[name].argmin()]
            raise unknown(f"level of {name!r} in {argument}=", label, grid.levels[name])
    return list(places.values())
