"""A table from a file."""

import os
from collections.abc import Mapping
from typing import Any

from ..terms.symmetry import Symmetry
from .files import read_frame
from .table import Table


def read_table(
    path: str | os.PathLike[str],
    *,
    counts: Any = None,
    factors: Any = None,
    fixed: Any = None,
    symmetry: Mapping[Any, Symmetry] | None = None,
    structural_zeros: Any = None,
    unobserved: Any = None,
    censored: Any = None,
    offset: Any = None,
    missing: str = "error",
    across: str | None = None,
    sheet: str | int | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read a CSV, TSV, Excel, Parquet, Stata or SPSS file, told apart by its extension.

    The file has a row per individual, a row per cell with `counts` naming the count column, or a
    cross-table. Only a blank is a missing label: `NA` and `None` are levels. The keywords up to
    `missing` are those of `Table`.

    Parameters
    ----------
    across
        The name of the factor whose levels run across the header of a cross-table. Without it, a
        file that is plainly a cross-table is read as one, and that factor is called "column".
    sheet
        The name or position of an Excel sheet. Needed when several hold data.
    sep
        The character between fields. By default a comma, semicolon, tab or bar, as the file has.
    decimal
        "." or ",". Needed only for a count such as 1,234 or 1.234, which reads both ways.
    encoding
        The encoding of a text file. By default UTF-8.
    """
    frame = read_frame(
        path,
        counts=counts,
        factors=factors,
        offset=offset,
        across=across,
        sheet=sheet,
        sep=sep,
        decimal=decimal,
        encoding=encoding,
    )
    return Table(
        frame,
        counts=counts,
        factors=factors,
        fixed=fixed,
        symmetry=symmetry,
        structural_zeros=structural_zeros,
        unobserved=unobserved,
        censored=censored,
        offset=offset,
        missing=missing,
    )
