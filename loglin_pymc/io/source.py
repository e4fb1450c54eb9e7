"""What the reader made of the data's columns, so that a result can read and write such rows."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Ints
from ..errors import listing
from ..labels import MISSING, NOT_ASKED, Factor, Order, encode, plain, positions, settle, text
from .names import find
from .rows import Codebook, File, Rows
from .spelling import UNKNOWN, number

_SAVED = "table_source"
_BLANK, _STRANGE = -1, -2  # in place of a level's position


@dataclass(frozen=True)
class Column:
    """A factor's. Its values are ones that JSON can hold."""

    name: str
    values: list[Any] = field(default_factory=list)  # with a file's value labels
    dtype: str | None = None  # of those, or of the categories
    ordered: bool | None = None  # None unless it is a Categorical
    codes: dict[str, Any] = field(default_factory=dict)  # behind each value label
    blanks: list[Any] = field(default_factory=list)  # the codes and labels that are no answer

    @classmethod
    def of(cls, name: str, stored: Rows, known: Factor) -> Self:
        """From the rows as they were stored, and the column's levels once they were decoded."""
        file, raw = stored.file or File(), stored.labels[name]
        book, answers = file.books.get(name, Codebook()), known.levels
        if file.retype:
            typed = file.retype(Factor(answers, np.arange(len(answers))))
            answers, values = answers[typed.codes >= 0], typed.levels
        else:
            values = answers if file.books else raw.levels
        blanks = raw.levels[~raw.levels.isin([*known.stored.values()] or answers)].tolist()
        blanks += [book.labels[code] for code in blanks if code in book.labels]
        dtype, ordered = None, None
        if file.retype or file.books:
            ordered = known.order == Order.ORDINAL if known.stored else None
        elif name in stored.columns and stored.source is not None:
            dtype = stored.source[name].dtype
            if isinstance(dtype, pd.CategoricalDtype):
                dtype, ordered = dtype.categories.dtype, bool(dtype.ordered)
        else:
            dtype, ordered = values.dtype, raw.order == Order.ORDINAL if raw.listed else None
        codes = dict(zip(known.stored, _portable(known.stored.values()), strict=True))
        spelt = None if dtype is None else str(dtype)
        return cls(name, _portable(values), spelt, ordered, codes, _portable(blanks))

    def written(self, levels: pd.Index) -> pd.Series:
        """A value for each level, of the column's own dtype if that can hold them."""
        known, unanswered = self._values(), levels.isin([MISSING, NOT_ASKED])
        values = [None if none else level for none, level in zip(unanswered, levels, strict=True)]
        for value, at in zip(known, positions(levels, _as_levels(known)), strict=True):
            if at >= 0:
                values[at] = value
        plainly = pd.Series(values, dtype=object).infer_objects()
        if self.ordered is not None:
            categories = known.append(pd.Index(plainly.dropna()).difference(known, sort=False))
            return pd.Series(pd.Categorical(values, categories, self.ordered))
        for blank in [None, *self.blanks[:1]] if self.dtype else ():
            wanted = pd.Series([blank if each is None else each for each in values], dtype=object)
            with suppress(TypeError, ValueError):
                typed = wanted.astype(self.dtype)
                if [*typed.isna()] == [*wanted.isna()] and (typed == wanted)[wanted.notna()].all():
                    return typed
        return plainly

    def _values(self) -> pd.Index:
        if (self.dtype or "").startswith("interval"):
            return pd.IntervalIndex.from_tuples([*map(tuple, self.values)], None, dtype=self.dtype)
        if self.dtype and self.dtype != "object":
            return pd.Index(self.values, object).astype(self.dtype)
        return pd.Index(self.values, self.dtype)

    def read(self, column: pd.Series, levels: pd.Index) -> "Reading":
        """A column like this one. Of a file's, it may hold either the codes or their labels."""
        categorical = isinstance(column.dtype, pd.CategoricalDtype)
        rows, found = (
            (column.cat.codes, column.cat.categories) if categorical else column.factorize()
        )
        codes = [self.codes.get(text(level), level) for level in levels]
        places = [self._places(_as_levels(found), each) for each in (codes, [*levels])]
        by_label = (places[1] == _STRANGE).sum() < (places[0] == _STRANGE).sum()
        place = places[int(by_label)]
        level = np.append(place, _BLANK)[rows]
        if (strange := level == _STRANGE).any():
            raise ValueError(
                f"Column {column.name!r} of data= is {text(column.iloc[strange.argmax()])!r} in "
                f"row {strange.argmax() + 1:,}, which the table has neither as a level nor in "
                f"na_values=. Its levels are {listing(levels)}. Pass the data that were fitted."
            )
        unmet = levels.delete(place[place >= 0])
        lost = [each for each in unmet if text(each).lower() in {*UNKNOWN, "none"}]
        if lost and column.hasnans:
            raise ValueError(
                f"The table has {lost[0]!r} as a level of {column.name!r}, but data= does not, and "
                "pandas may have read it as a blank. Read the file with keep_default_na=False, or "
                "list that level in the table's na_values=."
            )
        values = np.array(codes if self.codes and not by_label else self.written(levels), object)
        if column.dtype.kind in "iuf":  # as pandas reads 01
            values[:] = [_key(each) if isinstance(each, str) else each for each in values]
        values[place[place >= 0]] = found[place >= 0].to_numpy(object)
        return Reading(column, level, values)

    def _places(self, found: list[Any], values: list[Any]) -> Ints:
        """By their text, or else as another reader may have taken it: 1 for 01, True for TRUE."""
        known, count = [*values, *self.blanks], len(values)
        exact = positions(pd.Index(known, object), found)
        loose = {_key(value): at for at, value in enumerate(known)}
        at = np.where(exact < 0, [loose.get(_key(value), _STRANGE) for value in found], exact)
        answered = (at < count) & np.array([value is not None for value in found], bool)
        return np.where(answered, at, _BLANK).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Reading:
    column: pd.Series
    codes: Ints  # each row's level, or -1
    values: np.ndarray  # how the column would hold each level

    def filled(self, rows: Ints, codes: Ints) -> pd.Series:
        """A copy of the column, with these levels in these rows."""
        column, (used, which) = self.column.copy(), np.unique(codes, return_inverse=True)
        values = pd.Index(self.values[used], object)
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.add_categories(
                [v for v in values if v not in column.cat.categories]
            )
        elif column.isna().all() and column.dtype.kind == "f":  # which says nothing of its values
            column = column.astype(float if values.infer_objects().dtype.kind in "iuf" else object)
        column.iloc[rows] = values.astype(column.dtype).array[which]
        return column


