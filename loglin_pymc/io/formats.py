"""The kinds of file, and how each becomes rows."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from ..errors import Hint, Refusal, listing, warn
from ..labels import Order, rank
from .layouts import Layout, lay_out
from .request import Request
from .rows import Codebook, File, Rows, from_columns, to_rows
from .sheets import library, read_excel, read_text

FORMATS = {
    "text": (".csv", ".tsv", ".tab", ".txt", ".dat", ""),
    "Excel": (".xlsx", ".xlsm", ".xls"),
    "Parquet": (".parquet", ".pq"),
    "Stata": (".dta",),
    "SPSS": (".sav", ".zsav"),
    "SAS": (".sas7bdat", ".xpt"),
}
MEASURES = {"nominal": Order.KNOWN, "ordinal": Order.ORDINAL}  # of SPSS
PLAIN_FORMAT = re.compile(r"%-?\d|[FA]\d|$")  # a display format that is not of a date or a time
APPLIES_TO = {
    "encoding": {"text", "Stata", "SPSS", "SAS"},
    "sep": {"text"},
    "sheet": {"Excel"},
    "decimal": {"text", "Excel"},
    "across": {"text", "Excel"},
    "skiprows": {"text", "Excel"},
}


@dataclass(frozen=True)
class DataFile:
    """A file and the options of `read_table`, which a `Table` takes as its data."""

    path: object
    across: str | None
    sheet: Any
    skiprows: Any
    sep: str | None
    decimal: str | None
    encoding: str | None

    def rows(self, request: Request) -> Rows:
        file = _existing(self.path)
        form = _format(file, {option: getattr(self, option) for option in APPLIES_TO})
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal= must be '.' or ',', not {self.decimal!r}.")
        if self.across is not None and (
            request.counts is not None or request.roles.keys() - {"fixed"}
        ):
            raise ValueError(
                "Pass across= for a cross-table, or else name columns in counts=, out_of=, "
                "weights= and the like, not both."
            )
        all_data = isinstance(self.skiprows, list | tuple) and not self.skiprows
        layout = Layout(
            **vars(request), across=self.across, decimal=self.decimal, all_data=all_data
        )
        if form == "text":
            return lay_out(read_text(file, self.encoding, self.sep, self.skiprows), layout)
        if form == "Excel":
            return lay_out(read_excel(file, layout.names, self.sheet, self.skiprows), layout)
        if form == "Parquet":
            return replace(to_rows(_read_parquet(file, request), request), file=File())
        return _read_package(file, form, request, self.encoding)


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


def _used(request: Request, columns: list[str]) -> list[str]:
    """The columns that make the table. The rest may hold anything, such as an impossible date."""
    request = request.among(columns)
    named = {*(request.factors or columns), *request.columns}.difference(request.made)
    known = named <= set(columns)  # or else the error should list them all
    return [name for name in columns if not known or name in {*named, *request.columns}]


def _read_parquet(file: Path, request: Request) -> pd.DataFrame:
    with library(file, "Parquet"):
        table = pyarrow.parquet.read_table(file)
        about = table.schema.pandas_metadata or {}
        used = [*_used(request, table.column_names), *about.get("index_columns", ())]
        for i, column in enumerate(table.schema):
            if column.name not in used and pa.types.is_temporal(column.type):
                stored = table[i].cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
                table = table.set_column(i, column.name, stored)
        frame = table.to_pandas()
    for column in about.get("columns", ()):  # Arrow gives back the categories of text alone
        if column["pandas_type"] == "categorical" and (name := column["name"]) in frame.columns:
            frame[name] = pd.Categorical(frame[name], ordered=column["metadata"]["ordered"])
    return frame


def _read_package(file: Path, form: str, request: Request, encoding: str | None) -> Rows:
    """A file of Stata, SPSS or SAS, whose codes have labels and may be declared missing."""
    import pyreadstat  # here, since most users never need it

    reader: Any = {
        ".dta": pyreadstat.read_dta,
        ".sas7bdat": pyreadstat.read_sas7bdat,
        ".xpt": pyreadstat.read_xport,
    }.get(file.suffix.lower(), pyreadstat.read_sav)
    coded = {} if reader is pyreadstat.read_xport else {"user_missing": True}
    read = partial(reader, str(file), encoding=encoding, **coded)
    with library(file, form):
        frame, meta = read(disable_datetime_conversion=True)
        used, formats = _used(request, list(frame)), meta.original_variable_types
        if dated := [name for name in used if not PLAIN_FORMAT.match(formats[name] or "")]:
            frame[dated] = read(usecols=dated)[0]
    request, notes = request.among(frame.columns), []
    weight = _weight(file, meta) if form == "SPSS" else None
    if weight and not request.counts and "weights" not in request.roles:
        if request.counts is None:
            whole = not (frame[weight] % 1 > 0).any()
            raise Refusal(
                f"{file.name} is weighted by {weight!r}.",
                *[Hint("counts", weight, "if those are frequencies")] * whole,
                Hint("weights", weight, "if those are sampling weights"),
                Hint("counts", False, "to count each row once"),
            )
        notes.append(f"Counted each row once, though the file is weighted by {weight!r}.")
        warn(f"{notes[0]} The table describes the sample, not the population.", UserWarning)
    books = {name: _codebook(name, meta) for name in frame.columns}
    for name in frame.columns if request.counts else used:
        frame[name] = _listed(frame[name], books[name])
    return replace(from_columns(frame, request), file=File(books=books)).noting(*notes)


def _codebook(name: str, meta: Any) -> Codebook:
    ranges = meta.missing_ranges.get(name, [])
    labels = meta.variable_value_labels.get(name, {})
    numeric = meta.readstat_variable_types[name] != "string"

    def missing(code: Any) -> bool:
        if isinstance(code, str) and numeric:  # such as Stata's .a
            return True
        return isinstance(code, str | Real) and any(r["lo"] <= code <= r["hi"] for r in ranges)

    declared = ranges or name in meta.missing_user_values or any(map(missing, labels))
    order = MEASURES.get(meta.variable_measure.get(name), Order.NONE)
    return Codebook(labels, missing if declared else None, order)


def _listed(column: pd.Series, book: Codebook) -> Any:
    """The codes in order, with the labelled answers that nobody gave."""
    answers = [code for code in book.labels if not (book.missing and book.missing(code))]
    if not answers:
        return column
    return pd.Categorical(column, sorted({*column.dropna().unique().tolist(), *answers}, key=rank))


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
