"""The units that gave each answer, as a paper counts them: nobody is shared out or imputed."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints
from ..table.cells import Cells


def recorded(cells: Cells) -> Mapping[str, pd.Index]:
    """The answers that could be given, which may not be the true levels."""
    how = cells.observations.mechanism
    return how.recorded(cells.grid) if how else cells.levels


def answers(cells: Cells, factor: str) -> Ints:
    """Each class's position among the recorded levels, or one past them if it gave no answer."""
    axis, levels = cells.factors.index(factor), recorded(cells)[factor]
    codes = cells.codes[:, axis]
    if cells.grid.listed:
        listed = np.arange(len(cells.observations.by_cell)) // prod(cells.shape[axis + 1 :])
        codes = np.r_[levels.get_indexer(cells.levels[factor])[listed % cells.shape[axis]], codes]
    return codes.astype(np.int64) % (len(levels) + 1)


def tallied(cells: Cells, factors: Sequence[str], by_class: Floats) -> Floats:
    """Sums with an axis for each factor, whose last entry is for no answer."""
    shape = [len(recorded(cells)[factor]) + 1 for factor in factors]
    places = np.zeros(len(by_class), np.int64)
    for factor, size in zip(factors, shape, strict=True):
        places = places * size + answers(cells, factor)
    return np.bincount(places, by_class, prod(shape)).reshape(shape)


def exposures(cells: Cells) -> Floats:
    """The person-years or the like of each class whose count is known."""
    if cells.study and cells.study.exposure is not None:
        return cells.study.exposure * cells.observations.counts
    return np.exp(cells.offset) * cells.observed


def counts_of(cells: Cells, weighted: bool = False) -> Floats:
    """The units of each class, or their events if they have person-years."""
    events = cells.study.events if cells.study else None
    return (cells.weights if weighted else cells.observations.by_class) * (
        1 if events is None else events
    )
