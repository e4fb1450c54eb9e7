"""From a column of labels to a factor's levels, and from labelled values to cells."""

import datetime
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .arrays import Bools, Ints
from .errors import listing, unknown, warn

MISSING, NOT_ASKED = "(missing)", "(not asked)"
NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal"}
SORTABLE = {"boolean", "date", "datetime", "datetime64", "interval", "period", "time"}
SORTABLE |= {"timedelta", "timedelta64"}
MOST_CODES = 12  # more distinct numbers than this measure something
RESERVED_MARKS = re.compile("[/:`]")  # by formulas and netCDF
_RESERVED = re.compile(  # for the variables and dims of results
    "chain|draw|sample|pi|mu|beta|phi|coefficient|stratum|term|included|population|uninformed"
    "|(observed|stratum|censored)_cell|cluster_noise|design_effect|noise_direction|map_(odds|parameter)"
    "|random_offset|(table|basis|prior|beta)_.*[^_]"
)
_NO_ANSWER = re.compile(
    r"missing|refused|(do not|don t|dont) know"
    r"|(no |not |non ?|un)(answer(ed)?|respon(se|dent)|reply|comment|opinion|idea|data|info\w*"
    r"|record(ed)?|result|sure|certain|decided|known|stated|specified|reported|given|asked|tested"
    r"|assessed|classified|applicable|available)( .*)?"
)


class Order(IntEnum):
    """What the data says of the order of a factor's levels."""

    NONE = 0
    KNOWN = 1  # there is one, for a symmetry that needs it
    ORDINAL = 2  # it matters, so the factor is ordinal unless it is declared otherwise


@dataclass(frozen=True, eq=False)
class Factor:
    """A column of labels, coded by its distinct values."""

    levels: pd.Index
    codes: np.ndarray  # each row's position in `levels`, or -1 where its label is blank
    listed: bool = False  # the data lists its levels, so their order and the empty ones stay
    order: Order = Order.NONE
    stored: Mapping[str, Any] = field(default_factory=dict)  # the code behind each value label
    unanswered: Sequence[str] = ()  # the levels that stand for a missing answer

    @property
    def positional(self) -> bool:
        """Whether its levels only number the places along an array's axis."""
        return self.listed and isinstance(self.levels, pd.RangeIndex)

    def relabelled(self, labels: Iterable[object]) -> "Factor":
        """With a new label for each level. Equal ones merge, and None makes a level blank."""
        merged, levels = pd.factorize(pd.Index(labels, tupleize_cols=False))
        return replace(self, levels=levels, codes=_recoded(self.codes, merged))

    def without(self, blank: Bools) -> "Factor":
        """With these of its levels made blank."""
        if not blank.any():
            return self
        codes = _recoded(self.codes, np.where(blank, -1, np.cumsum(~blank) - 1))
        return replace(self, levels=self.levels[~blank], codes=codes)

    def of_rows(self, rows: np.ndarray | slice) -> "Factor":
        codes = self.codes[rows]
        if self.listed:
            return replace(self, codes=codes)
        used = pd.unique(codes)
        used = used[used >= 0]
        place = np.full(len(self.levels), -1)
        place[used] = np.arange(len(used))
        return replace(self, levels=self.levels[used], codes=_recoded(codes, place))

    def sorted(self) -> "Factor":
        order = np.array(
            sorted(range(len(self.levels)), key=[*map(rank, self.levels)].__getitem__), int
        )
        return replace(self, levels=self.levels[order], codes=_recoded(self.codes, order.argsort()))

    def label(self, row: int | np.integer) -> str:
        return "" if self.codes[row] < 0 else text(self.levels[self.codes[row]])

    def with_missing_level(self) -> "Factor":
        """The same factor with its blank labels as one more level."""
        merged, levels = pd.factorize(pd.Index([*map(text, self.levels), MISSING]))
        return Factor(levels, merged[self.codes], unanswered=[*self.unanswered, MISSING])


def text(label: object) -> str:
    """How a label is spelt, so that 1, 1.0 and " 1" are one level."""
    if type(label) is str and label.isascii():  # as most are, and a file has thousands to look at
        return label.strip()
    if isinstance(label, np.datetime64):
        label = pd.Timestamp(label)
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, float | np.floating) and label.is_integer():
        label = int(label)
    if isinstance(label, datetime.datetime):
        return str(label).removesuffix(" 00:00:00")
    return unicodedata.normalize("NFC", str(label).strip().replace("\u00a0", " "))


