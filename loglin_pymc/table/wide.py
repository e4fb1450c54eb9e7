"""Read a cross-table, whose header holds the levels of a factor."""

import numpy as np
import pandas as pd

from ..arrays import Floats
from .layout import numbers
from .lookalikes import COUNT_NAME, ID_NAME, holds_counts
from .margins import TOTAL
from .sheets import Columns
from .spelling import as_counts, as_labels

ACROSS = "column"
ROWS = 1000  # enough to see what a column holds


def looks_wide(columns: Columns) -> bool:
    """Whether distinct labels down the side are followed by a block of counts."""
    side = _side(columns)
    block = [name for name in columns if name not in side]
    if len(block) < 2 or any(name and ID_NAME.fullmatch(name) for name in side):
        return False
    if any(COUNT_NAME.fullmatch(name) and not TOTAL.fullmatch(name) for name in block):
        return False
    if pd.DataFrame({name: columns[name].codes[:ROWS] for name in side}).duplicated().any():
        return False
    sizes = pd.DataFrame({name: _sizes(columns[name]) for name in block})
    if holds_counts(sizes) and (not side[0] or _like_labels(columns[side[0]])):
        return True
    if len(side) == 1 and side[0]:
        raise ValueError(
            f"Column {side[0]!r} differs in every row, and the rest are numbers. If it holds "
            "the row labels of a cross-table, name the factor in the header with across=. For a "
            "row per individual, list the columns to use in factors=."
        )
    return False


def cross_table(
    columns: Columns, across: str, named: list[str], decimal: str | None
) -> pd.DataFrame:
    """The columns as `pd.crosstab` would give them. Those in `named` hold labels."""
    last = max(i for i, name in enumerate(columns) if name in [*_side(columns), *named])
    side, block = list(columns)[: last + 1], list(columns)[last + 1 :]
    if not block:
        raise ValueError(
            "across= is for a cross-table: columns of labels, and then a column of counts for "
            f"each level of {across!r}. The last column, {side[-1]!r}, holds labels."
        )
    down = [_edge(columns[name]).rename(name or "row") for name in side]
    frame = pd.DataFrame({name: as_counts(columns[name], name, decimal) for name in block})
    frame.index = pd.MultiIndex.from_arrays(down) if len(down) > 1 else down[0]
    frame.columns = _edge(pd.Categorical(block)).rename(across)
    return frame


def _side(columns: Columns) -> list[str]:
    """The first column, and all up to the last that is mostly not numbers."""
    names = list(columns)
    for i in range(len(names) - 1, 0, -1):
        column = columns[names[i]][:ROWS]
        if 2 * np.isfinite(_sizes(column)).sum() < column.notna().sum():
            return names[: i + 1]
    return names[:1]


def _sizes(column: pd.Categorical) -> Floats:
    """The first numbers of a column, roughly: a mark before three digits is for thousands."""
    spelt = pd.Series(np.asarray(column[:ROWS], dtype=object), dtype="str")
    spelt = spelt.str.replace(r"(?<=\d)[.,'’\s](?=\d{3}\b)", "", regex=True).str.replace(",", ".")
    return numbers(spelt.to_numpy(dtype=object))[0]


def _like_labels(column: pd.Categorical) -> bool:
    """Whether a first column is text, or numbers too regular to be counts."""
    values = _sizes(column)
    known = values[np.isfinite(values)]
    if 2 * len(known) < len(values):
        return True
    steps = np.diff(known)
    return bool((steps > 0).all() and (known[0] <= 1 or (len(steps) > 1 and np.ptp(steps) == 0)))


def _edge(labels: pd.Categorical) -> pd.Index:
    """Labels along one edge, where a total does not stop the others from being numbers."""
    totals = [label for label in labels.categories if TOTAL.fullmatch(label)]
    others = as_labels(labels.remove_categories(totals)).astype(object)
    return pd.Index(others.where(~labels.isin(totals), np.asarray(labels, dtype=object)))
