"""A table from a file."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import Cure, Refusal, listing, warn
from ..labels import Order, text
from ..terms.symmetry import Symmetry
from .covariates import COVARIATE, covariate_columns
from .layouts import Request, lay_out
from .names import find, requested
from .rows import GROUPINGS, File, Rows, from_columns, to_rows
from .sheets import library, read_excel, read_text
from .survey import design_columns
from .table import Table, named_columns

FORMATS = {
    "text": (".csv", ".tsv", ".tab", ".txt", ".dat", ""),
    "Excel": (".xlsx", ".xlsm", ".xls"),
    "Parquet": (".parquet", ".pq"),
    "Stata": (".dta",),
    "SPSS": (".sav", ".zsav"),
    "SAS": (".sas7bdat", ".xpt"),
}
APPLIES_TO = {
    "encoding": {"text", "Stata", "SPSS", "SAS"},
    "sep": {"text"},
    "sheet": {"Excel"},
    "decimal": {"text", "Excel"},
    "across": {"text", "Excel"},
    "skiprows": {"text", "Excel"},
}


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
    file = _existing(path)
    options = {"across": across, "sheet": sheet, "skiprows": skiprows, "sep": sep}
    form = _format(file, options | {"decimal": decimal, "encoding": encoding})
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal= must be '.' or ',', not {decimal!r}.")
    if across is not None and counts is not None:
        raise ValueError(
            "Pass counts= for a file with a row per cell, or across= for a cross-table, not both."
        )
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
    if form == "text":
        rows = lay_out(read_text(file, encoding, sep, skiprows), request)
    elif form == "Excel":
        rows = lay_out(read_excel(file, request.names, sheet, skiprows), request)
    elif form == "Parquet":
        with library(file, form):
            frame = pd.read_parquet(file)
        rows = replace(to_rows(frame, counts, factors, request.roles), file=File())
    else:
        rows = _read_package(file, form, request, encoding, keep_missing=missing == "level")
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


def _existing(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"read_table takes the path of a file, not {type(path).__name__}. "
            "For data in memory, use Table."
        )
    file = Path(path).expanduser()
    if file.is_dir() and file.suffix not in FORMATS["Parquet"]:
        raise ValueError(f"{file} is a folder. Give the path of a file.")
    if not file.exists():
        raise FileNotFoundError(f"There is no file {file.absolute()}.")
    return file


def _format(file: Path, options: Mapping[str, object]) -> str:
    form = next((form for form, ends in FORMATS.items() if file.suffix.lower() in ends), None)
    if form is None:
        known = [end for ends in FORMATS.values() for end in ends if end]
        raise ValueError(
            f"read_table does not read {file.suffix} files, only {listing(known, len(known))}. "
            "Save it as one of those, or load it with pandas and pass the result to Table."
        )
    for option, value in options.items():
        if value is not None and form not in APPLIES_TO[option]:
            raise ValueError(f"{option}= does not apply to {form} files. Leave it out.")
    return form


def _read_package(
    file: Path, form: str, request: Request, encoding: str | None, *, keep_missing: bool
) -> Rows:
    """A file of Stata, SPSS or SAS, whose codes have labels and may be declared missing."""
    import pyreadstat  # here, since most users never need it

    read: Any = {
        ".dta": pyreadstat.read_dta,
        ".sas7bdat": pyreadstat.read_sas7bdat,
        ".xpt": pyreadstat.read_xport,
    }.get(file.suffix.lower(), pyreadstat.read_sav)
    coded = {} if read is pyreadstat.read_xport else {"user_missing": True}
    with library(file, form):
        frame, meta = read(str(file), encoding=encoding, **coded)
    wanted = request.factors and {find(old, frame.columns): n for old, n in request.factors.items()}
    named = [
        name
        for role, name in request.roles.items()
        if role not in GROUPINGS and not role.startswith(COVARIATE)
    ]
    numeric = {find(name, frame.columns) for name in (request.counts, *named) if name}
    for name in frame.columns:
        if not wanted or name in wanted or name in numeric or request.counts:
            labels = {} if name in numeric else meta.variable_value_labels.get(name, {})
            frame[name] = _decoded(frame[name], labels, meta, keep_missing and name not in numeric)

    notes = []
    weight = _weight(file, meta) if form == "SPSS" else None
    if weight and not request.counts and "weights" not in request.roles:
        if request.counts is None:
            whole = not (frame[weight] % 1 > 0).any()
            raise Refusal(
                f"{file.name} is weighted by {weight!r}.",
                *[Cure("counts", weight, "if those are frequencies")] * whole,
                Cure("weights", weight, "if those are sampling weights"),
                Cure("counts", False, "to count each row once"),
            )
        notes.append(f"Counted each row once, though the file is weighted by {weight!r}.")
        warn(f"{notes[0]} The table describes the sample, not the population.", UserWarning)
    rows = from_columns(frame, request.counts, wanted, request.roles)
    labels = dict(rows.labels)
    for name, factor in rows.labels.items():
        if factor.listed:  # codes give an order, but only SPSS can say that it matters
            ordinal = meta.variable_measure.get(name) == "ordinal"
            labels[name] = replace(factor, order=Order.ORDINAL if ordinal else Order.KNOWN)
    return replace(rows, labels=labels, file=File()).noting(*notes)


def _decoded(column: pd.Series, labels: dict[Any, str], meta: Any, keep_missing: bool) -> Any:
    """A column with its value labels as levels, in the order of their codes."""
    ranges = meta.missing_ranges.get(column.name, [])
    letters = meta.missing_user_values.get(column.name, [])  # such as Stata's .a
    if not (labels or ranges or letters):
        return column
    is_text = meta.readstat_variable_types[column.name] == "string"

    def is_missing(code: Any) -> bool:
        lettered = isinstance(code, str) and not is_text
        return lettered or any(each["lo"] <= code <= each["hi"] for each in ranges)

    found = set(column.dropna())
    codes = [c for c in found if keep_missing or not is_missing(c)]
    codes += [c for c in labels.keys() - found if not is_missing(c)]
    if not any(code in labels or is_missing(code) for code in codes):
        return column.where(column.isin(codes)).infer_objects()
    codes.sort(key=lambda code: (isinstance(code, str), code))
    names = {code: text(labels.get(code) or code) for code in codes}
    return pd.Categorical(column.map(names), list(dict.fromkeys(names.values())))


def _weight(file: Path, meta: Any) -> str | None:
    """The variable that an SPSS file is weighted by, which pyreadstat does not report.

    The header gives its place in a record, counted from 1 in units of eight bytes.
    """
    with file.open("rb") as stream:
        header = stream.read(80)
    place, start = int.from_bytes(header[76:], "little" if header[64] else "big"), 1
    for name, width in meta.variable_storage_width.items():
        if start == place:
            return name
        segments = (width - 1) // 252 if width > 256 else 0  # a long string is stored in parts
        start += 32 * segments + math.ceil((width - 252 * segments) / 8)
    return None
