"""Read a cross-table, whose header holds the levels of a factor."""

import numpy as np
import pandas as pd

from .lookalikes import COUNT_NAME, ID_NAME, holds_counts
from .margins import TOTAL
from .sheets import Columns
from .spelling import as_counts, as_labels

ACROSS = "column"


def looks_wide(columns: Columns) -> bool:
    """Whether distinct labels down the side are followed by a block of counts."""
    side = _side(columns)
    block = [name for name in columns if name not in side]
    if len(block) < 2 or any(name and ID_NAME.fullmatch(name) for name in side):
        return False
    if any(COUNT_NAME.fullmatch(name) and not TOTAL.fullmatch(name) for name in block):
        return False
    if pd.DataFrame({name: columns[name].codes[:1000] for name in side}).duplicated().any():
        return False
    digits = {name: columns[name].categories.str.replace(r"\D", "", regex=True) for name in block}
    sizes = {
        name: np.append(pd.to_numeric(found.str[:15], errors="coerce"), np.nan)[columns[name].codes]
        for name, found in digits.items()
    }
    if holds_counts(pd.DataFrame(sizes).head(1000)):
        return True
    if len(side) == 1 and side[0]:
        raise ValueError(
            f"Column {side[0]!r} differs in every row, and the rest are numbers. For a "
            "cross-table, name the factor in the header with across=. For a row per "
            "individual, list the columns to use in factors=."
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
        found = columns[names[i]].categories[:100]
        numeric = found.str.fullmatch("[0-9]+([.,'’ \u00a0\u202f][0-9]+)*")
        if 2 * numeric.sum() < len(found):
            return names[: i + 1]
    return names[:1]


def _edge(labels: pd.Categorical) -> pd.Index:
    """Labels along one edge, where a total does not stop the others from being numbers."""
    totals = [label for label in labels.categories if TOTAL.fullmatch(label)]
    others = as_labels(labels.remove_categories(totals)).astype(object)
    return pd.Index(others.where(~labels.isin(totals), np.asarray(labels, dtype=object)))
