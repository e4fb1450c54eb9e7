"""From a column of labels to a factor's levels, and from labelled values to cells."""

import datetime
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from .arrays import Ints
from .errors import listing, unknown, warn

MISSING = "(missing)"
NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal"}
SORTABLE = {"boolean", "date", "datetime", "datetime64", "interval", "period", "time"}
SORTABLE |= {"timedelta", "timedelta64"}


@dataclass(frozen=True, eq=False)
class Factor:
    levels: pd.Index  # int64, float64 or str, which is what netCDF can hold
    codes: Ints  # each row's position in `levels`, or -1 where its label is blank
    ordered: bool

    def with_missing_level(self) -> "Factor":
        """The same factor with its blank labels as one more level."""
        if self.codes.min() >= 0:
            return self
        merged, levels = pd.factorize(pd.Index([*map(text, self.levels), MISSING]))
        return Factor(levels, merged[self.codes], ordered=False)


def text(label: object) -> str:
    """How a label is spelt, so that 1, 1.0 and " 1" are one level."""
    if isinstance(label, np.datetime64):
        label = pd.Timestamp(label)
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, float | np.floating) and label.is_integer():
        label = int(label)
    if isinstance(label, datetime.datetime):
        return str(label).removesuffix(" 00:00:00")
    return unicodedata.normalize("NFC", str(label).strip())


def positions(levels: pd.Index, labels: Iterable[object]) -> Ints:
    """Where each label is among `levels`, by its text or by its value; -1 where it is not."""
    spelt = {text(level): i for i, level in enumerate(levels)}
    valued = {level: i for i, level in enumerate(levels)}
    found = [
        spelt.get(text(label), valued.get(label, -1) if np.isscalar(label) else -1)
        for label in labels
    ]
    return np.array(found, dtype=np.int64)


def as_series(given: pd.Series | pd.DataFrame | xr.DataArray) -> pd.Series:
    """Labelled values, with a level of the index for each of their axes."""
    if isinstance(given, pd.DataFrame):
        return given.stack(list(range(given.columns.nlevels)))
    if isinstance(given, xr.DataArray):
        return given.to_series()
    return given


def align(index: pd.Index, levels: Mapping[str, pd.Index], argument: str) -> Ints:
    """For each cell, the position of its labels in `index`, or -1 where they are not there.

    The index is named after factors, and its entries repeat over the factors that it lacks.
    """
    index = index if isinstance(index, pd.MultiIndex) else pd.MultiIndex.from_arrays([index])
    place = {}
    for name, labels, codes in zip(map(text, index.names), index.levels, index.codes, strict=True):
        if name not in levels:
            raise unknown(f"dimension of {argument}", name, levels)
        if name in place:
            raise ValueError(f"{argument} is labelled by {name!r} twice.")
        place[name] = np.append(positions(levels[name], labels), -1)[codes]
    known = np.flatnonzero(np.min(list(place.values()), axis=0) >= 0)
    entry = np.full([len(levels[name]) if name in place else 1 for name in levels], -1)
    at = tuple(place[name][known] if name in place else 0 for name in levels)
    entry[at] = known
    if (twice := known[entry[at] != known]).size:
        raise ValueError(f"{argument} lists {listing(index[twice[0]])} twice.")
    return np.broadcast_to(entry, [len(each) for each in levels.values()]).ravel()


def plain(labels: Iterable[object]) -> np.ndarray:
    """Labels as an array that netCDF can hold."""
    if isinstance(labels, np.ndarray) and labels.dtype != object:
        return labels
    values = list(labels)
    return np.array(values) if values else np.array([], str)


def encode(name: str, labels: pd.Series, *, sort_text: bool) -> Factor:
    """A factor from its labels. Text keeps its order of first appearance unless `sort_text`."""
    if isinstance(labels.dtype, pd.CategoricalDtype):
        levels, codes = _plain(labels.cat.categories, labels.cat.codes.to_numpy())
        rising = levels.dtype.kind in "if" and levels.is_monotonic_increasing
        return Factor(levels, codes, labels.cat.ordered or rising)
    try:
        codes, found = pd.factorize(labels)
    except (TypeError, NotImplementedError):
        raise TypeError(
            f"Column {name!r} holds lists or other containers, which cannot be levels. "
            "Give it one label per row, or leave it out with factors=."
        ) from None
    kind = pd.api.types.infer_dtype(found)
    if kind in NUMBERS | SORTABLE:
        with suppress(TypeError):  # times with and without a zone have no order
            return Factor(*_plain(*_sorted(found, codes)), ordered=True)
    levels, codes = _plain(found, codes)
    _warn_of_near_twins(name, levels)
    return Factor(*(_sorted(levels, codes) if sort_text else (levels, codes)), ordered=False)


def _sorted(levels: pd.Index, codes: Ints) -> tuple[pd.Index, Ints]:
    order = levels.argsort()
    return levels[order], np.append(np.argsort(order), -1)[codes]


def _plain(levels: pd.Index, codes: Ints) -> tuple[pd.Index, Ints]:
    """The levels as int64, float64 or trimmed text, merging those that come out alike."""
    found = levels.tolist()
    if pd.api.types.infer_dtype(levels) in NUMBERS and max(map(abs, found), default=0) < 2**53:
        values = np.array(found, dtype=float)
        if levels.dtype == np.float32:  # 0.1 must not become 0.10000000149
            values = levels.to_numpy().astype(str).astype(float)
        plain = values.astype(np.int64) if np.all(values == np.round(values)) else values
        return pd.Index(plain), codes.astype(np.int64, copy=False)
    spelt = np.array([text(level) or None for level in found], dtype=object)
    merged, distinct = pd.factorize(spelt)
    return pd.Index(distinct, dtype="str"), np.append(merged, -1)[codes]


def _warn_of_near_twins(name: str, levels: pd.Index) -> None:
    spellings = defaultdict(list)
    for level in levels.tolist():
        folded = unicodedata.normalize("NFKC", level).casefold()
        spellings[" ".join(folded.split()).rstrip(".")].append(repr(level))
    alike = [" and ".join(group) for group in spellings.values() if len(group) > 1]
    if alike:
        warn(
            f"Levels of {name!r} differ only by case or punctuation, and are kept apart: "
            f"{listing(alike)}. Spell them alike to merge them, or make the column a Categorical "
            "if they do differ.",
            UserWarning,
        )
