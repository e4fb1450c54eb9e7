"""Keep row and column totals from becoming levels."""

import re

import numpy as np
import pandas as pd

from ..arrays import Bools
from ..labels import text
from .layout import Axis, Layout, numbers

TOTAL = re.compile(
    r"((grand|row|column|col|sub)[ _-]?)?(totals?|sums?)|all|overall|margin"
    r"|totale|totaal|gesamt|insgesamt|summe|suma|ensemble",
    re.IGNORECASE,
)


def without_margins(layout: Layout) -> Layout:
    """A cross-table less the rows and columns that are called totals and do add up."""
    _refuse_unnamed_margins(layout)
    for side in (0, 1):
        axis = layout.axes[side]
        lines = np.nan_to_num(np.moveaxis(numbers(layout.entries(layout.values))[0], side, 0))
        named = _called_total(axis)
        if named.all() or not named.any():
            continue
        body = lines[~named]
        margin = named & (lines == body.sum(axis=0)).all(axis=1)
        suspect = named & ~margin & (lines >= body.max(axis=0)).all(axis=1)
        if suspect.any() and len(body) > 1:
            label = _label(axis, int(suspect.argmax()))
            raise ValueError(
                f"The {('row', 'column')[side]} {label!r} looks like a total, but is not the sum "
                "of the others. Remove it, or rename it if it is a level."
            )
        layout = layout.only(side, ~margin)
    return layout


def refuse_totals(layout: Layout) -> None:
    """Refuse a level that is called a total and holds as much as the other levels together."""
    if layout.individuals:
        return
    for side, axis in enumerate(layout.axes):
        for name, labels in axis.labels.items():
            named = _matches(labels)
            if named.any():
                counts = np.moveaxis(numbers(layout.entries(layout.values))[0], side, 0)
                total, rest = np.nansum(counts[named]), np.nansum(counts[~named])
                if rest > 0 and total in (rest, 2 * rest):  # subtotals and a grand total
                    raise ValueError(
                        f"Level {text(labels[named].iloc[0])!r} of {name!r} holds the totals of "
                        "the other levels. Remove those entries, or rename it if it is a level."
                    )


def _refuse_unnamed_margins(layout: Layout) -> None:
    """A last row and a last column that share a label and both add up are totals by any name."""
    counts = numbers(layout.values)[0]
    down, across = (_label(axis, -1) for axis in layout.axes)
    if min(counts.shape) < 3 or down != across or TOTAL.fullmatch(down) or not down[:1].isalpha():
        return
    if all(np.array_equal(lines[-1], lines[:-1].sum(axis=0)) for lines in (counts, counts.T)):
        raise ValueError(
            f"The row and the column {down!r} hold the totals of the others. Remove them, or "
            f"pass frame.stack() if {down!r} is a level."
        )


def _label(axis: Axis, position: int) -> str:
    return ", ".join(filter(None, (text(each.iloc[position]) for each in axis.labels.values())))


def _called_total(axis: Axis) -> Bools:
    named = np.zeros(len(axis.kept), dtype=bool)
    for labels in axis.labels.values():
        named |= _matches(labels)
    return named


def _matches(labels: pd.Series) -> Bools:
    if labels.dtype.kind in "biufmM":
        return np.zeros(len(labels), dtype=bool)
    spelt = labels.astype("str")
    totals = [label for label in spelt.dropna().unique() if TOTAL.fullmatch(label.strip())]
    return spelt.isin(totals).to_numpy() if totals else np.zeros(len(labels), dtype=bool)
