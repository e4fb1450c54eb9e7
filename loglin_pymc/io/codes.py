"""The one way from a column's stored values to its levels: missing codes first, labels last."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Bools
from ..errors import Hint, Refusal, listing, unknown
from ..labels import MOST_CODES, Factor, Order, encode, means_no_answer, text
from .names import find
from .request import COVARIATE, Request
from .rows import Codebook, Rows
from .spelling import number

CODE = re.compile(r"-\d|-?([789]|9+[5-9]|99+\d|9+\.9+|([678])\2+)")  # as codebooks choose them


def decoded(rows: Rows, request: Request, na_values: Any, keep_missing: bool) -> Rows:
    """The rows with every missing code blank, in any role, and with their value labels.

    `keep_missing` makes levels of the codes that a file itself declares missing.
    """
    books = defaultdict(Codebook, rows.file.books if rows.file else {})
    source = rows.source.copy(deep=False) if rows.long and rows.source is not None else rows.source
    roles = request.among(source.columns).roles if rows.long and source is not None else {}
    count = "" if rows.counts is None or rows.counts.name is None else str(rows.counts.name)
    marks = _by_column(na_values, [*rows.labels, *roles.values(), count], rows)
    found: dict[str, list[Any]] = {name: [] for name in marks if not marks[name]}

    def known(name: str, factor: Factor, keep: bool = False) -> Factor:
        book, blank = books[name], np.zeros(len(factor.levels), bool)
        if book.missing and not keep:
            blank[:] = [book.missing(code) for code in factor.levels]
        for mark in marks.get(name, ()):
            if (marked := _marked(factor.levels, book, mark)).any():
                found[name], blank = [*found.get(name, ()), mark], blank | marked
        return factor.without(blank)

    def values(name: str, column: pd.Series, labelled: bool = False) -> pd.Series:
        book = books[name]
        if not (marks.get(name) or book.missing or book.labels):
            return column
        factor = known(name, encode(name, column))
        if labelled and all(code in book.labels for code in factor.levels):
            factor = _labelled(factor, book)
            return pd.Series(pd.Categorical.from_codes(factor.codes, factor.levels), column.index)
        return (column.astype(object) if book.labels else column).mask(factor.codes < 0)

    labels = {
        name: _labelled(known(name, factor, keep_missing), books[name])
        for name, factor in rows.labels.items()
        if not factor.positional
    }
    for name, role in {name: role for role, name in roles.items() if name != count}.items():
        assert source is not None
        source[name] = values(name, source[name], labelled=role.startswith(COVARIATE))
    counts = None if rows.counts is None else values(count, rows.counts)
    rows = replace(rows, labels=rows.labels | labels, counts=counts, source=source, blanked=found)
    for role, name in roles.items():
        if source is not None and found.get(name) != [] and name not in rows.labels:
            _refuse_undeclared(source[name], books[name], role in ("weights", "exposure"), rows)
    if taken := [
        f"{listing(each)} in {name or 'the counts'!r}" for name, each in found.items() if each
    ]:
        rows = rows.noting(f"Took as missing: {'; '.join(taken)}.")
    met = {text(mark) for each in found.values() for mark in each}
    if unmet := dict.fromkeys(
        m for each in marks.values() for m in map(text, each) if m not in met
    ):
        _refuse_misspelt(unmet, [factor for name, factor in labels.items() if name in marks])
        rows = rows.noting(
            f"Found no {listing(unmet)} of na_values= in the columns that were used."
        )
    return rows


def _refuse_undeclared(column: pd.Series, book: Codebook, size: bool, rows: Rows) -> None:
    """Ask of a value that is labelled as missing, or of a `size` such as 999 among 1 to 3."""
    codes = [code for code, label in book.labels.items() if means_no_answer(label)]
    if size and column.dtype.kind in "iuf" and CODE.fullmatch(text(top := column.max())):
        rest = column[column < top]
        if len(rest) > 0.8 * len(column) and rest.nunique() > 2 and top > max(2 * rest.max(), 90):
            codes.append(top)
    if codes and (coded := column.isin(codes).to_numpy()[rows.places]).any():
        raise Refusal(
            f"Column {column.name!r} is {text(column.iloc[rows.places[coded.argmax()]])} in "
            f"{rows.name(coded)}, which looks like a code for a missing value. If it is, fill it "
            "in or remove the row.",
            Hint("na_values", {**rows.blanked, column.name: []}, "if it is a real value"),
        )


def _refuse_misspelt(marks: Iterable[str], factors: list[Factor]) -> None:
    def letters(label: object) -> str:
        return "".join(each for each in text(label).casefold() if each.isalnum() or each == "-")

    levels = {letters(level): level for factor in factors for level in factor.levels[:1000]}
    for mark in marks:
        if letters(mark).isalpha() and letters(mark) in levels:
            raise ValueError(
                f"na_values= has {mark!r}, which the data lacks. Did you mean "
                f"{levels[letters(mark)]!r}? If not, take it out."
            )


def _by_column(na_values: Any, used: list[str], rows: Rows) -> dict[str, list[Any]]:
    if not isinstance(na_values, Mapping):
        na_values = dict.fromkeys(used if na_values is not None else (), na_values)
    columns = [*dict.fromkeys([*used, *rows.columns])]
    renamed, marks = {new: old for old, new in rows.chosen.items()}, {}
    for key, given in na_values.items():
        name = text(key) if text(key) in used else renamed.get(text(key), text(key))
        if (name := find(name, columns)) not in columns:
            raise unknown("column in na_values=", key, filter(None, columns))
        marks[name] = list(given) if pd.api.types.is_list_like(given) else [given]
    return marks


def _marked(codes: pd.Index, book: Codebook, mark: Any) -> Bools:
    """The codes that are `mark`, however a number is written, or else that have it as a label."""
    if codes.dtype.kind in "iuf":
        values, marked = codes.to_numpy(float, na_value=np.nan), np.zeros(len(codes), bool)
    else:
        spelt = [text(mark), *[text(mark).removeprefix(".")] * bool(book.missing)]  # Stata's .a
        values, marked = np.array([*map(number, codes)]), np.isin([*map(text, codes)], spelt)
    marked |= (values == number(mark)) | (values == np.float32(number(mark)))  # as Stata has 99.9
    if marked.any() or number(mark) in book.labels or not book.labels:
        return marked
    return codes.isin([code for code, label in book.labels.items() if text(label) == text(mark)])


def _labelled(factor: Factor, book: Codebook) -> Factor:
    """Codes that share a label stay apart. With no label left, the codes are the levels."""
    factor = replace(factor, order=book.order or factor.order)
    missing = set(filter(book.missing, factor.levels)) if book.missing else set()
    if not missing and book.labels.keys().isdisjoint(factor.levels if book.labels else ()):
        return replace(factor, listed=False).of_rows(slice(None)) if book.labels else factor
    factor = factor.sorted()
    values = [number(code) for code in factor.levels if code not in missing]
    alphabetical = not (np.diff(values) > 0).all()  # as codes that are text are sorted
    names = [text(book.labels.get(code) or code) for code in factor.levels]
    times = Counter(names)
    stored = {
        f"{name} ({text(code)})" if times[name] > 1 else name: code
        for name, code in zip(names, factor.levels.tolist(), strict=True)
    }
    measured = not missing and sum(code not in book.labels for code in factor.levels) > MOST_CODES
    order = factor.order or (Order.ORDINAL if measured else Order.KNOWN)
    return replace(
        factor.relabelled(list(stored)),
        listed=True,
        order=Order.NONE if alphabetical else order,
        stored=stored,
        unanswered=[name for name, code in stored.items() if code in missing],
    )
