"""Find the table in a sheet of text: its header, its rows and its columns."""

from collections.abc import Collection, Sequence
from statistics import median_high

import numpy as np
import pandas as pd

from ..labels import text
from .names import refuse_repeats

HEAD = 100  # rows in which to look for the header
BLANKS = ["", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]  # failed formulas

type Columns = dict[str, pd.Categorical]  # trimmed text, with NaN for blanks


def header_row(rows: Sequence[Sequence[str]], names: Collection[str]) -> int:
    """The first row that has all of `names`, or else the first that is not a title or a note."""
    filled = [[text(field) for field in row if text(field)] for row in rows]
    used = [i for i, row in enumerate(filled) if row]
    if not used:
        raise ValueError("The file is empty. It needs a row of column names and rows of data.")
    for i in used:
        if names and set(names) <= set(filled[i]):
            return i
    width = median_high(len(filled[i]) for i in used)
    full = next(i for i in used if len(filled[i]) >= width)
    _refuse_title_like_header(filled, full)
    # Just above the first full row may stand a header whose corner is blank, or that lacks names.
    above = filled[full - 1] if full else []
    if len(above) > 1 or (width == 2 and above and not text(rows[full - 1][0])):
        notes = len(above) == 2 and width > 3 and len(rows[full - 1]) == 2
        return full if notes else full - 1
    return full


def tidy(fields: pd.DataFrame) -> Columns:
    """Columns under the names in the first row, without the empty rows and columns."""
    header = [text(name) for name in fields.iloc[0]]
    body = [_trimmed(column.iloc[1:]) for _, column in fields.items()]
    filled = np.any([column.codes >= 0 for column in body], axis=0)
    if not filled.any():
        raise ValueError("The file has a row of column names, but no rows of data below it.")
    kept = [i for i, column in enumerate(body) if header[i] or len(column.categories)]
    for i in kept[1:]:
        if not header[i]:
            raise ValueError(
                f"Column {fields.columns[i] + 1} has values but no name. The file needs a "
                "single header row, with a name for each column."
            )
    refuse_repeats((header[i] for i in kept), "the header")
    columns = {header[i]: body[i] if filled.all() else body[i][filled] for i in kept}
    if all(name in column.categories for name, column in columns.items()):
        raise ValueError(
            f"The first row ({', '.join(columns)}) also occurs among the data. The file needs "
            "one row of column names, at the top."
        )
    return columns


def _refuse_title_like_header(filled: list[list[str]], header: int) -> None:
    """Refuse a gap below which stands a row unlike all the rest, which repeat each other."""
    gap = next((i for i in range(header, len(filled)) if not filled[i]), len(filled))
    below = [row for row in filled[gap:] if row]
    labels = [label for row in below[1:] for label in row]
    if below and len(set(labels)) < len(labels) / 2:
        others = {*labels, *(label for row in filled[:gap] for label in row)}
        if others.isdisjoint(below[0]):
            raise ValueError(
                f"The header may be ({', '.join(filled[header])}) or, below the empty row, "
                f"({', '.join(below[0])}). Name the columns in factors=, or remove the title or "
                "the empty row."
            )


def _trimmed(fields: pd.Series) -> pd.Categorical:
    codes, found = fields.factorize()
    trimmed = found.astype("str").str.strip()
    merged, distinct = pd.factorize(trimmed.where(~trimmed.isin(BLANKS)))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], distinct, validate=False)
