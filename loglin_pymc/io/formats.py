"""The kinds of file, and how each becomes rows."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import Hint, Refusal, listing, warn
from ..labels import Order, text
from .layouts import Layout, lay_out
from .names import find
from .request import Request
from .rows import COVARIATE, GROUPINGS, File, Rows, from_columns, to_rows
from .sheets import library, read_excel, read_text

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
        if self.across is not None and request.counts is not None:
            raise ValueError(
                "Pass counts= for a file with a row per cell, or across= for a cross-table, not "
                "both."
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
            with library(file, form):
                frame = pd.read_parquet(file)
            return replace(to_rows(frame, request), file=File())
        return _read_package(file, form, request, self.encoding, keep_missing=request.keep_missing)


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
                *[Hint("counts", weight, "if those are frequencies")] * whole,
                Hint("weights", weight, "if those are sampling weights"),
                Hint("counts", False, "to count each row once"),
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
