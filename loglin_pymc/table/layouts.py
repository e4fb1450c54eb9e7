"""Find the table in a sheet: its header, the rows that are data, and whether it is long or wide."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median_high
from typing import Literal

import numpy as np
import pandas as pd

from ..arrays import Bools
from ..errors import Cure, Refusal, counted, listing
from ..labels import Factor, text
from .names import find, refuse_repeats
from .rows import COUNT_NAME, ID_NAME, File, Rows, from_array, from_columns, vary_like_counts
from .sheets import HEAD, Sheet, has, head
from .spelling import UNKNOWN, as_numbers, is_number, upper_bound, with_numbers

ACROSS = "column"
ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]  # failed formulas


@dataclass(frozen=True)
class Request:
    """What the user said of a file's columns."""

    factors: dict[str, str] | None
    counts: str | Literal[False] | None
    roles: dict[str, str]  # the column that each other argument names
    across: str | None
    decimal: str | None
    all_data: bool  # no row below the header is a heading or a note

    @property
    def names(self) -> list[str]:
        """Columns that the header must have."""
        if self.counts:
            return [self.counts]
        return [name for name in self.factors or () if name not in (self.across, ACROSS, "row")]


def lay_out(sheet: Sheet, request: Request) -> Rows:
    top, body = _under_header(sheet, request)
    wanted = request.factors and {find(old, body.columns): n for old, n in request.factors.items()}
    sample = _sample(body)
    if side := _side(sample, request, wanted or {}):
        labels, counts = side, _block(sample, side, bool(wanted))
    else:
        counts = [find(request.counts, body.columns)] if request.counts else []
        roles = [find(name, body.columns) for name in request.roles.values()]
        labels = list(wanted or [name for name in body.columns if name not in (*counts, *roles)])
    used = [name for name in (*labels, *counts) if name in body.columns]
    refuse_repeats([name for name in body.columns if name in used], "the header")
    labels, counts = ([name for name in each if name in used] for each in (labels, counts))

    notes = [] if request.all_data or not labels else _footer(body, labels, counts)
    body = body.iloc[: len(body) - len(notes)]
    _refuse_long_rows(body, sheet, request)
    if not request.all_data and labels:
        more = _headings(body, labels, counts, sheet.skipped)
        body, notes = body.iloc[len(more) :], [*more, *notes]
    _refuse_unnamed(body, used)
    for name in counts:
        if sheet.merged.get(body.attrs["positions"][name], -1) > body.index[0]:
            raise ValueError(f"Column {name!r} has merged counts. Give each row its own count.")
    body = body.loc[:, ~body.columns.duplicated()]
    if _numbers_rows(body, [name for name in labels if name], wanted or {}):
        body, labels = body.drop(columns=""), [name for name in labels if name]
    body, filled = _filled_down(body, labels) if counts else (body, [])

    if side:
        rows = _wide(body, labels, counts, wanted, request)
    else:
        rows = _long(body, counts, wanted, request)
    skipped = {"as asked": sheet.skipped, "above the header": top, "as headings or notes": notes}
    retype = partial(with_numbers, decimal=request.decimal, commas=sheet.sep == ",")
    return replace(
        rows,
        labels={name: _without_errors(factor) for name, factor in rows.labels.items()},
        file=File(body.index.to_numpy(), sheet.skipped, retype),
    ).noting(
        *(f"Skipped {_which(each)} {why}." for why, each in skipped.items() if each),
        *(f"Repeated each label of {name!r} in the blank rows below it." for name in filled),
    )


def _which(rows: Sequence[int]) -> str:
    span = f"{rows[0] + 1} to {rows[-1] + 1}" if len(rows) > 3 else ""
    where = span if span and rows[-1] - rows[0] < 2 * len(rows) else listing(i + 1 for i in rows)
    return f"{counted(len(rows), 'row')} ({where})"


def _without_errors(factor: Factor) -> Factor:
    return factor.without(ERRORS) if factor.levels.isin(ERRORS).any() else factor


