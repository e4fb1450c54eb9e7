"""Split a text file or an Excel sheet into fields, without judging what they mean."""

import csv
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from numbers import Integral
from pathlib import Path
from threading import RLock
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ..errors import Hint, Refusal, listing, unknown
from ..labels import text

HEAD = 100  # rows in which to look for the header, or for a footer
SEPARATORS = "\t;|,"  # on a tie the comma loses, since it also marks decimals
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)")
_FILTERING = RLock()  # all threads share the filters of warnings, so two must not swap them at once


@dataclass(frozen=True, eq=False)
class Sheet:
    fields: pd.DataFrame  # by row number from 0. A blank is "", and past a short row's end is NaN
    skipped: list[int]
    sep: str | None = None
    merged: dict[int, int] = field(default_factory=dict)  # each column's last merged row


def read_text(file: Path, encoding: str | None, sep: str | None, skiprows: Any) -> Sheet:
    content = _decode(file, encoding)
    skip = _skipper(skiprows)
    if sep is None:
        sep = _separator(content, skip, file)
    elif not isinstance(sep, str) or len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise ValueError(f"sep= must be the one character between fields, not {sep!r}.")
    quoted = '"' in content
    if quoted and '"NA"' in content:  # a space, which is trimmed later, tells it from a bare NA
        content = re.sub('"NA"(?!")', '"NA "', content)
    fields = _fields(content, sep, file)
    if quoted:
        for i, column in fields.items():
            if (bare := column == "NA").any() and _quotes_text(column[~bare], content, sep):
                fields[i] = column.astype("str").mask(bare, "")
    return _without(fields, skiprows, sep=sep)


def read_excel(file: Path, names: Collection[str], sheet: str | int | None, skiprows: Any) -> Sheet:
    """The sheet that `sheet` names, or else the only one that has data under `names`."""
    with file.open("rb") as stream:
        zipped = stream.read(2) == b"PK"  # as pandas chooses between openpyxl and xlrd
    keep_merges = {"read_only": False} if zipped else {"formatting_info": True}
    with library(file, "Excel"), pd.ExcelFile(file, engine_kwargs=keep_merges) as book:
        sheets = pd.read_excel(book, None, header=None, dtype=object, na_filter=False)
        merges = {name: _merges(book, name) for name in sheets}
    filled = [name for name, cells in sheets.items() if cells.size] or list(sheets)[:1]
    fitting = [name for name in filled if any(has(row, names) for row in head(sheets[name]))]
    if sheet is None and len(choices := fitting or filled) > 1:
        raise ValueError(f"{file.name} has several sheets: {listing(choices)}. Choose with sheet=.")
    if isinstance(sheet, int) and 0 <= sheet < len(sheets):
        sheet = list(sheets)[sheet]
    name = (fitting or filled)[0] if sheet is None else str(sheet)
    if name not in sheets:
        raise unknown("sheet=", sheet, sheets)
    fields, merged = sheets[name].fillna(""), {}
    for top, end, column in sorted(merges[name]):  # a label holds for all the rows that it spans
        if end > top + 1 and top < len(fields) and column < fields.shape[1]:
            fields.iloc[top:end, column], merged[column] = fields.iat[top, column], end - 1
    return _without(fields, skiprows, merged=merged)


def head(fields: pd.DataFrame) -> list[list[str]]:
    """The first rows as trimmed text, each as long as it was written."""
    rows = fields.head(HEAD).to_numpy(object).tolist()
    return [[text(each) for each in row if not pd.isna(each)] for row in rows]


def has(row: list[str], names: Collection[str]) -> bool:
    return {name.casefold() for name in names} <= {each.casefold() for each in row}


@contextmanager
def library(file: Path, form: str) -> Iterator[None]:
    """Each library has errors of its own for a damaged file. Give one, with theirs as its cause."""
    try:
        with _FILTERING, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
            yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(
            f"{file.name} could not be read as {form} data. Check that it is one, or save it "
            f"again. The reader said: {' '.join(str(error).split())[:200]}"
        ) from error


def _merges(book: pd.ExcelFile, name: str) -> list[tuple[int, int, int]]:
    """The first row, the row past the last, and the first column of each merged range."""
    if book.engine == "xlrd":
        return [merge[:3] for merge in book.book.sheet_by_name(name).merged_cells]
    return [(r.min_row - 1, r.max_row, r.min_col - 1) for r in book.book[name].merged_cells.ranges]


def _skipper(skiprows: Any) -> Callable[[int], bool]:
    if callable(skiprows):
        return skiprows
    rows = (
        range(skiprows) if isinstance(skiprows, Integral) else () if skiprows is None else skiprows
    )
    if not pd.api.types.is_list_like(rows) or not all(isinstance(i, Integral) for i in rows):
        raise TypeError(
            "skiprows= takes a number of rows, a list of row numbers from 0, or a function of the "
            f"row number, not {skiprows!r}."
        )
    return set(rows).__contains__


def _without(fields: pd.DataFrame, skiprows: Any, **rest: Any) -> Sheet:
    skipped = [] if skiprows is None else list(filter(_skipper(skiprows), range(len(fields))))
    return Sheet(fields.drop(skipped) if skipped else fields, skipped, **rest)


