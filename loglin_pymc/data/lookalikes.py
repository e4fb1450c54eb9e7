"""Tell counts from labels in a DataFrame that comes without `counts=`."""

import re
from functools import cache

import pandas as pd

from .labels import text

GLANCE = 20_000  # rows enough to see what a column holds
COUNT_NAME = re.compile(r"counts?|freq|n|frequency|frequencies|number|total|cases", re.IGNORECASE)
SURE_COUNT_NAME = re.compile(r"counts?|freq", re.IGNORECASE)
ID_NAME = re.compile(r"(?i:(.*[ _.])?id|index|unnamed: \d+)|.*[a-z]I[Dd]|")


def is_crosstab(frame: pd.DataFrame, wanted: dict[str, str] | None) -> bool:
    """Whether the frame's values are counts, with the levels along its edges."""
    columns = [text(column) for column in frame.columns]
    if frame.empty or (wanted and wanted.keys() <= set(columns)):
        return False
    if any(name is not None and ID_NAME.fullmatch(text(name)) for name in frame.index.names):
        return False
    if None not in [*frame.index.names, *frame.columns.names]:
        return all(map(is_number, (column for _, column in frame.infer_objects().items())))
    if any(map(COUNT_NAME.fullmatch, set(map(str.lower, columns)) - {"total", "cases"})):
        return False
    labelled = None not in frame.index.names or not is_number(frame.index)
    return labelled and frame.index.is_unique and holds_counts(frame)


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
        return len(labels.unique())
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
    for name in sorted(spare, key=lambda name: not COUNT_NAME.fullmatch(name)):
        if SURE_COUNT_NAME.fullmatch(name) or (
            (columns[name] > 1).any() and others_list_cells(name)
        ):
            raise ValueError(
                f"Column {name!r} looks like counts, but without counts= each row is one "
                f"individual. Pass counts={name!r}. If the rows are individuals, drop that "
                "column or list it in factors=."
            )
    if wanted is None and len(spare) > 1:
        block = pd.DataFrame({name: columns[name].array for name in spare})
        if not any(map(ID_NAME.fullmatch, columns)) and holds_counts(block):
            raise ValueError(
                f"Columns {spare[0]!r} to {spare[-1]!r} hold numbers that hardly repeat, so they "
                "do not look like levels. For a cross-table of counts, put the labels in the "
                "index and name both axes: frame.set_index('row').rename_axis(columns='column'). "
                "For a row per individual, list the columns to use in factors=."
            )