def _blank(column: pd.Series) -> Bools:
    if column.dtype == object:
        return (column.map(text) == "").to_numpy()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(_blank(column.cat.categories.to_series()), True).take(column.array.codes)
    return (column.isna() | (column == "") | column.str.isspace()).to_numpy(bool)


def _empty_rows(fields: pd.DataFrame) -> Bools:
    empty = np.ones(len(fields), bool)
    for _, column in fields.items():
        if empty.any():
            empty[empty] = _blank(column if empty.all() else column[empty])
    return empty


def _texts(fields: pd.DataFrame) -> pd.DataFrame:
    values = [["" if pd.isna(v) else text(v) for v in row] for row in fields.to_numpy(object)]
    return pd.DataFrame(values, fields.index, fields.columns, object)


def _sample(body: pd.DataFrame) -> pd.DataFrame:
    """The first rows that have more in them than a note does."""
    first = _texts(body.head(2 * HEAD).loc[:, ~body.columns.duplicated()])
    filled = (first != "").sum(axis="columns")
    return first[filled >= min(filled.max(), max(2, filled.max() / 2 + 0.5))]


# The header


def _under_header(sheet: Sheet, request: Request) -> tuple[list[int], pd.DataFrame]:
    """The rows of titles, and the rows below the header under its names, less the empty ones.

    A column that the header does not name is called by its position, as in "\t3".
    """
    fields, rows = sheet.fields, head(sheet.fields)
    at = _header_row(rows, request.names, fields.index)
    header, body = rows[at], fields.iloc[at + 1 :]
    empty = _empty_rows(body)
    if empty.all():
        raise ValueError("The file has a row of column names, but no rows of data below it.")
    end = len(empty) - int(empty[::-1].argmin())
    body = body.iloc[:end][~empty[:end]] if empty[:end].any() else body.iloc[:end]

    below = [row for row in rows[at + 1 :] if len(row) > 1]
    longer = [row for row in below if len(row) == len(header) + 1]
    if 2 * len(longer) > len(below) and any(row[-1] for row in longer):
        first = [row[0] for row in longer]  # R names each row, and not that column
        if len(set(first)) == len(first) and (not request.counts or all(map(str.isdigit, first))):
            header = ["", *header]
    names = [*header, *[""] * fields.shape[1]][: fields.shape[1]]
    kept = [i for i, name in enumerate(names) if name or not _blank(body.iloc[:, i]).all()]
    names = [names[i] or ("" if i == kept[0] else f"\t{i + 1}") for i in kept]
    body = body.iloc[:, kept].set_axis(names, axis="columns")
    body.attrs = {"positions": dict(zip(names, kept, strict=True)), "width": len(header)}
    return [fields.index[i] for i in range(at) if any(rows[i])], body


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
                Cure("skiprows", int(numbers[below[0]]), "if it is the second"),
            )
    # Just above the first full row may stand a header whose corner is blank, or that lacks names.
    above = filled[full - 1] if full else []
    if len(above) > 1 or (width == 2 and above and not rows[full - 1][0]):
        cornered = not rows[full - 1][0] or len(above) == width - 1
        titled = not any(map(is_number, filled[full])) and all(
            any(map(is_number, filled[i])) for i in used if full < i < full + 3
        )
        return full if titled and not cornered else full - 1
    return full


def _refuse_long_rows(body: pd.DataFrame, sheet: Sheet, request: Request) -> None:
    beyond = [n for n, i in body.attrs["positions"].items() if i >= body.attrs["width"]]
    if beyond and not (empty := _empty_rows(body[beyond])).all():
        row = body.index[empty.argmin()]
        raise ValueError(
            f"Line {row + 1} has {sheet.fields.loc[row].count()} fields, but the header has "
            f"{body.attrs['width']}. Put quotes around values that hold {sheet.sep!r}, give every "
            "column a name, or pass the right sep=."
        )


def _refuse_unnamed(body: pd.DataFrame, used: list[str]) -> None:
    for name in used:
        if name.startswith("\t") and not _blank(body[name]).all():
            raise ValueError(
                f"Column {name.strip()} has values but no name. The file needs a single header "
                "row, with a name for each column, so only one factor can run across it."
            )


