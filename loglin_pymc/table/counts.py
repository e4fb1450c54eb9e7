"""The count and the kind of each cell."""

from itertools import combinations

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..limits import MAX_TOTAL
from .cells import Kind
from .grid import Grid
from .layout import numbers

ARGUMENT = {
    Kind.STRUCTURAL: "structural_zeros",
    Kind.UNOBSERVED: "unobserved",
    Kind.CENSORED: "censored",
}


def count_cells(grid: Grid, declared: dict[Kind, Bools]) -> tuple[Ints, Ints]:
    """Each cell's count and kind, once they are seen to agree."""
    kind = _kinds(grid, declared)
    entries = _entries(grid)
    blank = np.bincount(grid.cell, np.isnan(entries), grid.size) > 0
    counts = np.bincount(grid.cell, np.nan_to_num(entries), grid.size)

    if (wrong := blank & (kind == Kind.OBSERVED)).any():
        selection = grid.selection(int(wrong.argmax()))
        raise ValueError(
            f"The count is blank in cell {grid.first(wrong)}. Is it zero, structural or "
            f"unobserved? Write 0 if none were seen, pass structural_zeros={selection} if it "
            f"cannot occur, or pass unobserved={selection} if its count is unknown."
        )
    if (wrong := blank & (kind == Kind.CENSORED)).any():
        raise ValueError(
            f"The count is blank in censored cell {grid.first(wrong)}. Give its upper bound, "
            "or move it from censored= to unobserved=."
        )
    for empty in (Kind.STRUCTURAL, Kind.UNOBSERVED):
        if (wrong := (counts > 0) & (kind == empty)).any():
            raise ValueError(
                f"{ARGUMENT[empty]}= covers cell {grid.first(wrong)}, where the count is "
                f"{counts[wrong.argmax()]:,.0f}. Take it out of {ARGUMENT[empty]}=, or set its "
                "count to 0 to analyse the table without it."
            )
    if not counts[kind == Kind.OBSERVED].any():
        raise ValueError(
            f"Every observed count is zero, from cell {grid.name(0)} on, so there is nothing to "
            "analyse. Check the data and counts=."
        )
    if counts.sum() > MAX_TOTAL:
        raise ValueError(
            f"The counts add up to {counts.sum():.4g}, and the limit is {MAX_TOTAL:.0e}. The "
            f"largest is in cell {grid.name(int(counts.argmax()))}. Check that these are counts."
        )
    return counts.astype(np.int64), kind


def _kinds(grid: Grid, declared: dict[Kind, Bools]) -> Ints:
    for one, other in combinations(declared, 2):
        if (both := declared[one] & declared[other]).any():
            raise ValueError(
                f"Both {ARGUMENT[one]}= and {ARGUMENT[other]}= cover cell {grid.first(both)}. "
                "A cell has one kind: take it out of one of them."
            )
    kind = np.full(grid.size, Kind.OBSERVED, dtype=np.int64)
    for each, cells in declared.items():
        kind[cells] = each
    return kind


def _entries(grid: Grid) -> Floats:
    """The counts as given, each a whole number or NaN. They are checked before they add up."""
    given = grid.layout.entries(grid.layout.values).ravel()
    values, not_number = numbers(given)

    def refuse(wrong: Bools, fault: str, advice: str) -> None:
        if wrong.any():
            at = wrong.argmax()
            shown = repr(str(given[at])) if not_number[at] else f"{values[at]:.15g}"
            raise ValueError(
                f"The count {shown} in cell {grid.name(grid.cell[at])} is {fault}. {advice}"
            )

    refuse(not_number, "not a number", "Write a whole number, or leave it blank if it is unknown.")
    refuse(np.isinf(values), "infinite", "Counts are whole numbers from 0 up.")
    refuse(values < 0, "negative", "If that is a code for an unknown count, leave it blank.")
    refuse(values > MAX_TOTAL, f"over the limit of {MAX_TOTAL:.0e}", "Check that it is a count.")
    whole = np.round(values)
    refuse(
        np.abs(values - whole) > 1e-12 * whole,  # 0.07 * 100 is 7
        "not a whole number",
        "Give the number of individuals, not a proportion or a weighted total. Do not round "
        "survey weights into counts: that misstates how much evidence there is.",
    )
    return whole