@dataclass(frozen=True)
class Source:
    """A table that was made from an array, or saved by an earlier release, has an empty one."""

    columns: dict[str, Column] = field(default_factory=dict)  # by factor
    roles: dict[str, str] = field(default_factory=dict)  # the columns of counts and of the design
    skips: dict[str, list[dict[str, list[str]]]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        stored: Rows,
        known: Rows,
        chosen: Mapping[str, str],
        design: dict[str, str],
        skips: Any,
    ) -> Self:
        """`known` are the `stored` rows once they were decoded."""
        columns = {
            factor: Column.of(name, stored, known.labels[name])
            for name, factor in chosen.items()
            if not stored.labels[name].positional
        }
        roles = {role: find(name, stored.columns) for role, name in design.items()}
        if stored.long and stored.counts is not None:
            roles["counts"] = str(stored.counts.name)
        spelt = {
            question: [{f: [*map(text, own)] for f, own in each.items()} for each in selections]
            for question, selections in skips.items()
        }
        return cls(columns, roles, spelt)

    def column(self, factor: str) -> Column:
        return self.columns.get(factor, Column(factor))

    def to_dataset(self) -> xr.Dataset:
        text_of = {f"{_SAVED}_json": plain([json.dumps(asdict(self))])}
        return xr.Dataset({_SAVED: xr.DataArray([0], text_of)} if self.columns else {})

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> Self:
        if _SAVED not in data:
            return cls()
        saved = json.loads(data[f"{_SAVED}_json"].item())
        return cls(**saved | {"columns": {f: Column(**c) for f, c in saved["columns"].items()}})


def _portable(values: Iterable[Any]) -> list[Any]:
    def one(value: Any) -> Any:
        if isinstance(value, pd.Interval):
            return [one(value.left), one(value.right)]
        if isinstance(value, np.bool_ | np.integer | np.floating):
            return value.item()
        return value if isinstance(value, bool | int | float | str) else text(value)

    return [*map(one, values)]


def _as_levels(values: pd.Index) -> list[Any]:
    """Each as a table would hold it, or None if that is blank."""
    factor = settle("", replace(encode("", pd.Series(values)), listed=True), sort_text=False)
    return np.array([*factor.levels, None], object)[factor.codes].tolist()


def _key(value: object) -> float | str:
    return text(value).casefold() if np.isnan(found := number(value)) else found
