"""A table from a file."""

import os
from collections.abc import Mapping
from typing import Any

from ..io.formats import read_rows
from ..io.layouts import Request
from ..io.names import requested
from ..io.survey import design_columns
from ..labels import text
from ..terms.symmetry import Symmetry
from .covariates import covariate_columns
from .table import Table, named_columns


def read_table(
    path: str | os.PathLike[str],
    *,
    counts: Any = None,
    factors: Any = None,
    fixed: Any = None,
    symmetry: Mapping[Any, Symmetry] | Symmetry | None = None,
    structural_zeros: Any = None,
    unobserved: Any = None,
    censored: Any = None,
    offset: Any = None,
    exposure: Any = None,
    covariates: Any = None,
    weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    missing: str = "error",
    na_values: Any = None,
    totals: Mapping[Any, Any] | None = None,
    across: str | None = None,
    sheet: str | int | None = None,
    skiprows: Any = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read a text, Excel, Parquet, Stata, SPSS or SAS file, told apart by its extension.

    The file has a row per individual, a row per cell with `counts` naming the count column, or a
    cross-table. Titles, footnotes and totals are left out where that is certain, and named in an
    error where it is not. The table's `account` says what was done.

    Parameters
    ----------
    path
        The file.
    counts, factors, fixed, symmetry, structural_zeros, unobserved, censored
        As for `Table`.
    offset, exposure, covariates, weights, clusters, strata, missing, na_values, totals
        As for `Table`.
    across
        The name of the factor whose levels run across the header of a cross-table. Without it, a
        file that is plainly a cross-table is read as one, and that factor is called "column".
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
    per_cell = {
        "structural_zeros": structural_zeros,
        "unobserved": unobserved,
        "censored": censored,
        "offset": offset,
        "exposure": exposure,
    }
    design = design_columns(weights=weights, clusters=clusters, strata=strata)
    request = Request(
        requested(factors),
        counts if counts is None or counts is False else text(counts),
        named_columns(per_cell) | design | covariate_columns(covariates),
        across,
        decimal,
        all_data=isinstance(skiprows, list | tuple) and not skiprows,
    )
    rows = read_rows(
        path,
        request,
        sheet=sheet,
        skiprows=skiprows,
        sep=sep,
        encoding=encoding,
        keep_missing=missing == "level",
    )
    return Table(
        rows,
        fixed=fixed,
        symmetry=symmetry,
        missing=missing,
        na_values=na_values,
        totals=totals,
        covariates=covariates,
        **per_cell,
        **design,
    )