# Rows that are not data


def _occurrences(column: pd.Series, label: str) -> int:
    return sum(n for each, n in column.value_counts().items() if n and text(each) == label)


def _footer(body: pd.DataFrame, labels: list[str], counts: list[str]) -> list[int]:
    """The last rows, where they have no data and something sets them apart from it."""
    named = [name for name in body.columns if not name.startswith("\t")]
    labels, counts = ([name for name in each if name in named] for each in (labels, counts))
    tail = body.tail(HEAD).loc[:, ~body.columns.duplicated()]
    named = list(dict.fromkeys(named))
    texts, short = _texts(tail), tail[named].isna().any(axis="columns")
    ragged = short | (texts.drop(columns=named) != "").any(axis="columns")
    complete = (texts[[*labels, *counts]] != "").all(axis="columns") & ~ragged
    counted = texts[counts].map(is_number).any(axis="columns") & ~short
    known = texts[labels].isin({n: set(texts[n][complete]) for n in labels}).any(axis="columns")
    data = np.flatnonzero(complete | counted | known)
    if not len(data):
        return []
    for i in range(data[-1] + 1, len(tail)):
        first = next(filter(None, texts.iloc[i]))
        prose = " " in first or ":" in first or not any(map(str.isalnum, first))
        gap = tail.index[i] > tail.index[i - 1] + 1
        labelled = (texts[labels].iloc[i] != "").all()
        if gap or (prose and short.iloc[i]) or (counts and not labelled):
            return tail.index[i:].tolist()
    return []


