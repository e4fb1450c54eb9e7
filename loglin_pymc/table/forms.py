"""Tell which form the data has, and lay it out."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import unknown
from ..labels import text
from .layout import Axis, Layout, as_array
from .lookalikes import ID_NAME, is_crosstab, refuse_counts_as_labels
from .margins import refuse_totals, without_margins
from .names import Factors, axis_names, choose, refuse_clashes, refuse_repeats, requested
from .size import check_factors, check_shape


def lay_out(data: object, counts: Hashable, factors: Factors, used: Collection[str]) -> Layout:
    """`used` holds the columns that other arguments name, which are not factors."""
    wanted = requested(factors)
    if pd.api.types.is_list_like(counts):
        raise TypeError(f"counts= takes the name of one column, not a {type(counts).__name__}.")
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
    refuse_totals(layout)  # in every column, since those that are not factors are summed over
    chosen = choose(layout.factors, wanted)
    if layout.long:
        labels = layout.axes[0].labels
        if layout.individuals:
            refuse_counts_as_labels(labels, wanted)
        check_factors({name: labels[name] for name in chosen}, individuals=layout.individuals)
    refuse_clashes(chosen)
    return layout.using(chosen)


def _long(
    frame: pd.DataFrame, counts: Hashable, wanted: dict[str, str] | None, used: Collection[str]
) -> Layout:
    frame = frame.set_axis([text(column) for column in frame.columns], axis="columns")
    columns = {name: frame.iloc[:, i] for i, name in enumerate(frame.columns)}
    indexed = _index_factors(frame, every=counts is not None or bool(wanted))
    columns |= indexed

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
    rows = Axis({name: columns[name] for name in available}, np.arange(len(frame)))
    values = np.ones(len(frame)) if counts is None else columns[text(counts)].to_numpy()
    return Layout((rows,), values, tuple(available), frame, long=True, individuals=counts is None)


def _index_factors(frame: pd.DataFrame, *, every: bool) -> dict[str, pd.Series]:
    """The named levels of the index. Unless `every`, not those that tell individuals apart."""
    found = {
        text(name): pd.Series(frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and text(name) not in frame.columns
    }
    if every:
        return found
    return {
        name: labels
        for name, labels in found.items()
        if not (labels.is_unique or ID_NAME.fullmatch(name))
    }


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
    remaining = iter(names)
    axes = []
    for index in indexes:
        labels = {
            next(remaining): pd.Series(index.get_level_values(i)) for i in range(index.nlevels)
        }
        axes.append(Axis(labels, np.arange(len(index))))
    return Layout(tuple(axes), values, tuple(names), source)
