"""Tell which form the data has, and lay it out."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import unknown
from .labels import text
from .layout import Axis, Layout, as_array
from .lookalikes import is_crosstab, refuse_counts_as_labels
from .margins import refuse_totals, without_margins
from .names import Factors, axis_names, choose, refuse_clashes, refuse_repeats, requested
from .size import check_factors, check_shape


def lay_out(data: object, counts: Hashable, factors: Factors, used: Collection[str]) -> Layout:
    """`used` holds the columns that other arguments name, which are not factors."""
    wanted = requested(factors)
    if isinstance(data, pd.DataFrame):
        if counts is not None or not is_crosstab(data, wanted):
            layout = _long(data, counts, wanted, used)
        else:
            layout = without_margins(_indexed(data.to_numpy(), data.axes, wanted, data))
    elif counts is not None and not (hasattr(data, "name") and data.name == counts):
        raise ValueError(
            f"counts= names a column of a DataFrame, but the data is a {type(data).__name__}, "
            "whose values are the counts. Leave counts= out."
        )
    elif isinstance(data, pd.Series):
        layout = _series(data, wanted)
    elif isinstance(data, xr.DataArray):
        check_shape(dict(zip(map(str, data.dims), data.shape, strict=True)))
        layout = _indexed(data.to_numpy(), [data.get_index(d) for d in data.dims], wanted)
    elif isinstance(data, list | tuple | np.ndarray):
        values = as_array(data, "the data")
        check_shape(dict(zip(axis_names([None] * values.ndim, None), values.shape, strict=True)))
        layout = _indexed(values, [pd.RangeIndex(n) for n in values.shape], wanted)
    else:
        hint = " To read a file, use read_table." if isinstance(data, str) else ""
        raise TypeError(
            "The data must be a pandas DataFrame or Series, a DataArray, an array or a nested "
            f"list, not {type(data).__name__}.{hint}"
        )
    if not layout.values.size:
        raise ValueError("The data is empty. A table needs at least one count.")
    refuse_totals(layout)
    return layout


def _long(
    frame: pd.DataFrame, counts: Hashable, wanted: dict[str, str] | None, used: Collection[str]
) -> Layout:
    frame = frame.set_axis([text(column) for column in frame.columns], axis="columns")
    columns = {name: frame.iloc[:, i] for i, name in enumerate(frame.columns)}
    # An index with names holds factors when each row is a cell, and identifies individuals.
    indexed = [
        text(name)
        for name in frame.index.names
        if name is not None and text(name) not in columns and (wanted or counts is not None)
    ]
    for name, level in zip(frame.index.names, range(frame.index.nlevels), strict=True):
        if text(name) in indexed:
            columns[text(name)] = pd.Series(frame.index.get_level_values(level))

    taken = {*used} if counts is None else {*used, text(counts)}
    for name in taken:
        if name not in frame.columns:
            raise unknown("column" if name in used else "counts= column", name, frame.columns)
        if wanted and name in wanted:
            raise ValueError(
                f"Column {name!r} is in factors=, but another argument uses it too. "
                "Take it out of factors=."
            )
    refuse_repeats([name for name in frame.columns if name in taken], "the data")
    available = [name for name in [*indexed, *frame.columns] if name not in taken]
    chosen = choose(available, wanted)
    if counts is None:
        refuse_counts_as_labels({name: columns[name] for name in available}, wanted)
    check_factors({column: columns[column] for column in chosen}, individuals=counts is None)
    refuse_clashes(chosen)

    rows = Axis({name: columns[column] for column, name in chosen.items()}, np.arange(len(frame)))
    values = np.ones(len(frame)) if counts is None else columns[text(counts)].to_numpy()
    return Layout((rows,), values, tuple(rows.labels), frame, long=True, individuals=counts is None)


def _series(series: pd.Series, wanted: dict[str, str] | None) -> Layout:
    unlabelled = isinstance(series.index, pd.RangeIndex) and series.index.name is None
    if unlabelled and not pd.api.types.is_numeric_dtype(series):
        raise ValueError(
            "A Series must hold counts, with the levels in its index. "
            "For one label per individual, pass series.to_frame()."
        )
    return _indexed(series.to_numpy(), series.axes, wanted, series)


def _indexed(
    values: np.ndarray,
    indexes: Sequence[pd.Index],
    wanted: dict[str, str] | None,
    source: pd.DataFrame | pd.Series | None = None,
) -> Layout:
    """An array of counts with a (Multi)Index along each axis."""
    if not indexes:
        raise ValueError("The data is a single number. A table needs at least one axis.")
    names = axis_names([name for index in indexes for name in index.names], wanted)
    chosen = choose(names, wanted)
    refuse_clashes(chosen)
    remaining = iter(names)
    axes = []
    for index in indexes:
        found = {next(remaining): index.get_level_values(i) for i in range(index.nlevels)}
        labels = {chosen[name]: pd.Series(found[name]) for name in found if name in chosen}
        axes.append(Axis(labels, np.arange(len(index))))
    return Layout(tuple(axes), values, tuple(chosen.values()), source)