def _headings(
    body: pd.DataFrame, labels: list[str], counts: list[str], skipped: list[int]
) -> list[int]:
    """Further rows of the header, where that is certain. Refuses first or last rows in doubt."""
    ends = pd.concat([body.head(HEAD), body.iloc[HEAD:].tail(HEAD)])
    texts = _texts(ends.loc[:, ~body.columns.duplicated()])
    labels = [name for name in labels if not name.startswith("\t")]
    _refuse_repeated_header(body, [n for n in (*labels, *counts) if n], skipped)
    times = {name: Counter(filter(None, column)) for name, column in texts.items()}
    numeric = {n: sum(k for v, k in c.items() if is_number(v)) for n, c in times.items()}

    def chance(i: int) -> float:
        """That a row of data would be so unlike the others: 0 if it cannot, and 1 if it is not."""
        row = {name: value for name, value in texts.iloc[i].items() if value}
        own = {name: row[name] for name in labels if name in row}
        if any(times[name][value] > 1 for name, value in own.items()):
            return 1
        words = {n: v for n, v in row.items() if not is_number(v) and times[n][v] == 1}
        if any(name in row and is_number(row[name]) for name in (labels if counts else row)):
            return 1
        if any(name in row and is_number(row[name]) for name in counts):  # "Source: census, 2021"
            colons = sum(": " in value for name in own for value in times[name])
            return 0.01 if i < 0 and colons == 1 and any(": " in v for v in own.values()) else 1
        alone = {n: sum(k == 1 for k in times[n].values()) / len(texts) for n in words}
        rare = [name for name in words if alone[name] < 0.5]
        if not (own.keys() & set(rare)) or any(_occurrences(body[n], own[n]) > 1 for n in own):
            return 1
        marks = {n for n, v in words.items() if v.lower() in UNKNOWN or upper_bound(v) >= 0}
        misfits = [n for n in words.keys() - marks if numeric[n] >= max(3, times[n].total() - 4)]
        wholly = own.keys() == set(labels) - {""} and len(words) == len(row)
        if i >= 0 and len(rare) > 1 and misfits and wholly:
            return 0
        long = any(
            2 * sorted(map(len, times[n]))[len(times[n]) // 2 - 1] + 10 < len(row[n]) for n in rare
        )
        odds = math.prod(alone[name] for name in rare) * (0.1 if long else 1)
        return odds if len(rare) > 1 or long else 1

    def run(positions: range) -> list[float]:
        found = []
        for i in positions:
            if (odds := chance(i)) >= 0.02:
                break
            found.append(odds)
        return found

    reach = min(4, len(texts) // 2)
    first, last = run(range(reach)), run(range(-1, -reach - 1, -1))
    rows = [*texts.index[: len(first)], *texts.index[len(texts) - len(last) :]]
    if any(first) or last:
        shown = listing(filter(None, texts.loc[rows[0], labels]))
        raise Refusal(
            f"Row {rows[0] + 1} ({shown}) has labels that no other row has, like a heading or a "
            "note.",
            Cure("skiprows", sorted(map(int, [*skipped, *rows])), "if it is one"),
            *([] if skipped else [Cure("skiprows", [], "if every row is data")]),
        )
    return rows


def _refuse_repeated_header(body: pd.DataFrame, names: list[str], skipped: list[int]) -> None:
    if names and all((body[name] == name).any() for name in names):
        again = body[np.all([body[name] == name for name in names], axis=0)]
        cause = f"The first row ({listing(names)}) also occurs among the data."
        if any(_occurrences(body[name], name) > len(again) for name in names):
            raise ValueError(f"{cause} The file needs one row of column names, at the top.")
        rows = sorted([*skipped, *again.index.tolist()])
        raise Refusal(cause, Cure("skiprows", rows, "if it is the header, repeated"))


def _numbers_rows(body: pd.DataFrame, others: list[str], wanted: Collection[str]) -> bool:
    """Whether a first column without a name holds row numbers, as R and pandas write them."""
    if "" not in body.columns or "" in wanted or "row" in wanted or not others:
        return False
    numbers = body[""].head(10 * HEAD).astype(object).map(text)
    return bool(numbers.is_unique and numbers.str.isdigit().all())


def _filled_down(body: pd.DataFrame, labels: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """Outer labels that stand only in the first row of their group, repeated through it."""
    labels = [name for name in body.columns if name in labels]
    if not any(_blank(body[name].head(HEAD)).any() for name in labels[:-1]):
        return body, []
    blank = pd.DataFrame({name: _blank(body[name]) for name in labels}, body.index)
    outer = [name for name in labels[:-1] if blank[name].mean() >= 0.4 and not blank[name].iloc[0]]
    if not outer:
        return body, []
    filled = body.copy()
    for name in outer:
        before = labels[: labels.index(name)]
        groups = (~blank[before]).any(axis="columns").cumsum()
        filled[name] = (
            body[name].astype(object).mask(blank[name]).groupby(groups).ffill().fillna("")
        )
    starts = body[labels[-1]][~blank[outer[0]] & ~blank[labels[-1]]]
    nested = starts.value_counts().head(1).sum() >= max(2, len(starts) - 1)
    return (filled, outer) if nested and not filled[labels].duplicated().any() else (body, [])


# Long or wide


def _share_of_numbers(column: pd.Series) -> float:
    filled = column[column != ""]
    times = filled.value_counts()
    return (
        sum(n for each, n in times.items() if is_number(each)) / len(filled) if len(filled) else 1
    )


def _side(sample: pd.DataFrame, request: Request, wanted: Collection[str]) -> list[str]:
    """The columns of labels if the sheet is a cross-table, and none if it is long."""
    names = [name for name in sample.columns if (sample[name] != "").any() or name[:1] != "\t"]
    stated = request.across is not None or (ACROSS in wanted and ACROSS not in names)
    if not stated and (wanted or request.counts is not None or request.roles or ACROSS in names):
        return []
    textual = [name for name in names[:-1] if _is_text(sample[name])]
    end = max([0, *(i for i, name in enumerate(names) if name in wanted)]) + 1
    while end < len(names) and (later := [n for n in names[end:] if n in textual]):
        if later[0] != names[end] and not sample[names[:end]].duplicated().any():
            break
        end = names.index(later[0]) + 1
    side, block = names[:end], names[end:]
    if stated:
        if not any(_share_of_numbers(sample[name]) for name in block):
            raise ValueError(
                "across= is for a cross-table: columns of labels, and then a column of counts for "
                f"each level of {request.across!r}. The last column, {names[-1]!r}, holds labels."
            )
        return side

    if len(block) < 2 or any(_share_of_numbers(sample[name]) < 0.5 for name in block):
        return []
    if any(map(ID_NAME.fullmatch, filter(None, side))) or any(map(COUNT_NAME.fullmatch, block)):
        return []
    keys = sample[[name for name in side if name] or side]
    if keys[keys.iloc[:, 0] != ""].duplicated().any():
        return []
    sizes = sample[block].apply(lambda c: pd.to_numeric(c.str.replace(r"\D", "", regex=True)))
    if vary_like_counts(sizes.to_numpy(float)) and (not side[0] or _like_labels(sample[side[0]])):
        return side
    if len(side) == 1 and side[0]:
        raise Refusal(
            f"Column {side[0]!r} differs in every row, and the rest are numbers. If there is a "
            "row per individual, list the columns to use in factors=.",
            Cure("across", ACROSS, "to name the factor in the header, if this is a cross-table"),
        )
    return []


def _is_text(column: pd.Series) -> bool:
    """Whether a column holds labels, and not counts of which many are withheld."""
    found = {
        label for label in column if label and np.isnan(upper_bound(label.lstrip("0123456789")))
    }
    return _share_of_numbers(column) < 0.5 and sum(not is_number(each) for each in found) > 1


def _like_labels(column: pd.Series) -> bool:
    """Whether a first column is text, or numbers too regular to be counts."""
    if _share_of_numbers(column) < 0.5:
        return True
    known = pd.to_numeric(column, errors="coerce").dropna().to_numpy()
    steps = np.diff(known)
    regular = len(known) and (known[0] <= 1 or (len(steps) > 1 and np.ptp(steps) == 0))
    return bool(regular and (steps > 0).all())


def _block(sample: pd.DataFrame, side: list[str], chosen: bool) -> list[str]:
    """The columns of counts. Where the factors are `chosen`, columns of remarks are not."""
    return [
        name
        for name, column in sample.items()
        if name not in side
        and (name[:1] != "\t" or (column != "").any())
        and not (
            chosen and not _share_of_numbers(column) and (_is_text(column) or "" in set(column))
        )
    ]


def _long(
    body: pd.DataFrame, counts: list[str], wanted: dict[str, str] | None, request: Request
) -> Rows:
    body = body.loc[:, [not name.startswith("\t") for name in body.columns]]
    numeric = {find(name, body.columns): role for role, name in request.roles.items()}
    for name, role in (numeric | dict.fromkeys(counts, "counts")).items():
        if name in body.columns and role in ("counts", "exposure", "offset"):
            column = body[name].mask(body[name].isin(ERRORS))
            body[name] = as_numbers(column, request.decimal, whole=role != "offset")
    return from_columns(body, request.counts, wanted, request.roles.values(), listed=False)


def _wide(
    body: pd.DataFrame,
    side: list[str],
    block: list[str],
    wanted: dict[str, str] | None,
    request: Request,
) -> Rows:
    across, labels = request.across or ACROSS, _texts(body[side])
    if (again := labels.duplicated() & (labels != "").all(axis="columns")).any():
        raise ValueError(
            f"The cross-table has several rows for ({listing(labels[again].iloc[0])}). If "
            f"{block[0]!r} holds labels too, list every column of labels in factors=."
        )
    index = pd.MultiIndex.from_frame(
        body[side].astype(object).fillna(""), names=[n or "row" for n in side]
    )
    values = [body[name].mask(body[name].isin(ERRORS)) for name in block]
    frame = pd.DataFrame(
        {c.name: as_numbers(c, request.decimal, whole=True) for c in values}, index
    )
    frame = frame.rename_axis(columns=across)
    if wanted and across not in wanted:
        wanted = wanted | {across: across}
    rows = from_array(frame.to_numpy(), frame.axes, wanted, frame)
    return rows.noting(
        f"Read a cross-table of {counted(len(frame), 'row')}, with counts under {listing(block)}."
    )
