"""Lists, and items ticked as they apply: binary factors of which every unit seen has some "yes"."""

import re
from collections.abc import Iterator

import numpy as np

from ..arrays import Bools, Ints
from ..errors import Hint, Refusal
from ..labels import text
from .cells import Cells, Kind
from .tally import Tally

type Corner = dict[int, int]  # for the axis of each list, the position of its "no"

_NO = re.compile(r"(0|0\.0|-|n|false|absent|out|miss(ed)?|non?e?|not?[ _-].*|un.*|\(missing\))")
_SURPRISING = 10  # units expected in an empty cell, which chance leaves empty once in 20,000 times


def on_no_list(cells: Cells) -> Bools:
    """The unobserved cells that every list misses, at each level of the other factors."""
    unobserved = cells.observations.unobserved.reshape(cells.shape)
    missed = np.zeros(cells.shape, bool)
    seen = cells.possible.reshape(cells.shape) & ~unobserved
    for corner in _empty_corners([each.tolist() for each in cells.levels.values()], seen):
        if len(corner) > 1:
            missed[_index(corner)] = True
    return (missed & unobserved).ravel()


def check_undeclared(tally: Tally, counts: Ints, kind: Ints) -> list[str]:
    """Refuse data that plainly leave out those on no list, or else give a line for the account.

    A count written as 0 is believed. So is the gap in a table of two lists, which any strong
    association could leave.
    """
    levels, grid = [each.tolist() for each in tally.levels.values()], counts.reshape(tally.shape)
    for corner in _empty_corners(levels, grid > 0):
        cells = np.arange(tally.size).reshape(tally.shape)[_index(corner)]
        if len(corner) < min(tally.shape.count(2), 3) or (kind[cells] != Kind.OBSERVED).all():
            continue
        if _least_expected(grid, corner) < _SURPRISING:
            continue
        cell = {list(tally.levels)[axis]: levels[axis][no] for axis, no in corner.items()}
        doubt = Refusal(
            f"Nobody has {', '.join(f'{name}={no}' for name, no in cell.items())}, though the "
            "other counts suggest that many would. As a count of 0, that makes these factors seem "
            "to exclude each other.",
            Hint("unobserved", [cell], "if they are lists and some people are on none"),
            Hint("structural_zeros", [cell], "if everyone had to tick at least one"),
            Hint("unobserved", [], "if the count really is 0"),
        )
        if len(corner) == 2 or np.isin(cells, tally.cell).any():
            return [str(doubt)]
        raise doubt
    return []


def _least_expected(counts: Ints, corner: Corner) -> float:
    """The corner's count under independence, or by Petersen from any list against the others."""
    estimates, independent = [], float(counts.sum())
    for axis, no in corner.items():
        alone = counts[_index(corner | {axis: 1 - no})].sum()
        off, on = (counts[_index({axis: level})].sum() for level in (no, 1 - no))
        estimates.append(float(alone) * off / (on - alone + 1))
        independent *= off / (off + on)
    return min(independent, *estimates)


def _empty_corners(levels: list[list[object]], occupied: Bools) -> Iterator[Corner]:
    """The fewest binary factors whose "no" levels together cover no occupied cell."""
    for corner in _corners(levels):
        if not occupied[_index(corner)].any():
            for axis in reversed(list(corner)):
                fewer = {other: no for other, no in corner.items() if other != axis}
                corner = corner if occupied[_index(fewer)].any() else fewer
            yield corner


def _corners(levels: list[list[object]]) -> Iterator[Corner]:
    """The levels that read as "no". Of other labels, any that several factors share may mean it."""
    nos: Corner = {}
    others: dict[str, Corner] = {}
    for axis, labels in enumerate(levels):
        if len(labels) == 2:
            words = [text(label).lower() for label in labels]
            if len(found := [i for i in (0, 1) if _NO.fullmatch(words[i])]) == 1:
                nos[axis] = found[0]
            else:
                for i, word in enumerate(words):
                    others.setdefault(word, {})[axis] = i
    yield from (corner for corner in (nos, *others.values()) if len(corner) > 1)


def _index(corner: Corner) -> tuple[int | slice, ...]:
    return tuple(corner.get(axis, slice(None)) for axis in range(max(corner, default=0) + 1))
