"""Find a sheet's header, and tell the rows that are data from titles, headings and notes."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from statistics import median_high

import numpy as np
import pandas as pd

from ..arrays import Bools
from ..errors import Hint, Refusal, counted, listing
from ..labels import text
from .sheets import HEAD, Sheet, has, head
from .spelling import UNKNOWN, is_number, upper_bound

UNNAMED = "\t"  # with its position, names a column that the header does not. No name has a tab
NOTE = re.compile(r": |^[-=_*#]{2}")  # as in "Source: census, 2021", or a rule
UNLIKELY = 0.02  # a row of data is this rarely as odd as one that is questioned


@dataclass(frozen=True, eq=False)
class Body:
    """The rows below the header, under its names. A first column without one is called ""."""

    fields: pd.DataFrame
    sheet: Sheet
    columns: dict[str, int]  # their positions in the sheet
    width: int  # of the header
    skipped: dict[str, list[int]]  # rows, by the reason

    @property
    def account(self) -> list[str]:
        return [f"Skipped {_which(rows)} {why}." for why, rows in self.skipped.items() if rows]


def under_header(sheet: Sheet, needed: Collection[str]) -> Body:
    """`needed` holds names that the header should have."""
    rows, numbers = head(sheet.fields), sheet.fields.index
    at = _header_row(rows, needed, numbers)
    header, fields = rows[at], sheet.fields.iloc[at + 1 :]
    empty = _empty_rows(fields)
    if empty.all():
        raise ValueError("The file has a row of column names, but no rows of data below it.")
    end = len(empty) - int(empty[::-1].argmin())
    fields, empty = fields.iloc[:end], empty[:end]
    skipped = {
        "as asked": sheet.skipped,
        "above the header": [numbers[i] for i in range(at) if any(rows[i])],
        "as empty": fields.index[empty].tolist(),
    }
    fields = fields[~empty] if empty.any() else fields

    if _names_its_rows(rows[at + 1 :], len(header), splits=sheet.sep == "," and bool(needed)):
        header = ["", *header]
    names = [*header, *[""] * fields.shape[1]][: fields.shape[1]]
    kept = [i for i, name in enumerate(names) if name or not is_blank(fields.iloc[:, i]).all()]
    names = [names[i] or ("" if i == kept[0] else f"{UNNAMED}{i + 1}") for i in kept]
    fields = fields.iloc[:, kept].set_axis(names, axis="columns")
    return Body(fields, sheet, dict(zip(names, kept, strict=True)), len(header), skipped)


def _names_its_rows(rows: list[list[str]], width: int, splits: bool) -> bool:
    """Whether each row has a name before the header's columns, as R writes it.

    If a comma `splits` fields, the further one may instead be the end of a number such as 1,234.
    """
    below = [row for row in rows if len(row) > 1]
    longer = [row for row in below if len(row) == width + 1]
    first, last = [row[0] for row in longer], [row[-1] for row in longer]
    if 2 * len(longer) <= len(below) or not any(last) or len(set(first)) < len(first):
        return False
    thousands = first[0] != "1" and all(len(each) == 3 for each in last)
    numbered = all(map(str.isdigit, first)) and not thousands
    return numbered or not (splits and all(map(str.isdigit, last)))


def only_data(body: Body, labels: list[str], counts: list[str], *, trusted: bool) -> Body:
    """The body less its headings and notes, of which a `trusted` one has none."""
    fields, notes = body.fields.loc[:, ~body.fields.columns.duplicated()], []
    named = [[name for name in each if not name.startswith(UNNAMED)] for each in (labels, counts)]
    if named[0] and not trusted:
        notes = _footer(fields, *named)
        fields = fields.iloc[: len(fields) - len(notes)]
    beyond = [name for name, i in body.columns.items() if i >= body.width]
    if beyond and not (empty := _empty_rows(fields[beyond])).all():
        row = fields.index[empty.argmin()]
        raise ValueError(
            f"Line {row + 1} has {body.sheet.fields.loc[row].count()} fields, but the header has "
            f"{body.width}. Put quotes around values that hold {body.sheet.sep!r}, give every "
            "column a name, skip any title with skiprows=, or pass the right sep=."
        )
    if named[0] and not trusted:
        _refuse_repeated_header(fields, named[0], named[1], body.sheet.skipped)
        headings = _headings(fields, named[0], named[1], body.sheet.skipped)
        fields, notes = fields.iloc[len(headings) :], [*headings, *notes]
    for name in (*labels, *counts):
        if name.startswith(UNNAMED) and not is_blank(fields[name]).all():
            raise ValueError(
                f"Column {name.strip()} has values but no name. The file needs a single header "
                "row, with a name for each column, so only one factor can run across it."
            )
        if name in counts and body.sheet.merged.get(body.columns[name], -1) > fields.index[0]:
            raise ValueError(f"Column {name!r} has merged counts. Give each row its own count.")
    return replace(body, fields=fields, skipped=body.skipped | {"as headings or notes": notes})


def is_blank(column: pd.Series) -> Bools:
    if column.dtype == object:
        return (column.map(text) == "").to_numpy()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(is_blank(column.cat.categories.to_series()), True).take(column.array.codes)
    return (column.isna() | (column == "") | column.str.isspace()).to_numpy(bool)


def _empty_rows(fields: pd.DataFrame) -> Bools:
    empty = np.ones(len(fields), bool)
    for _, column in fields.items():
        if empty.any():
            empty[empty] = is_blank(column if empty.all() else column[empty])
    return empty


def as_text(fields: pd.DataFrame) -> pd.DataFrame:
    """A few rows as trimmed text, with the first column of each name."""
    fields = fields.loc[:, ~fields.columns.duplicated()]
    given = fields.to_numpy(object)
    values = [[*map(text, row)] for row in np.where(pd.isna(given), "", given)]
    return pd.DataFrame(values, fields.index, fields.columns, object)


def _which(rows: Sequence[int]) -> str:
    span = f"{rows[0] + 1} to {rows[-1] + 1}" if len(rows) > 3 else ""
    where = span if span and rows[-1] - rows[0] < 2 * len(rows) else listing(i + 1 for i in rows)
    return f"{counted(len(rows), 'row')} ({where})"


def _header_row(rows: list[list[str]], names: Collection[str], numbers: pd.Index) -> int:
    """The first row that has all of `names`, or else the first that is not a title or a note."""
    filled = [[each for each in row if each] for row in rows]
    used = [i for i, row in enumerate(filled) if row]
    if not used:
        raise ValueError("The file is empty. It needs a row of column names and rows of data.")
    width = median_high([n for i in used if (n := len(filled[i])) > 1] or [1])
    if named := [i for i in used if names and has(filled[i], names)]:
        # A title may repeat a name, and so may the upper half of a merged heading.
        return max((i for i in named if i <= named[0] + 3), key=lambda i: len(filled[i]))
    if sum(len(filled[i]) > 1 for i in used) < max(2, len(used) / 10):
        width = 1
    full = next(i for i in used if len(filled[i]) >= width)
    gap = next((i for i in range(full, len(filled)) if not filled[i]), len(filled))
    below = [i for i in used if i > gap and len(filled[i]) >= width]
    labels = [label for i in below[1:] for label in filled[i]]
    others = {*labels, *(label for row in filled[:gap] for label in row)}
    if len(below) > 2 and others.isdisjoint(filled[below[0]]):
        numeric = [any(map(is_number, filled[i][1:])) for i in below[:2]]
        if len(set(labels)) < len(labels) / 2 or numeric == [False, True]:
            raise Refusal(
                f"The header may be ({', '.join(filled[full])}) or, below the empty row, "
                f"({', '.join(filled[below[0]])}). If it is the first, remove the empty row.",
                Hint("skiprows", int(numbers[below[0]]), "if it is the second"),
            )
    # Just above the first full row may stand a header whose corner is blank, or that lacks names.
    above = filled[full - 1] if full else []
    corner = rows[full - 1][0] if above else "#"
    if not corner.startswith("#") and (len(above) > 1 or (width == 2 and not corner)):
        cornered = not corner or len(above) == width - 1
        titled = not any(map(is_number, filled[full])) and all(
            any(map(is_number, filled[i])) for i in used if full < i < full + 3
        )
        return full if titled and not cornered else full - 1
    return full


def _occurrences(column: pd.Series, label: str) -> int:
    return sum(n for each, n in column.value_counts().items() if n and text(each) == label)


def _footer(fields: pd.DataFrame, labels: list[str], counts: list[str]) -> list[int]:
    """The last rows, where they have no data and something sets them apart from it."""
    tail = fields.tail(HEAD)
    named = [name for name in tail.columns if not name.startswith(UNNAMED)]
    texts, short = as_text(tail), tail[named].isna().any(axis="columns")
    ragged = short | (texts.drop(columns=named) != "").any(axis="columns")
    complete = (texts[[*labels, *counts]] != "").all(axis="columns") & ~ragged
    numeric = texts[counts].map(is_number).any(axis="columns") & ~short
    known = texts[labels].isin({n: set(texts[n][complete]) for n in labels}).any(axis="columns")
    data = np.flatnonzero(complete | numeric | known)
    for i in range(data[-1] + 1, len(tail)) if len(data) else ():
        row = texts.iloc[i]
        first = (row != "").idxmax()
        prose = " " in row[first] or ":" in row[first] or not any(map(str.isalnum, row[first]))
        gap = tail.index[i] > tail.index[i - 1] + 1
        given = int((row[labels] != "").sum())
        stray = short.iloc[i] or (not given and texts[first][complete].map(is_number).all())
        cell = given == len(labels) > 1 and not (prose or ragged.iloc[i])  # whose count is blank
        if (gap and not cell) or (prose and stray) or (counts and given < len(labels)):
            return tail.index[i:].tolist()
    return []


def _headings(
    fields: pd.DataFrame, labels: list[str], counts: list[str], skipped: list[int]
) -> list[int]:
    """Further rows of the header, where that is certain. Refuses first or last rows in doubt."""
    texts = as_text(pd.concat([fields.head(HEAD), fields.iloc[HEAD:].tail(HEAD)]))

    def odd(rows: range) -> list[float]:
        chances = (_chance_of_data(i, texts, fields, labels, counts) for i in rows)
        return list(takewhile(lambda chance: chance < UNLIKELY, chances))

    reach = min(4, len(texts) // 2)
    first, last = odd(range(reach)), odd(range(-1, -reach - 1, -1))
    rows = [*texts.index[: len(first)], *texts.index[len(texts) - len(last) :]]
    if any(first) or last:
        raise Refusal(
            f"Row {rows[0] + 1} ({listing(filter(None, texts.loc[rows[0], labels]))}) has labels "
            "that no other row has, like a heading or a note.",
            Hint("skiprows", sorted(map(int, [*skipped, *rows])), "if it is one"),
            *([] if skipped else [Hint("skiprows", [], "if every row is data")]),
        )
    return rows


def _chance_of_data(
    i: int, texts: pd.DataFrame, fields: pd.DataFrame, labels: list[str], counts: list[str]
) -> float:
    """That a row of data would be as unlike the others as row `i`, which counts from either end."""
    row = {name: value for name, value in texts.iloc[i].items() if value}
    own = [name for name in labels if name in row]
    if not own or any((texts[name] == row[name]).sum() > 1 for name in own):
        return 1
    if any(_occurrences(fields[name], row[name]) > 1 for name in own):
        return 1
    times = {name: Counter(filter(None, texts[name])) for name in row}
    noted = [value for name in own for value in times[name].elements() if NOTE.search(value)]
    if i < 0 and any(row[name] in noted for name in own) and len(noted) < min(5, len(texts) / 2):
        return UNLIKELY / 2
    if any(is_number(row.get(name)) for name in counts):
        return 1
    # In a single column a title looks like the header, and then the header like a label.
    lone = texts.shape[1] == 1 and not is_number(row[own[0]])
    lone &= len(times[own[0]]) < 0.75 * len(texts)
    if lone and 0 <= i < 2 and (" " in own[0] or np.ptp(texts.index[:2]) > 1):
        return UNLIKELY / 2
    numeric = {
        name
        for name, found in times.items()
        if sum(n for value, n in found.items() if is_number(value)) >= max(3, found.total() - 4)
    }
    if given := [name for name in numeric if is_number(row[name])]:
        return UNLIKELY / 2 if i == -1 and any(_ends_in_sum(fields[n]) for n in given) else 1
    once = {n: sum(k == 1 for k in times[n].values()) / len(texts) for n in row}
    rare = [name for name in row if times[name][row[name]] == 1 and once[name] < 0.5]
    if not set(own) & set(rare):
        return 1
    marks = {n for n, value in row.items() if value.lower() in UNKNOWN or upper_bound(value) >= 0}
    misfit = bool(numeric - marks)  # words above numbers
    if i >= 0 and misfit and len(rare) > 1 and set(own) >= set(labels) - {""}:
        return 0
    long = any(len(row[n]) > 10 + 2 * np.quantile([*map(len, times[n])], 0.25) for n in rare)
    bare = 2 * len(row) <= median_high((texts != "").sum(axis="columns"))
    hint = long or bare or (misfit and i >= 0)
    chance = math.prod(once[name] for name in rare)
    return chance / 10 if hint else chance if len(rare) > 1 else 1


def _ends_in_sum(column: pd.Series) -> bool:
    values = pd.to_numeric(column.astype(object), errors="coerce")
    return (
        len(values) > 9
        and 0 < values.iloc[-1] == values.iloc[:-1].sum() > 2 * values.iloc[:-1].max()
    )


def _refuse_repeated_header(
    fields: pd.DataFrame, labels: list[str], counts: list[str], skipped: list[int]
) -> None:
    names = [name for name in labels if name and not is_number(name)]
    if not names or not all((fields[name] == name).any() for name in names):
        return
    again = np.all([fields[name] == name for name in names], axis=0)
    cause = f"The first row ({listing(names)}) also occurs among the data."
    if any(is_number(value) for value in fields[again][counts].to_numpy().ravel()) and not all(
        map(is_number, counts)
    ):
        return  # a level that has its factor's name
    if any(_occurrences(fields[name], name) > again.sum() for name in names):
        raise ValueError(f"{cause} The file needs one row of column names, at the top.")
    if counts and fields[~again].duplicated(labels).any():
        raise ValueError(f"{cause} If it heads another table, leave that out with skiprows=.")
    rows = sorted([*skipped, *fields.index[again].tolist()])
    raise Refusal(cause, Hint("skiprows", rows, "if it is the header, repeated"))
