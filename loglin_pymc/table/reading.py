"""A table from a file."""

import os
from inspect import signature
from typing import Any

from ..io.formats import DataFile
from .table import Table


def read_table(
    path: str | os.PathLike[str],
    *,
    across: str | None = None,
    sheet: str | int | None = None,
    skiprows: Any = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    **keywords: Any,
) -> Table:
    """Read a text, Excel, Parquet, Stata, SPSS or SAS file, told apart by its extension.

    The file has a row per individual, a row per cell with `counts` naming the count column, or a
    cross-table. Titles, footnotes and totals are left out where that is certain, and named in an
    error where it is not. The table's `account` says what was done.

    Parameters
    ----------
    path
        The file.
    {keywords}
        As for `Table`.
    across
        The name of the factor whose levels run across the header of a cross-table. Without it, a
        file that is plainly a cross-table is read as one, and that factor is called "column".
        One whose columns could be events and their sizes is not plainly so.
    sheet
        The name or position of an Excel sheet. Needed when several hold data.
    skiprows
        As in pandas: how many rows to skip at the top, a list of row numbers from 0, or a
        function of the row number. An empty list says that every row below the header is data.
    sep
        The character between fields. By default a comma, semicolon, tab or bar, as the file has.
    decimal
        "." or ",". Needed for a count, weight or covariate such as 1,234, and for a label such as
        1,5 to be a number.
    encoding
        The encoding of the file's text. By default UTF-8, or what the file itself declares.

    Returns
    -------
    Table

    Notes
    -----
    In text and Excel files:

    - Further header rows and a column of row numbers are skipped, like titles and footnotes.
    - An empty field or a spreadsheet error such as #N/A is blank. So is NA among numbers, or
      without quotes among quoted text. Any other NA or None is a level.
    - A label that is merged over rows, or written only at the top of its group, holds for them all.
    - A column of plain numbers becomes numbers, but 01 stays text.
    - If a cross-table has several columns of labels and the last is numeric, list it in `factors`.

    Examples
    --------
    >>> table = ll.read_table(ll.datasets.path("ucb"), counts="count", factors=["Admit", "Gender"])
    >>> print(table)
    Table: 2 × 2, 4,526 counted, nothing fixed
      Admit (nominal): Admitted, Rejected
      Gender (nominal): Male, Female
    Read 24 rows, with counts in 'count'.
    Added up the counts over 'Dept'.
    """
    return Table(DataFile(path, across, sheet, skiprows, sep, decimal, encoding), **keywords)


# `help`, an editor and the command see each keyword of `Table` as one of `read_table` too.
_path, *_own, _ = signature(read_table).parameters.values()
_, *_shared = signature(Table).parameters.values()
vars(read_table)["__signature__"] = signature(read_table).replace(
    parameters=[_path, *_shared, *_own]
)
read_table.__doc__ = (read_table.__doc__ or "").format(keywords=", ".join(p.name for p in _shared))
