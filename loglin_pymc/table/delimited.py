"""Split a CSV or TSV file into fields of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from ..labels import text
from .sheets import HEAD, header_row

SEPARATORS = "\t;|,"  # on a tie the comma loses, since it also marks decimals


def read_fields(
    path: Path, names: Collection[str], spare: Callable[[str], bool], encoding: str, sep: str | None
) -> pd.DataFrame:
    """The header and every row below it.

    `names` are columns that the header should have. Columns that are `spare` may be left out.
    """
    content = _decode(path, encoding)
    lines = [line + "\n" for line in content[: 2**20].split("\n", HEAD)[:HEAD]]
    if sep is None:
        declared = re.fullmatch(r'"?sep=(.)"?\n', lines[0])  # as spreadsheets write it
        sep = declared[1] if declared else max(SEPARATORS, key=lambda each: _fit(lines, each))
    elif not isinstance(sep, str) or len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise ValueError(f"sep= must be the one character between fields, not {sep!r}.")
    rows = _split(lines, sep)
    start = header_row(rows, names)
    _refuse_other_separator(rows[start:], path)
    head = list(zip_longest(*rows[start:], fillvalue=""))
    # Coding a column by its distinct values is the fast way, unless nearly all are distinct.
    varied = [i for i, column in enumerate(head) if len(set(column)) > 0.8 * HEAD]
    skipped = [i for i in varied if spare(text(head[i][0]))]
    types = dict.fromkeys(range(len(head)), "category") | dict.fromkeys(varied, "object")
    try:
        fields = pd.read_csv(
            io.BytesIO(content.encode()),
            sep=sep,
            names=range(len(head)),
            skiprows=start,
            skipinitialspace=True,
            na_filter=False,
            dtype=types | dict.fromkeys(skipped, "S1"),
        )
    except pd.errors.ParserError as error:
        if long := re.search(r"line (\d+), saw (\d+)", str(error)):
            raise _too_many_fields(int(long[1]), int(long[2]), len(rows[start]), sep) from None
        raise ValueError(
            f'{path.name} has a quotation mark (") that is never closed. Close it or remove it.'
        ) from None
    for line, row in enumerate(rows[start:], start + 1):
        if any(field.strip() for field in row[len(rows[start]) :]):
            raise _too_many_fields(line, len(row), len(rows[start]), sep)
    return fields.drop(columns=skipped)


def _decode(path: Path, encoding: str) -> str:
    advice = (
        "Pass the file's encoding, such as encoding='cp1252' for Western Windows or "
        "encoding='utf-16', or save it again as UTF-8."
    )
    try:
        content = path.read_text(encoding)
    except UnicodeError:
        raise ValueError(f"{path.name} is not {encoding} text. {advice}") from None
    except LookupError:
        raise ValueError(f"Unknown encoding={encoding!r}. {advice}") from None
    if "\0" in content:
        raise ValueError(f"{path.name} has NUL characters, which text does not. {advice}")
    return content.removeprefix("\ufeff")


def _split(lines: list[str], sep: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=sep, skipinitialspace=True))
    except csv.Error:
        raise ValueError(
            'The file starts with a very long field. Check sep=, and that each " is closed.'
        ) from None


def _fit(lines: list[str], sep: str) -> int:
    """How many rows `sep` splits into the same number of fields, which must be several."""
    widths = Counter(len(row) for row in _split(lines, sep) if any(map(str.strip, row)))
    several = max((n for width, n in widths.items() if width > 1), default=0)
    return several if several >= widths[1] else 0


def _refuse_other_separator(rows: list[list[str]], path: Path) -> None:
    """Refuse one column whose every row is several words, ending in a number."""
    if all(len(row) <= 1 for row in rows):
        words = [row[0].split() for row in rows if row and row[0].strip()]
        alike = len({len(row) for row in words}) == 1 and len(words[0]) > 1
        if alike and len(words) > 1 and all(row[-1].isdigit() for row in words[1:]):
            raise ValueError(
                f"{path.name} has only one column, {rows[0][0]!r}. If spaces part its fields, "
                "pass sep=' '."
            )


def _too_many_fields(line: int, found: int, expected: int, sep: str) -> ValueError:
    return ValueError(
        f"Line {line} has {found} fields, but the header has {expected}. Put quotes around values "
        f"that hold {sep!r}, give every column a name, or pass the right sep=."
    )
