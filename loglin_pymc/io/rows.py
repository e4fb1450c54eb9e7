"""Bring every form of data to one: rows that each have labels and a count."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Bools, Floats, Ints
from ..errors import Hint, Refusal, counted, listing, unknown
from ..labels import Factor, Order, encode, text
from ..limits import MAX_CELLS, MAX_FACTORS, MAX_ITEM_LEVELS, MAX_ITEMS, MAX_PARAMETERS
from .denominators import refuse_denominators
from .names import axis_names, choose, refuse_repeats
from .request import EVENT, GROUPINGS, Request
from .spelling import as_array, numbers, unflagged

GLANCE = 5_000  # rows enough to see what a column holds
COUNT_NAME = re.compile(r"counts?|freq", re.IGNORECASE)
ID_NAME = re.compile(r"(?i:(.*[ _.])?id|index|subject|respondent|unnamed: \d+)|.*[a-z]I[Dd]|")
WEIGHT_NAME = re.compile(r"(?i:.*(weights?|wgt|wght)\d*|(.*[ _.])?p?wt.*|pw)")
REPLICATE_NAME = re.compile(
    r"(?i)(.*(?:weight|wgt|wght|brr|jk|boot|bsw|wt|rep)(?:l|licate|w|p)?[_.]?|w_[a-z]+|wt.*?)\d+"
)
FIGURES = re.compile(r"\d[\d.,]* ?[/(\[] ?\d[\d.,]* ?%?[)\]]?")
INDIVIDUALS = Hint("counts", False, "if each row is one individual")


@dataclass(frozen=True)
class Codebook:
    """What a file says of a column's stored values."""

    labels: Mapping[Any, str] = field(default_factory=dict)
    missing: Callable[[Any], bool] | None = None
    order: Order = Order.NONE


