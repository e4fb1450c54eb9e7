"""From a file to a DataFrame that `check_cells` understands."""

import os
import warnings
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import listing, unknown
from ..labels import text
from .delimited import read_fields
from .lookalikes import COUNT_NAME
from .names import Factors, requested
from .sheets import HEAD, Columns, header_row, tidy
from .spelling import as_counts, as_labels, as_reals
from .wide import ACROSS, cross_table, looks_wide

FORMATS = {
    "text": (".csv", ".tsv", ".tab", ".txt", ".dat", ""),
    "Excel": (".xlsx", ".xlsm", ".xls"),
    "Parquet": (".parquet", ".pq"),
    "Stata": (".dta",),
    "SPSS": (".sav", ".zsav"),
}
APPLIES_TO = {
    "encoding": {"text"},
    "sep": {"text"},
    "sheet": {"Excel"},
    "decimal": {"text", "Excel"},
    "across": {"text", "Excel"},
}


def read_frame(
    path: str | os.PathLike[str],
    *,
    counts: Hashable = None,
    factors: Factors = None,
    offset: object = None,
    across: str | None = None,
    sheet: str | int | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a file, given the arguments of `read_table`, which describes them."""
    file = _existing(path)
    form = _format(file, across=across, sheet=sheet, sep=sep, decimal=decimal, encoding=encoding)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal= must be '.' or ',', not {decimal!r}.")
    if across is not None and counts is not None:
        raise ValueError(
            "Pass counts= for a file with a row per cell, or across= for a cross-table, not both."
        )
    if form not in ("text", "Excel"):
        with _reading(file, form):
            return {"Parquet": pd.read_parquet, "Stata": pd.read_stata, "SPSS": _spss}[form](file)

    wanted = [name for name in requested(factors) or () if name != across]
    names = wanted if counts is None else [text(counts)]
    needed = {*wanted, *names, *([text(offset)] if isinstance(offset, str) else [])}
    selective = bool(wanted) and across is None and ACROSS not in wanted

    def spare(name: str) -> bool:
        return selective and name not in needed and not COUNT_NAME.fullmatch(name)

    if form == "text":
        columns = tidy(read_fields(file, names, spare, encoding or "utf-8", sep))
    else:
        columns = tidy(_excel(file, names, sheet))

    long = selective or counts is not None or isinstance(offset, str) or ACROSS in columns
    if across is not None or (not long and looks_wide(columns)):
        return cross_table(columns, across or ACROSS, wanted, decimal)
    return _long(columns, counts, offset, decimal)


def _long(columns: Columns, counts: Hashable, offset: object, decimal: str | None) -> pd.DataFrame:
    frame = {}
    for name, column in columns.items():
        if counts is not None and name == text(counts):
            frame[name] = as_counts(column, name, decimal)
        elif isinstance(offset, str) and name == text(offset):
            frame[name] = as_reals(column)
        else:
            frame[name] = as_labels(column)
    if "" in frame:  # R and pandas write row numbers in a first column without a name
        numbered = frame[""].dtype.kind == "i" and frame[""].is_unique
        if numbered and len(frame) > (1 if counts is None else 2):
            del frame[""]
    return pd.DataFrame(frame, copy=False)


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


def _format(file: Path, **options: object) -> str:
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


@contextmanager
def _reading(file: Path, form: str) -> Iterator[None]:
    """Each library has errors of its own for a damaged file. Give one, with theirs as its cause."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(
            f"{file.name} could not be read as {form} data. Check that it is one, or save it "
            f"again. The reader said: {' '.join(str(error).split())[:200]}"
        ) from error


def _excel(file: Path, names: Collection[str], sheet: str | int | None) -> pd.DataFrame:
    """The header and every row below it, as text."""
    with _reading(file, "Excel"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
        sheets = pd.read_excel(file, None, header=None, dtype=object, na_filter=False)
    heads = {
        name: [[text(field) for field in row] for row in cells.head(HEAD).fillna("").to_numpy()]
        for name, cells in sheets.items()
    }
    filled = [name for name, rows in heads.items() if rows] or list(heads)[:1]
    if names:
        fitting = [name for name in filled if any(set(names) <= set(row) for row in heads[name])]
        filled = fitting or filled
    if sheet is None and len(filled) > 1:
        raise ValueError(f"{file.name} has several sheets: {listing(filled)}. Choose with sheet=.")
    if isinstance(sheet, int) and 0 <= sheet < len(sheets):
        sheet = list(sheets)[sheet]
    name = filled[0] if sheet is None else str(sheet)
    if name not in sheets:
        raise unknown("sheet=", sheet, sheets)
    return sheets[name].iloc[header_row(heads[name], names) :].fillna("").map(text)


def _spss(file: Path) -> pd.DataFrame:
    """With value labels in the order of their codes. Left to itself, pandas sorts their text."""
    frame = pd.read_spss(file, convert_categoricals=False)
    for name, labels in frame.attrs.pop("variable_value_labels", {}).items():
        codes, values = pd.factorize(frame[name], sort=True)
        if any(value in labels for value in values):
            merged, levels = pd.factorize(pd.Index([text(labels.get(v, v)) for v in values]))
            ordered = values.dtype.kind == "f"
            frame[name] = pd.Categorical.from_codes(np.append(merged, -1)[codes], levels, ordered)
    frame.attrs.clear()
    return frame
