"""Read numbers as files spell them."""

import re

import numpy as np
import pandas as pd

from .layout import numbers

PLAIN = r"-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE][+-]0[0-9])?"
AMBIGUOUS = r"-?[1-9]\d{0,2}[.,]\d{3}"  # a thousand and more, or a little over one
GROUPED = re.compile(
    r"\d{1,3}(?P<mark>[.,'’ \u00a0\u202f])\d{3}((?P=mark)\d{3})*(?P<rest>[.,]\d+)?"
)
UNKNOWN = {"na", "n/a", "nan", "null", "none", "."}


def as_labels(column: pd.Categorical) -> pd.Series:
    """Numbers if every label is a plain number, so that "01" and "1,000" stay text."""
    labels = column.categories
    plain = labels[:100].str.fullmatch(PLAIN).all() and labels.str.fullmatch(PLAIN).all()
    if plain and not (labels.str.fullmatch(AMBIGUOUS) & labels.str.contains(",")).any():
        values = labels.str.replace(",", ".").astype("float64")
        whole = bool(((values == np.round(values)) & (np.abs(values) < 2**53)).all())
        if whole or values.is_unique:  # 1.1 and 1.10 are two codes
            labels = values.astype("int64") if whole else values
    return pd.Series(labels.array.take(column.codes, allow_fill=True))


def as_counts(column: pd.Categorical, name: str, decimal: str | None) -> pd.Series:
    """Counts, with NaN for blanks. What is not a number stays text, to be refused by its cell."""
    doubtful = column.categories[column.categories.str.fullmatch(AMBIGUOUS)]
    if decimal is None and len(doubtful):
        mark = doubtful[0][-4]
        raise ValueError(
            f"The count {doubtful[0]!r} in column {name!r} is ambiguous. Pass "
            f"decimal={'.,'.replace(mark, '')!r} if {mark!r} separates thousands, or "
            f"decimal={mark!r} if it marks decimals."
        )
    return _parsed(column, [_ungrouped(each, decimal) for each in column.categories.tolist()])


def as_reals(column: pd.Categorical) -> pd.Series:
    """Numbers that are never in the thousands, so that a comma can only mark decimals."""
    return _parsed(column, column.categories.tolist())


def _ungrouped(number: str, decimal: str | None) -> str:
    grouped = GROUPED.fullmatch(number)
    if grouped and grouped["mark"] not in (decimal, (grouped["rest"] or "")[:1]):
        return number.replace(grouped["mark"], "")
    return number


def _parsed(column: pd.Categorical, spelt: list[str]) -> pd.Series:
    pointed = ["" if each.lower() in UNKNOWN else each.replace(",", ".") for each in spelt]
    values, wrong = numbers(np.array(pointed, dtype=object))
    found = np.where(wrong, column.categories.to_numpy(), values) if wrong.any() else values
    return pd.Series(np.append(found, np.nan)[column.codes])
