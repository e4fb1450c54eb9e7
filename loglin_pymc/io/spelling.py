"""Read numbers as people and files spell them."""

import math
import re
from contextlib import suppress
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from ..arrays import Bools, Floats
from ..errors import Hint, Refusal
from ..labels import Factor, encode, text

PLAIN = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE][+-]0[0-9])?")
DECIMAL_COMMA = re.compile(r"-.*,.*|0,.*|.*,0+")  # unlike a list of answers, such as 1,2
AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # a thousand and more, or a little over one
FRACTION = re.compile(
    r"((?<=^0)|(?<=^-0))[.,]|[.,](?=(\d{1,2}|\d{4,})$)"
)  # whose mark parts no thousands
GROUPED = re.compile(
    r"-?\d{1,3}(?P<mark>[.,'’ \u00a0\u202f])(\d{2,3}(?P=mark))*\d{3}(?P<rest>[.,]\d+)?"
)
FLAGGED = re.compile(r"(\d[\d ,.]*?) ?[(\[]?([^\W\d_]|[*†‡#]){1,3}[)\]]?")
BOUND = re.compile(r"(?P<sign><=|≤|<|(?P<least>\d+) ?[-–]) ?(?P<limit>\d+)")
UNKNOWN = {"na", "n/a", "nan", "null", "."}  # among numbers, as programs write a missing one


def numbers(values: np.ndarray) -> tuple[Floats, Bools]:
    """Values as floats with NaN for blanks, and where they are neither numbers nor blank."""
    if values.dtype.kind in "biuf":
        return values.astype(float), np.zeros(values.shape, dtype=bool)
    parsed, wrong = np.full(values.shape, np.nan), np.zeros(values.shape, dtype=bool)
    if values.dtype.kind in "cmM":
        return parsed, ~wrong
    for index, value in np.ndenumerate(values):
        if value is not None and value is not pd.NA and str(value).strip():
            try:
                parsed[index] = float(value)
            except (TypeError, ValueError, OverflowError):
                wrong[index] = True
    return parsed, wrong


def as_array(values: object, argument: str) -> np.ndarray:
    """`np.asarray`, with masked entries as blanks and a plain error for ragged lists."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    try:
        return np.asarray(values)
    except ValueError:
        raise ValueError(
            f"The rows of {argument} differ in length. Give every row one value for each cell."
        ) from None


def number(field: object) -> float:
    """A field as a number, whichever mark is the decimal one, or else NaN."""
    spelt = text(field).replace("\N{MINUS SIGN}", "-")
    for each in (spelt, _pointed(spelt, None)):
        with suppress(ValueError):
            return float(each)
    return np.nan


def is_number(field: object) -> bool:
    return math.isfinite(number(field))


def unflagged(field: object) -> float:
    """The number in a field that may end in a publisher's flag, as in 422 p."""
    flagged = FLAGGED.fullmatch(text(field))
    return number(flagged[1] if flagged else field)


def upper_bound(mark: object) -> float:
    """The largest count that a mark such as <5 or 1-4 allows, or NaN if it gives none."""
    bound = BOUND.fullmatch(text(mark))
    return int(bound["limit"]) - (bound["sign"] == "<") if bound else np.nan


def lower_bound(mark: object) -> int:
    bound = BOUND.fullmatch(text(mark))
    return int(bound["least"] or 0) if bound else 0


def with_numbers(factor: Factor, decimal: str | None, *, commas: bool) -> Factor:
    """Labels from a file as numbers, if all are plain ones. So "01" and "1,000" stay text.

    `commas` says that commas part the file's fields, which makes them unlikely to mark decimals.
    """
    spelt = [normalize("NFKC", text(level)) for level in factor.levels]
    known = [each for each in spelt if each.lower() not in UNKNOWN]
    if not known or not all(map(PLAIN.fullmatch, known)):
        return factor
    typed = [each for each in factor.levels if isinstance(each, str)]
    if decimal != "," and any("," in each for each in typed):
        likely = not (commas or decimal) and any(map(DECIMAL_COMMA.fullmatch, typed))
        if not likely or any(map(AMBIGUOUS.fullmatch, typed)):
            return factor
    values = [
        np.nan if each.lower() in UNKNOWN else float(each.replace(",", ".")) for each in spelt
    ]
    fractions = [value for value in values if value % 1 > 0]
    if len(set(fractions)) < len(fractions):  # 1.1 and 1.10 are two codes
        return factor
    return factor.relabelled(values)


def decimal_mark(column: pd.Series) -> str | None:
    """The one that a column of fractions, such as weights, shows that it uses.

    If it shows none, 1.234 is a little over one, unless it stands among whole hundreds.
    """
    typed = [field.strip() for field in column.unique() if isinstance(field, str)]
    if shown := next(filter(None, map(FRACTION.search, typed)), None):
        return shown[0]
    return (
        None if any("," in each or (len(each) == 3 and each.isdigit()) for each in typed) else "."
    )


def as_numbers(column: pd.Series, decimal: str | None, *, large: bool) -> np.ndarray:
    """A column from a file, with NaN for blanks. What is not a number stays text.

    `large` says that the numbers are counts or the like, which may run into thousands.
    """
    factor = encode(str(column.name), column, listed=False)
    fields = factor.levels.tolist()
    typed = [field for field in fields if isinstance(field, str)]
    doubtful = [field for field in typed if AMBIGUOUS.fullmatch(field)]
    if large and decimal is None and doubtful:
        mark = doubtful[0][-4]
        raise Refusal(
            f"The number {doubtful[0]!r} in column {column.name!r} is ambiguous.",
            Hint("decimal", ".,".replace(mark, ""), f"if {mark!r} separates thousands"),
            Hint("decimal", mark, "if it marks decimals"),
        )
    pointed = {field: _pointed(field, decimal) if large else field for field in typed}
    plain = [pointed[field].replace(",", ".") if field in pointed else field for field in fields]
    plain = [None if text(each).lower() in UNKNOWN else each for each in plain]
    values, wrong = numbers(np.array(plain, object))
    if wrong.any() and np.isnan(values).all():  # labels, among which NA is one
        wrong[:] = True
    found = np.where(wrong, np.array(fields, object), values) if wrong.any() else values
    return np.append(found, np.nan)[factor.codes]


def many_numbers(column: pd.Series) -> np.ndarray:
    """As `as_numbers`, but a point marks decimals. Arrow reads plain numbers far more quickly."""
    try:
        return pa.array(column).cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        return as_numbers(column, decimal_mark(column), large=True)


def _pointed(number: str, decimal: str | None) -> str:
    grouped = GROUPED.fullmatch(number)
    if grouped and grouped["mark"] not in (decimal, (grouped["rest"] or "")[:1]):
        number = number.replace(grouped["mark"], "")
    return number.replace(",", ".")