@dataclass(frozen=True, eq=False)
class File:
    """What rows keep of the file that they came from."""

    numbers: Ints | None = None  # of the data's rows in a sheet, from 0 as `skiprows=` counts
    skipped: Sequence[int] = ()  # the rows that `skiprows=` left out
    retype: Callable[[Factor], Factor] | None = None  # for text, once totals and marks are gone
    books: Mapping[str, Codebook] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Rows:
    """A row for each individual, or for each entry of a frame or an array of counts."""

    labels: dict[str, Factor]  # with counts, also those that will be summed over
    chosen: dict[str, str]  # the columns that become factors, each with its name
    counts: pd.Series | None  # as given, and named as given. None for individuals
    places: Ints  # each row's flat position in the data
    shape: tuple[int, ...]  # of the data
    source: pd.DataFrame | pd.Series | None = None  # to line pandas arguments up with
    long: bool = False  # `source` has a column for each factor, and perhaps others with roles
    account: tuple[str, ...] = ()
    file: File | None = None
    paired: bool = False  # each row of the data gave events and their size
    blanked: Mapping[str, list[Any]] = field(default_factory=dict)  # what `na_values=` found, where

    @property
    def columns(self) -> list[str]:
        return list(self.source.columns) if self.long and self.source is not None else []

    def only(self, keep: Bools) -> "Rows":
        return replace(
            self,
            labels={name: factor.of_rows(keep) for name, factor in self.labels.items()},
            counts=None if self.counts is None else self.counts[keep],
            places=self.places[keep],
        )

    def noting(self, *lines: str) -> "Rows":
        return replace(self, account=(*self.account, *lines))

    def name(self, rows: Bools) -> str:
        """The first marked row, counted from 1, and how many more there are."""
        first, more = self.places[rows.argmax()] // math.prod(self.shape[1:]), int(rows.sum()) - 1
        return f"data row {first + 1:,}" + (f" and {more:,} more" if more else "")

    def why_blank(self, column: object) -> str:
        """A sentence for an error, since a code that is missing elsewhere may be a value here."""
        codes = listing(self.blanked.get(str(column or ""), ()))
        return f" If {codes} is a real value there, give na_values= by column." * bool(codes)

    def skipping(self, rows: Bools) -> list[Hint]:
        """How to leave these rows out of their file, if they are few and unlike all the others."""
        lines = np.unique(self.places[rows] // math.prod(self.shape[1:]))
        if self.file is None or self.file.numbers is None or len(lines) > 20:
            return []
        down = [f.codes for f in self.labels.values()][: None if self.long else -1]
        if any(np.isin(codes[rows & (codes >= 0)], codes[~rows]).any() for codes in down):
            return []
        skipped = sorted([*self.file.skipped, *self.file.numbers[lines].tolist()])
        return [Hint("skiprows", skipped, "to skip what is a heading or a note, and not data")]


def to_rows(data: object, request: Request) -> Rows:
    counts, wanted = request.counts, request.factors
    if isinstance(data, pd.DataFrame):
        named = not set(request.outcomes).isdisjoint(map(text, data.columns))
        if counts is not None or named or not _is_crosstab(data, request):
            return from_columns(data, request)
        return from_array(data.to_numpy(), data.axes, wanted, data)
    if counts is not None and (request.arms or text(getattr(data, "name", None)) != counts):
        raise ValueError(
            f"counts= names a column of a DataFrame, but the data is a {type(data).__name__}, "
            "whose values are the counts. Leave counts= out."
        )
    if isinstance(data, pd.Series):
        unlabelled = isinstance(data.index, pd.RangeIndex) and data.index.name is None
        if unlabelled and not pd.api.types.is_numeric_dtype(data):
            raise ValueError(
                "A Series must hold counts, with the levels in its index. "
                "For one label per individual, pass series.to_frame()."
            )
        return from_array(data.to_numpy(), data.axes, wanted, data)
    if isinstance(data, xr.DataArray):
        check_shape(dict(zip(map(str, data.dims), data.shape, strict=True)))
        return from_array(data.to_numpy(), [data.get_index(d) for d in data.dims], wanted)
    if isinstance(data, list | tuple | np.ndarray):
        values = as_array(data, "the data")
        check_shape(dict(zip(axis_names([None] * values.ndim, None), values.shape, strict=True)))
        return from_array(values, [pd.RangeIndex(n) for n in values.shape], wanted)
    hint = " To read a file, use read_table." if isinstance(data, str) else ""
    raise TypeError(
        "The data must be a pandas DataFrame or Series, a DataArray, an array or a nested "
        f"list, not {type(data).__name__}.{hint}"
    )


def from_array(
    values: np.ndarray,
    indexes: Sequence[pd.Index],
    wanted: dict[str, str] | None,
    source: pd.DataFrame | pd.Series | None = None,
) -> Rows:
    """An array of counts with a (Multi)Index along each axis."""
    if not indexes:
        raise ValueError("The data is a single number. A table needs at least one axis.")
    _refuse_empty(values.size)
    names = axis_names([name for index in indexes for name in index.names], wanted)
    chosen = choose(names, wanted)
    refuse_repeats(names, "the data")
    labels, remaining = {}, iter(names)
    for axis, index in enumerate(indexes):
        for level, name in zip(range(index.nlevels), remaining, strict=False):
            factor = encode(name, index.get_level_values(level))
            if isinstance(index, pd.RangeIndex) and index.start == 0:  # positions, not labels
                factor = Factor(index, factor.codes, True, Order.KNOWN)
            along = factor.codes.reshape(-1, *[1] * (values.ndim - axis - 1))
            labels[name] = replace(factor, codes=np.broadcast_to(along, values.shape).ravel())
    counts = pd.Series(values.ravel(), dtype=None if values.dtype.kind in "biuf" else object)
    return Rows(labels, chosen, counts, np.arange(values.size), values.shape, source)


def from_columns(frame: pd.DataFrame, request: Request, *, listed: bool = True) -> Rows:
    """A frame with a row per individual, or with a row per cell and a column of counts.

    `listed` is as for `encode`.
    """
    _refuse_empty(frame.size)
    frame = frame.set_axis([text(column) for column in frame.columns], axis="columns")
    request = replace(request.among(frame.columns), factors=request.factors)
    count, wanted, made = request.counts or None, request.factors, request.made
    grouping = {name for role, name in request.roles.items() if role.startswith(GROUPINGS)}
    taken = request.columns - (grouping & {*(wanted or ())})
    for name in sorted(taken):
        if name not in frame.columns:
            raise unknown("counts= column" if name == count else "column", name, frame.columns)
        if wanted and name in wanted and name not in made:
            raise ValueError(
                f"Column {name!r} is in factors=, but another argument uses it too. "
                "Take it out of factors=."
            )
    refuse_repeats([name for name in frame.columns if name in taken], "the data")
    indexed = _index_columns(frame, every=count is not None or bool(wanted))
    named = [*indexed.items(), *(pair for pair in frame.items() if pair[0] not in taken)]
    named += [(name, pd.Series(0, frame.index)) for name in made]  # until each row is split
    wanted = wanted and wanted | {name: name for name in made if name not in wanted}
    chosen, columns = choose([name for name, _ in named], wanted), dict(named)
    if "weights" in request.roles and not wanted and (run := replicate_names(chosen)):
        raise ValueError(
            f"Columns {run[0]!r} to {run[-1]!r} look like replicate weights. Declare them with "
            "replicates=, by the method that the survey's documentation names. If they are "
            "answers, list them in factors=."
        )

    head = frame.head(GLANCE)
    glance = _hashable({name: column.iloc[:GLANCE] for name, column in columns.items()}, listed)
    if request.counts is None and not request.outcomes:
        _refuse_counts_as_labels(glance, request)
        if weights := request.roles.get("weights"):
            _refuse_counts_as_weights(head[weights], glance)
    elif count and not wanted and made:
        _refuse_descriptions(
            {name: glance[name] for name in chosen if name in glance}, len(made) > 1
        )
    elif count and not wanted:
        others = [name for name in head.columns if name in (*chosen, count)]
        refuse_denominators(head.loc[:, head.columns.isin(others)], request, by_name=True)
    if not (made or request.outcomes):
        _refuse_identifiers({n: glance[n] for n in chosen if n in glance}, not count, len(frame))
    labels = {name: encode(name, columns[name], listed=listed) for name in chosen}
    if count is not None:  # the others may hold totals
        labels |= _hashable({n: column for n, column in columns.items() if n not in chosen}, listed)
    held = "each of events out of a size" if made else f"with counts in {count!r}"
    read = f"Read {counted(len(frame), 'row')}, {held if count else 'each an individual'}."
    if count is None and "weights" not in request.roles and (hints := _as_weights(columns)):
        read += f" Did not take {hints[0].value!r} as sampling weights; see weights=."
    values = None if count is None else frame[count]
    return Rows(labels, chosen, values, np.arange(len(frame)), (len(frame),), frame, True, (read,))


def combinations(factors: Sequence[Factor], rows: int) -> Ints:
    """A number for each row, from 0 up, that is the same where all these labels are."""
    key = np.zeros(rows, np.int64)
    for factor in factors:
        key = pd.factorize(key * (len(factor.levels) + 1) + factor.codes)[0]
    return key


def lists_cells(shape: Collection[int]) -> bool:
    """Whether a table is small enough to list its cells. A larger one keeps its distinct rows."""
    return math.prod(shape) <= MAX_CELLS and len(shape) <= MAX_FACTORS


def check_shape(shape: Mapping[str, int], qualifier: str = "") -> None:
    """Refuse a table that is too large, before anything of its size is allocated."""
    if lists_cells(shape.values()):
        return
    free = [levels - 1 for levels in shape.values()]
    sizes = {
        "factors": (len(shape), MAX_ITEMS),
        "levels of one factor": (max(shape.values()), MAX_ITEM_LEVELS),
        "parameters of one- and two-way terms": (
            sum(free) + (sum(free) ** 2 - sum(each**2 for each in free)) // 2,
            MAX_PARAMETERS,
        ),
    }
    for name, (size, limit) in sizes.items():
        if size > limit:
            largest = sorted(shape, key=lambda name: -shape[name])
            raise Refusal(
                f"The table would have {qualifier}{cell_count(shape.values())} cells in "
                f"{len(shape):,} factors, and the limit is {MAX_CELLS:,} cells in {MAX_FACTORS} "
                f"factors. A larger table may have {limit:,} {name}, and this one has {size:,}. "
                "Choose fewer factors with factors=, or merge levels. "
                f"Levels: {listing((f'{n} {shape[n]:,}' for n in largest), 5)}.",
                *_as_weights(largest[:1]),
            )


def cell_count(shape: Collection[int]) -> str:
    cells = math.prod(shape)
    return f"{cells:,}" if cells < 10**15 else f"about 10^{math.log10(cells):.0f}"


def vary_like_counts(block: np.ndarray) -> bool:
    """Whether columns of numbers are too varied to be coded answers, which repeat."""
    distinct = sum(len(np.unique(column)) for column in block.T)
    return distinct > block.size / 2 and bool((block > min(len(block), 9)).any())


def replicate_names(columns: Collection[str]) -> list[str]:
    """The longest run of numbered columns that are named like replicate weights."""
    runs = dict[str, list[str]]()
    for found in filter(None, map(REPLICATE_NAME.fullmatch, columns)):
        runs.setdefault(found[1], []).append(found[0])
    return max((run for run in runs.values() if len(run) >= 4), key=len, default=[])


def _as_weights(names: Collection[str]) -> list[Hint]:
    likely = [name for name in names if WEIGHT_NAME.fullmatch(name)]
    return [Hint("weights", name, "if it holds sampling weights") for name in likely[:1]]


def _refuse_empty(size: int) -> None:
    if not size:
        raise ValueError("The data is empty. A table needs at least one count.")


def _hashable(columns: Mapping[str, pd.Series], listed: bool) -> dict[str, Factor]:
    """The columns that could be factors, coded."""
    factors = {}
    for name, column in columns.items():
        try:
            factors[name] = encode(name, column, listed=listed)
        except TypeError:
            continue
    return factors


def _index_columns(frame: pd.DataFrame, *, every: bool) -> dict[str, pd.Series]:
    """The named levels of the index. Unless `every`, not those that tell individuals apart."""
    found = {
        text(name): pd.Series(frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and text(name) not in frame.columns
    }
    return {n: c for n, c in found.items() if every or not (c.is_unique or ID_NAME.fullmatch(n))}


def _is_crosstab(frame: pd.DataFrame, request: Request) -> bool:
    """Whether the frame's values are counts, with the levels along its edges."""
    columns, wanted = [text(column) for column in frame.columns], request.factors
    if frame.empty or (wanted and wanted.keys() <= set(columns)):
        return False
    down = [text(name) for name in frame.index.names if name is not None]
    identified = any(map(ID_NAME.fullmatch, down))
    head, kinds = frame.head(GLANCE), {dtype.kind for dtype in frame.dtypes}
    varied = kinds <= set("iuf") and vary_like_counts(head.to_numpy(float, na_value=np.nan))
    if not down or None in frame.columns.names:  # not from pd.crosstab, but perhaps typed in
        labelled = bool(down) or frame.index.dtype.kind not in "iuf"
        long = any(map(COUNT_NAME.fullmatch, columns)) or len(columns) == 1
        if crossed := labelled and varied and not (identified or long):
            refuse_denominators(head, request, by_name=not down)
        return crossed
    if "b" in kinds or numbers(head.head(100).to_numpy())[1].mean() > 0.5:
        return False
    if identified and len(frame) >= 10 and not varied:
        raise ValueError(
            f"The rows are labelled by {down[0]!r}, so they may be individuals or the rows of a "
            "cross-table. For individuals, list the columns to use in factors=. For counts, "
            "pass frame.stack()."
        )
    return True


def _refuse_counts_as_labels(columns: dict[str, Factor], request: Request) -> None:
    """Refuse to take each row for an individual when it looks like a cell or a row of cells."""
    spare, wanted = {}, request.factors or {}
    for name, factor in columns.items():
        if name not in wanted and factor.levels.dtype.kind not in "bmM" and not factor.listed:
            values = _numbers(factor)
            if 2 * np.isfinite(values).sum() > (factor.codes >= 0).sum():
                spare[name] = values
    composite = [name for name in columns if not wanted and _holds_figures(columns[name])]
    if len(composite) > 1:
        raise Refusal(
            f"Columns {listing(map(repr, composite))} differ in every row and hold figures such as "
            f"{columns[composite[0]].label(0)!r}. Give each count its own column, with nothing "
            "else in it. For events out of a size, see out_of=.",
            INDIVIDUALS,
        )
    likely = [name for name in spare if _counts_cells(name, spare, columns, wanted)]
    likely = list(filter(COUNT_NAME.fullmatch, likely)) or likely
    open_choice = not wanted and len(spare) > 1 and not any(map(ID_NAME.fullmatch, columns))
    if len(likely) == 1:
        raise Refusal(
            f"Column {likely[0]!r} looks like counts."
            + " If other columns hold counts too, see across= and out_of=." * (len(spare) > 1),
            Hint("counts", likely[0], "if it is"),
            INDIVIDUALS,
        )
    if likely or (open_choice and vary_like_counts(np.column_stack(list(spare.values())))):
        raise Refusal(
            f"Columns {listing(map(repr, likely or spare))} hold numbers that look like counts. "
            "For a row per cell, name the one that is in counts=, and any that it is counted out "
            "of in out_of=. For a cross-table, put the labels first and give across=, or in "
            "memory name both axes of the frame.",
            INDIVIDUALS,
            *_as_weights(spare),
        )


def _holds_figures(factor: Factor) -> bool:
    """Whether each row has its own text, of several numbers, as in 4/123 or 12 (5.0)."""
    own = len(factor.levels) == len(factor.codes) > 1 and not factor.listed
    return own and all(isinstance(each, str) and FIGURES.fullmatch(each) for each in factor.levels)


def _numbers(factor: Factor) -> Floats:
    """Each row's, or NaN. Text is read with any flags if its first few labels are such numbers."""
    values = pd.to_numeric(pd.Series(factor.levels.astype("str")), errors="coerce")
    if values.hasnans and np.isfinite([*map(unflagged, factor.levels[:20])]).any():
        values = pd.Series(map(unflagged, factor.levels))
    return np.append(values.to_numpy(float, na_value=np.nan), np.nan)[factor.codes]


def _crossing(columns: list[tuple[str, Factor]], rows: int, most: float) -> tuple[dict, int]:
    """The columns that each tell more rows apart, with their sizes, and how many rows differ.

    That is none if they make more cells than `most`. An identifier is no such column.
    """
    key, crossed = np.zeros(rows, np.int64), dict[str, int]()
    for name, factor in columns:
        identifies = len(factor.levels) == rows and (key.any() or ID_NAME.fullmatch(name))
        finer = pd.factorize(key * (len(factor.levels) + 1) + factor.codes)[0]
        if finer.max() > key.max() and not identifies:
            key, crossed[name] = finer, len(factor.levels)
        if math.prod(crossed.values()) > most:
            return crossed, 0
    return crossed, int(key.max()) + 1


def _counts_cells(
    name: str, spare: dict[str, Floats], columns: dict[str, Factor], wanted: Collection[str]
) -> bool:
    """Whether the other columns list cells, each once, so that this one would count them."""
    values = spare[name]
    rows, sure = len(values), bool(COUNT_NAME.fullmatch(name))
    if sure and not wanted:
        return True
    whole = (
        (values > 1).any()
        and not (values > np.floor(values)).any()
        and len(columns[name].levels) > 1
    )
    if ID_NAME.fullmatch(name) or not (sure or whole):
        return False
    others = [pair for pair in columns.items() if pair[0] != name]
    others.sort(key=lambda pair: (len(pair[1].levels) == rows, pair[0] in spare))
    crossed, distinct = _crossing(others, rows, np.inf if sure else 1.5 * rows)
    if sure:
        return 2 * distinct > rows
    # A few individuals differ in some column or other, so one factor must stand alone.
    varying = sum(len(factor.levels) > 1 for factor in columns.values())
    return distinct == rows > 1 and (len(crossed) > 1 or varying == 2 or not wanted)


def _refuse_counts_as_weights(weights: pd.Series, columns: dict[str, Factor]) -> None:
    """In a sample of individuals that is not tiny beside its table, some two rows are alike."""
    values, rows = numbers(weights.to_numpy())[0], len(weights)
    others = sorted(columns.items(), key=lambda pair: len(pair[1].levels) == rows)
    whole, sure = (values == values.round()).all(), COUNT_NAME.fullmatch(str(weights.name))
    distinct = _crossing(others, rows, max(1.5 * rows, whole * rows * max(rows / 20, 4)))[1]
    if (values > 1).any() and (whole or rows > 3) and (distinct == rows or (sure and whole)):
        raise Refusal(
            f"Column {weights.name!r} looks like the number of individuals in each row, but "
            "weights= takes each row for one individual.",
            Hint("counts", weights.name, "in place of weights=, if it is"),
            INDIVIDUALS,
        )


def _refuse_descriptions(columns: dict[str, Factor], wide: bool) -> None:
    """Refuse to cross trials with what only describes them, such as their year."""
    rows = len(columns[EVENT].codes)
    varying = [(name, factor) for name, factor in columns.items() if len(factor.levels) > 1]
    order = sorted(varying, key=lambda pair: (len(pair[1].levels) == rows) != wide)
    needed, distinct = _crossing(order, rows, np.inf)
    if spare := [repr(name) for name, _ in varying if name not in needed]:
        raise Refusal(
            f"With {listing(spare)} as factors, most cells could not occur. Choose in factors= "
            "the columns that say which trial and arm a row is of.",
            *[Hint("factors", list(needed), "if these do")] * (distinct == rows),
        )
    if wide and distinct < rows:
        raise Refusal(
            "Some trials have the same label, or none, and adding trials up can bias their ratio. "
            "Give each row its own.",
            Hint("factors", [name for name in columns if name != EVENT], "to add them up"),
        )


def _refuse_identifiers(columns: dict[str, Factor], individuals: bool, rows: int) -> None:
    """Refuse too many columns, and a column that tells rows apart instead of grouping them."""
    seen = min(rows, GLANCE)
    shape = {name: min(len(factor.levels), seen) for name, factor in columns.items()}
    qualifier = "at least " if rows > seen else ""
    check_shape(shape, qualifier)
    for name, levels in shape.items():
        if individuals:
            identifies = levels >= max(10, 0.9 * seen) or levels >= max(100, 0.5 * seen)
        else:  # one factor has a level for each row, and so has a table that is all diagonal
            identifies = levels == seen >= 10 and any(1 < other < seen for other in shape.values())
        identifies |= bool(ID_NAME.fullmatch(name)) and levels == seen > 2 and len(shape) > 1
        if identifies and not columns[name].listed:
            others = [other for other in shape if shape[other] < levels]
            raise Refusal(
                f"Column {name!r} has {levels:,} different values in {seen:,} rows, like an "
                f"identifier or a measurement. The table would have {qualifier}"
                f"{cell_count(shape.values())} cells, mostly empty (the limit is {MAX_CELLS:,}). "
                "Group its values, name it in exposure= if it is one, or make it a Categorical if "
                "these are its levels.",
                *([Hint("factors", others, "to leave it out")] if others else []),
                *_as_weights([name]),
            )
