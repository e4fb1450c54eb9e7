"""Tell counts from labels in a DataFrame that comes without `counts=`."""

import re
from functools import cache

import pandas as pd

from ..errors import listing
from ..labels import text
from .layout import numbers

GLANCE = 20_000  # rows enough to see what a column holds
COUNT_NAME = re.compile(r"counts?|freq|n|frequency|frequencies|number|total|cases", re.IGNORECASE)
SURE_COUNT_NAME = re.compile(r"counts?|freq", re.IGNORECASE)
ID_NAME = re.compile(r"(?i:(.*[ _.])?id|index|subject|respondent|unnamed: \d+)|.*[a-z]I[Dd]|")


def is_crosstab(frame: pd.DataFrame, wanted: dict[str, str] | None) -> bool:
    """Whether the frame's values are counts, with the levels along its edges."""
    columns = [text(column) for column in frame.columns]
    if frame.empty or (wanted and wanted.keys() <= set(columns)):
        return False
    down = [text(name) for name in frame.index.names if name is not None]
    identified = any(map(ID_NAME.fullmatch, down))
    if not down or None in frame.columns.names:  # not from pd.crosstab, but perhaps typed in
        labelled = bool(down) or not is_number(frame.index)
        counted = any(map(SURE_COUNT_NAME.fullmatch, columns)) or len(columns) == 1
        return labelled and not (identified or counted) and holds_counts(frame)

    head = frame.head(100)
    if any(column.dtype.kind == "b" for _, column in head.items()):
        return False
    if numbers(head.to_numpy())[1].mean() > 0.5:
        return False
    if identified and len(frame) >= 10 and not holds_counts(frame):
        raise ValueError(
            f"The rows are labelled by {down[0]!r}, so they may be individuals or the rows of a "
            "cross-table. For individuals, list the columns to use in factors=. For counts, "
            "pass frame.stack()."
        )
    return True


def holds_counts(frame: pd.DataFrame) -> bool:
    """Whether a block of numbers is too varied to be coded answers, which repeat."""
    columns = [column for _, column in frame.items()]
    if not all(map(is_number, columns)):
        return False
    varied = sum(column.nunique() for column in columns) > frame.size / 2
    return varied and any((column > min(len(frame), 9)).any() for column in columns)


def is_number(values: pd.Series | pd.Index) -> bool:
    return values.dtype.kind in "iuf"


def distinct(labels: pd.Series) -> int:
    try:
        return labels.nunique()
    except (TypeError, NotImplementedError):  # lists, which are refused as labels
        return 0


def refuse_counts_as_labels(columns: dict[str, pd.Series], wanted: dict[str, str] | None) -> None:
    """Refuse to take each row for an individual when it looks like a cell or a row of cells."""
    columns = {name: column.iloc[:GLANCE] for name, column in columns.items()}
    levels = cache(lambda name: distinct(columns[name]))

    def others_list_cells(name: str) -> bool:
        """Whether the other columns run once through all, or most, of their combinations."""
        others, rows, cells = [other for other in columns if other != name], len(columns[name]), 1
        most = 4 * rows if COUNT_NAME.fullmatch(name) else rows
        for other in others:
            cells *= levels(other)
            if not 0 < cells <= most or ID_NAME.fullmatch(other):
                return False
        labels = {other: columns[other].array for other in others}
        return cells >= rows > 1 and not pd.DataFrame(labels).duplicated().any()

    spare = [name for name in columns if is_number(columns[name]) and name not in (wanted or {})]
    likely = [
        name
        for name in spare
        if SURE_COUNT_NAME.fullmatch(name)
        or ((columns[name] > 1).any() and others_list_cells(name))
    ]
    likely = list(filter(COUNT_NAME.fullmatch, likely)) or likely
    if len(likely) == 1 or (likely and COUNT_NAME.fullmatch(likely[0])):
        raise ValueError(
            f"Column {likely[0]!r} looks like counts, but without counts= each row is one "
            f"individual. Pass counts={likely[0]!r}. If the rows are individuals, drop that "
            "column or list it in factors=."
        )
    open_choice = wanted is None and len(spare) > 1 and not any(map(ID_NAME.fullmatch, columns))
    if likely or (open_choice and holds_counts(pd.DataFrame({n: columns[n].array for n in spare}))):
        raise ValueError(
            f"Columns {listing(map(repr, spare))} hold numbers that hardly repeat, so they do not "
            "look like levels. For a row per cell, pass counts=. For a row per individual, list "
            "the columns to use in factors=. For a cross-table, put the labels first and give "
            "read_table across=, or give Table "
            "frame.set_index('row').rename_axis(columns='column')."
        )