def factor_name(name: object) -> str:
    """What a table calls the factor that the user calls `name`. Every argument takes either."""
    spelt = RESERVED_MARKS.sub("_", text(name))
    return f"{spelt}_" if _RESERVED.fullmatch(spelt) else spelt


def rank(code: Any) -> tuple[bool, Any]:
    """A key that sorts numbers before text, as Stata sorts its missing codes."""
    return isinstance(code, str), code


def words(label: object) -> str:
    """In lower case, without punctuation or a code in front, so "2. Non-smoker" is "non smoker"."""
    spelt = re.sub(r"[\W_]+", " ", text(label).casefold()).strip()
    return re.sub(r"^\d+ (?=\D)", "", spelt)


def means_no_answer(label: object) -> bool:
    return bool(_NO_ANSWER.fullmatch(words(label)))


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
    for name, labels, codes in zip(
        map(factor_name, index.names), index.levels, index.codes, strict=True
    ):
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


def encode(name: str, labels: pd.Series | pd.Index, *, listed: bool = True) -> Factor:
    """A column's distinct labels as they first appear, with spaces around text trimmed.

    A Categorical lists its levels, unless `listed` is false: then it is only a way to store them.
    """
    if isinstance(labels.dtype, pd.CategoricalDtype):
        order = Order.ORDINAL if labels.dtype.ordered else Order.NONE
        factor = Factor(pd.Index(labels.dtype.categories.array), labels.array.codes, listed, order)
        factor = factor.of_rows(slice(None))
    else:
        try:
            codes, found = pd.factorize(labels)
        except (TypeError, NotImplementedError):
            raise TypeError(
                f"Column {name!r} holds lists or other containers, which cannot be levels. "
                "Give it one label per row, or leave it out with factors=."
            ) from None
        factor = Factor(pd.Index(found), codes)
    if factor.levels.dtype == object:
        trimmed = [
            each.strip() or None if isinstance(each, str) else each for each in factor.levels
        ]
        return factor.relabelled(np.fromiter(trimmed, object))
    if pd.api.types.is_string_dtype(factor.levels):
        stripped = factor.levels.str.strip()
        return factor.relabelled(stripped.where(stripped != ""))
    return replace(factor, codes=_recoded(factor.codes, np.arange(len(factor.levels))))


def settle(name: str, factor: Factor, *, sort_text: bool) -> Factor:
    """The factor in its final order, with levels that netCDF can hold: integers, floats or text.

    Text keeps its order of first appearance unless `sort_text`.
    """
    kind = pd.api.types.infer_dtype(factor.levels)
    if factor.listed:
        factor = _plain(factor)
        rising = kind in NUMBERS and factor.levels.is_monotonic_increasing
        return replace(factor, order=max(factor.order, Order(rising)))
    if kind in NUMBERS | SORTABLE:
        many = kind in NUMBERS and len(factor.levels) > MOST_CODES
        with suppress(TypeError):  # times with and without a zone have no order
            order = factor.order or (Order.ORDINAL if many else Order.KNOWN)
            return replace(_plain(factor.sorted()), order=order)
    factor = replace(_plain(factor), order=Order.NONE)
    _warn_of_near_twins(name, factor.levels)
    return factor.sorted() if sort_text else factor


def _recoded(codes: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Each code's new value, in the narrowest type, since a table may have millions of rows."""
    narrow = np.append(new, -1).astype(np.min_scalar_type(-len(new) - 2))
    same = np.array_equal(new, np.arange(len(new)))
    return codes.astype(narrow.dtype, copy=False) if same else narrow.take(codes)


def _plain(factor: Factor) -> Factor:
    levels, found = factor.levels, factor.levels.tolist()
    if pd.api.types.infer_dtype(levels) in NUMBERS and max(map(abs, found), default=0) < 2**53:
        values = np.array(found, dtype=float)
        if levels.dtype == np.float32:  # 0.1 must not become 0.10000000149
            values = levels.to_numpy().astype(str).astype(float)
        whole = np.all(values == np.round(values))
        return replace(factor, levels=pd.Index(values.astype(np.int64) if whole else values))
    return factor.relabelled(pd.Index([text(level) or None for level in found], dtype="str"))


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
