"""Tell whether a sheet is long or a cross-table, and which columns hold labels and counts."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

import numpy as np
import pandas as pd

from ..errors import Hint, Refusal, counted, listing
from ..labels import Factor, encode, text
from .body import UNNAMED, as_text, is_blank, only_data, under_header
from .denominators import refuse_denominators
from .names import refuse_repeats
from .request import GROUPINGS, REPLICATES, Request
from .rows import (
    COUNT_NAME,
    ID_NAME,
    File,
    Rows,
    from_array,
    from_columns,
    vary_like_counts,
)
from .sheets import HEAD, Sheet
from .spelling import (
    as_numbers,
    decimal_mark,
    is_number,
    many_numbers,
    number,
    unflagged,
    upper_bound,
    with_numbers,
)

ACROSS = "column"
ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]  # failed formulas
PERCENT = re.compile(r"%|(?<![a-z])(pct|per ?cent(age)?)(?![a-z])")


@dataclass(frozen=True)
class Layout(Request):
    """With what the user said of a sheet."""

    across: str | None
    decimal: str | None
    all_data: bool  # no row below the header is a heading or a note

    @property
    def names(self) -> list[str]:
        """Columns that the header must have."""
        if self.counts:
            return [self.counts]
        return [name for name in self.factors or () if name not in (self.across, ACROSS, "row")]


def lay_out(sheet: Sheet, request: Layout) -> Rows:
    body = under_header(sheet, request.names)
    columns = body.fields.columns
    request, sample = request.among(columns), _sample(body.fields)
    wanted = request.factors or {}
    if side := _side(sample, request):
        labels, counts = side, _block(sample, side, request)
    else:
        counts = [request.counts] if request.counts else []
        labels = [name for name in wanted or columns if name not in request.columns or wanted]
    used = [name for name in columns if name in (*labels, *counts)]
    refuse_repeats(used, "the header, which must be a single row")
    labels = [name for name in used if name in labels and name not in counts]
    counts = [name for name in used if name in counts]

    body = only_data(body, labels, counts, trusted=request.all_data)
    fields, account = body.fields, body.account
    if _numbers_rows(fields, [name for name in labels if name], wanted):
        if "" in labels and text(fields[""].iloc[0]) not in ("0", "1"):
            account.append("Took the first column, which has no name, as the numbers of the rows.")
        fields, labels = fields.drop(columns=""), [name for name in labels if name]
    left = list(takewhile(lambda name: name not in counts, fields.columns))
    fields, filled = _filled_down(fields, left or labels) if counts else (fields, [])
    account += [f"Repeated each label of {name!r} in the blank rows below it." for name in filled]
    for name in {*labels, *counts, *request.columns}.intersection(fields.columns):
        if (failed := fields[name].isin(ERRORS)).any():
            fields[name] = fields[name].mask(failed)
    retype = partial(with_numbers, decimal=request.decimal, commas=sheet.sep == ",")
    rows = _wide(fields, labels, counts, request) if side else _long(fields, request, retype)
    return replace(rows, file=File(fields.index.to_numpy(), sheet.skipped, retype)).noting(*account)


def _sample(body: pd.DataFrame) -> pd.DataFrame:
    """The first rows that have more in them than a note does."""
    first = as_text(body.head(2 * HEAD))
    filled = (first != "").sum(axis="columns")
    return first[filled >= min(filled.max(), max(2, filled.max() / 2 + 0.5))]


def _numbers_rows(body: pd.DataFrame, others: list[str], wanted: Collection[str]) -> bool:
    """Whether a first column without a name holds row numbers, as R and pandas write them."""
    if "" not in body.columns or "" in wanted or "row" in wanted or not others:
        return False
    numbers = body[""].head(10 * HEAD).astype(object).map(text)
    return bool(numbers.is_unique and numbers.str.isdigit().all())


def _filled_down(body: pd.DataFrame, labels: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """Outer labels that stand only in the first row of their group, repeated through it."""
    if not any(is_blank(body[name].head(HEAD)).any() for name in labels[:-1]):
        return body, []
    blank = pd.DataFrame({name: is_blank(body[name]) for name in labels}, body.index)
    outer = [
        name
        for name in labels[:-1]
        if blank[name].mean() >= 0.2
        and not blank[name].iloc[0]
        and not (body[name].eq(body[name].shift()) & ~blank[name]).any()
    ]
    if not outer:
        return body, []
    filled = body.copy()
    for name in outer:
        before = labels[: labels.index(name)]
        groups = (~blank[before]).any(axis="columns").cumsum()
        filled[name] = (
            body[name].astype(object).mask(blank[name]).groupby(groups).ffill().fillna("")
        )
        filled.loc[blank.all(axis="columns"), name] = ""
    starts = body[labels[-1]][~blank[outer[0]] & ~blank[labels[-1]]]
    nested = starts.value_counts().head(1).sum() >= max(2, len(starts) - 1)
    return (filled, outer) if nested and not filled[labels].duplicated().any() else (body, [])


def _share_of_numbers(column: pd.Series) -> float:
    """Numbers with flags are among them, unless they repeat as labels such as 5 mg do."""
    times = Counter(filter(None, column))
    read = unflagged if 2 * len(times) > times.total() + 1 else number
    return sum(n for f, n in times.items() if np.isfinite(read(f))) / times.total() if times else 1


def _side(sample: pd.DataFrame, request: Layout) -> list[str]:
    """The columns of labels if the sheet is a cross-table, and none if it is long."""
    wanted = request.factors or {}
    names = [name for name in sample.columns if (sample[name] != "").any() or name[:1] != UNNAMED]
    stated = request.across is not None or (ACROSS in wanted and ACROSS not in names)
    long = wanted or request.counts is not None or request.roles or request.outcomes
    if not stated and (long or ACROSS in names):
        return []
    textual = [name for name in names[:-1] if _is_text(sample[name])]
    end = max([0, *(i for i, name in enumerate(names) if name in wanted)]) + 1
    while end < len(names) and (later := [n for n in names[end:] if n in textual]):
        if later[0] != names[end] and not sample[names[:end]].duplicated().any():
            break
        end = names.index(later[0]) + 1
    side, block = names[:end], names[end:]
    if stated:
        return side

    if len(block) < 2 or any(_share_of_numbers(sample[name]) < 0.5 for name in block):
        return []
    if any(map(ID_NAME.fullmatch, filter(None, side))) or any(map(COUNT_NAME.fullmatch, block)):
        return []
    keys = sample[[name for name in side if name] or side]
    if keys[keys.iloc[:, 0] != ""].duplicated().any():
        return []
    sizes = sample[block].map(lambda field: float(re.sub(r"\D", "", field) or "nan"))
    if vary_like_counts(sizes.to_numpy(float)) and (not side[0] or _like_labels(sample[side[0]])):
        return side
    if len(side) == 1 and side[0]:
        raise Refusal(
            f"Column {side[0]!r} differs in every row, and the rest are numbers. If there is a "
            "row per individual, list the columns to use in factors=. For events out of a size, "
            "see out_of=.",
            Hint("across", ACROSS, "to name the factor in the header, if this is a cross-table"),
        )
    return []


def _is_text(column: pd.Series) -> bool:
    """Whether a column holds labels, and not counts of which many are withheld."""
    labels = set(column) - {""}
    found = [label for label in labels if np.isnan(upper_bound(label.lstrip("0123456789")))]
    return _share_of_numbers(column) < 0.5 and sum(not is_number(each) for each in found) > 1


def _like_labels(column: pd.Series) -> bool:
    """Whether a first column is text, or numbers too regular to be counts."""
    if _share_of_numbers(column) < 0.5:
        return True
    known = pd.to_numeric(column, errors="coerce").dropna().to_numpy()
    steps = np.diff(known)
    regular = len(known) and (known[0] <= 1 or (len(steps) > 1 and np.ptp(steps) == 0))
    return bool(regular and (steps > 0).all())


def _block(sample: pd.DataFrame, side: list[str], request: Layout) -> list[str]:
    """The columns of counts. Where the factors are chosen, remarks and percentages are left out."""
    rest = [n for n, c in sample.items() if n not in side and (n[:1] != UNNAMED or any(c != ""))]
    wordy = [name for name in rest if not _share_of_numbers(sample[name])]
    remarks = [name for name in wordy if _is_text(sample[name]) or any(sample[name] == "")]
    remarks += (shares := [name for name in rest if _is_percentage(name, rest)])
    if remarks and not request.factors:
        factors = [*(name or "row" for name in side), request.across or ACROSS]
        raise Refusal(
            f"Column {remarks[0]!r} holds {'percentages' if remarks[0] in shares else 'text'} "
            "where the cross-table has its counts.",
            Hint("factors", factors, "to leave it out"),
        )
    block = [name for name in rest if name not in remarks]
    if len(block) < 2:
        raise ValueError(
            "across= is for a cross-table: columns of labels, and then a column of counts for each "
            f"level. Here the labels end at {side[-1]!r}. For one column of counts, pass counts=."
        )
    return block


def _is_percentage(name: str, columns: list[str]) -> bool:
    """Whether a heading is such as "%", "Row %" or "Yes (%)", and not a level such as "10-20%"."""
    rest, marks = PERCENT.subn("", name.casefold())
    wholes = {"", "row", "col", "column", "total", "of total", *map(str.casefold, columns)}
    return marks > 0 and rest.strip(" ()_.") in wholes


def _long(body: pd.DataFrame, request: Layout, retype: Callable[[Factor], Factor]) -> Rows:
    body = body.loc[:, [not name.startswith(UNNAMED) for name in body.columns]]
    roles = {name: role for role, name in request.roles.items()} | {request.counts: "counts"}
    for name in body.columns.intersection(list(roles)):
        role, column = roles[name], body[name]
        if role.startswith(GROUPINGS):
            if name not in (request.factors or ()):
                factor = retype(encode(name, column, listed=False))
                body[name] = pd.Categorical.from_codes(factor.codes, factor.levels)
        elif role.startswith(REPLICATES) and request.decimal != ",":
            body[name] = many_numbers(column)
        else:
            whole = role.split()[0] in ("counts", "events", "size", "exposure")
            decimal = request.decimal or (None if whole else decimal_mark(column))
            body[name] = as_numbers(column, decimal, large=role != "offset")
    return from_columns(body, request, listed=False)


def _wide(body: pd.DataFrame, side: list[str], block: list[str], request: Layout) -> Rows:
    wanted = request.factors
    across, labels = request.across or ACROSS, as_text(body[side])
    if (again := labels.duplicated() & (labels != "").all(axis="columns")).any():
        raise ValueError(
            f"The cross-table has several rows for ({listing(labels[again].iloc[0])}). If "
            f"{block[0]!r} holds labels too, list every column of labels in factors=."
        )
    first = pd.to_numeric(as_text(body[block[:1]])[block[0]], errors="coerce")
    numbered = side == [""] and _numbers_rows(body, block, wanted or {}) and len(body) > 2
    if numbered and first.is_monotonic_increasing and first.is_unique:
        raise Refusal(
            f"The rows are numbered, so {block[0]!r} may hold their labels.",
            Hint("factors", [block[0], across], "if it does"),
            Hint("factors", ["row", across], "if it holds counts"),
        )
    top = pd.to_numeric(pd.Series(block), errors="coerce")
    in_order = top.is_monotonic_increasing or (top.diff()[1:] == -1).all()
    if top.notna().all() and not (in_order or request.all_data) and top.max() <= 2 * first.max():
        raise Refusal(
            f"The header ({listing([*side, *block])}) looks like a row of counts. If it is one, "
            "add a row of names above it.",
            Hint("skiprows", [], "if those are the levels"),
        )
    index = pd.MultiIndex.from_frame(
        body[side].astype(object).fillna(""), names=[n or "row" for n in side]
    )
    values = {name: as_numbers(body[name], request.decimal, large=True) for name in block}
    frame = pd.DataFrame(values, index).rename_axis(columns=across)
    refuse_denominators(frame, request, by_name=bool(request.across or wanted))
    if wanted and across not in wanted:
        wanted = wanted | {across: across}
    rows = from_array(frame.to_numpy(), frame.axes, wanted, frame)
    return rows.noting(
        f"Read a cross-table of {counted(len(frame), 'row')}, with counts under {listing(block)}."
    )