def _decode(file: Path, encoding: str | None) -> str:
    raw = file.read_bytes()
    advice = "Save it again as UTF-8, or name its encoding."
    hint = Hint("encoding", "cp1252", "if it is from Western Windows")
    try:
        content = raw.decode(encoding or json.detect_encoding(raw))  # which honours a BOM
    except UnicodeError:
        raise Refusal(f"{file.name} is not {encoding or 'UTF-8'} text. {advice}", hint) from None
    except LookupError:
        raise Refusal(f"Unknown encoding={encoding!r}. {advice}") from None
    if "\0" in content:
        raise Refusal(f"{file.name} has NUL characters, which text does not. {advice}")
    return content.removeprefix("\ufeff").removesuffix("\x1a").rstrip("\r\n") + "\n\n"


def _split(content: str, sep: str) -> Iterator[tuple[list[str], int]]:
    """Each row's fields, and where in the content it ends."""
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in LINE.finditer(content):
            end = line.end()
            yield line[0].strip() if sep == " " else line[0]

    try:
        for row in csv.reader(lines(), delimiter=sep, skipinitialspace=True):
            yield row, end
    except csv.Error:
        raise ValueError(
            'The file has a very long field. Check sep=, and that each " is closed.'
        ) from None


def _separator(content: str, skip: Callable[[int], bool], file: Path) -> str:
    if declared := re.match(r'"?sep=(.)"?\r?\n', content):  # as spreadsheets write it
        return declared[1]
    if re.match(r'"[^"]*"( "[^"]*")+\r?\n', content):  # R's write.table
        return " "

    def widths(sep: str) -> list[int]:
        rows = (row for i, (row, _) in enumerate(_split(content[: 2**20], sep)) if not skip(i))
        return [len(row) for row in islice(rows, HEAD) if any(map(str.strip, row))]

    def fit(sep: str) -> int:
        """How many fields are in the rows that split alike. Notes may outnumber a short table."""
        found = Counter(widths(sep))
        rows = max((n for width, n in found.items() if width > 1), default=0)
        return rows if rows >= found[1] or (rows > 2 and widths(sep).count(1) < 10 * rows) else 0

    best = max(SEPARATORS, key=fit)
    if not fit(best) and len(spaced := widths(" ")) > 1:
        below = set(spaced[1:])
        if len(below) == 1 and 1 < spaced[0] >= min(below) - 1 and spaced[0] <= min(below):
            raise Refusal(
                f"{file.name} has only one column, but each row has the same number of words.",
                Hint("sep", " ", "if spaces part its fields"),
                Hint("sep", "\t", "if it is one column"),
            )
    return best


def _fields(content: str, sep: str, file: Path) -> pd.DataFrame:
    """Arrow reads what follows the head if that is regular, which it is in most long files."""
    rows = _split(content, sep)
    top = list(islice(rows, HEAD))
    last, end = top[-1]
    # Coding a column by its distinct values is the fast way, unless nearly all are distinct.
    varied = [len(set(column)) > 0.8 * HEAD for column in zip_longest(*(row for row, _ in top))]
    parts = [_padded(top, varied)]
    if end < len(content):
        spaced = sep == " " or f'{sep} "' in content[: 2**20]
        rest = None if spaced else _regular(content, end, sep, varied[: len(last) or None])
        parts += [_padded(rows, varied) if rest is None else rest]
    table = pa.concat_tables(parts, promote_options="default")
    if any(table.slice(len(table) - 1).to_pylist()[0].values()):  # the content ends in an empty row
        raise ValueError(
            f'{file.name} has a quotation mark (") that is never closed. Close it or remove it.'
        )
    columns = enumerate(table.slice(0, len(table) - 1))
    return pd.DataFrame({i: column.to_pandas() for i, column in columns}, copy=False)


def _types(varied: Iterable[bool]) -> dict[str, pa.DataType]:
    coded = pa.dictionary(pa.int32(), pa.string())
    return {str(i): pa.large_string() if each else coded for i, each in enumerate(varied)}


def _padded(rows: Iterable[tuple[list[str], int]], varied: list[bool]) -> pa.Table:
    columns = list(zip_longest(*(row or [""] for row, _ in rows)))
    types = _types([*varied, *[False] * len(columns)][: len(columns)])
    return pa.table(columns, schema=pa.schema(types))


def _regular(content: str, start: int, sep: str, varied: list[bool]) -> pa.Table | None:
    types = _types(varied)
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(content.encode()).slice(len(content[:start].encode())),
            pyarrow.csv.ReadOptions(column_names=list(types)),
            pyarrow.csv.ParseOptions(
                delimiter=sep, newlines_in_values='"' in content, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None


def _quotes_text(column: pd.Series, content: str, sep: str) -> bool:
    """Whether a column's text is in quotes even where it needs none, as R writes it."""
    labels = [label for label in column.iloc[1:HEAD].dropna().unique() if label.strip()]
    plain = [label for label in labels if not {sep, '"', "\n"} & set(label)]
    return bool(plain) and all(f'"{label}"' in content for label in plain)
