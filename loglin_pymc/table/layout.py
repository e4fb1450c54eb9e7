"""The one shape that every form of data is brought to."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Axis:
    """One direction of the user's data: the rows of a frame, or an axis of an array."""

    labels: dict[str, pd.Series]  # by column or factor, one label for each of `kept`
    kept: Ints  # positions in the user's data

    def only(self, keep: Bools) -> "Axis":
        return Axis({name: labels[keep] for name, labels in self.labels.items()}, self.kept[keep])


@dataclass(frozen=True, eq=False)
class Layout:
    """Entries as the user laid them out. Each holds a count, and its axes say of which cell."""

    axes: tuple[Axis, ...]
    values: np.ndarray  # the counts as given, including entries that the axes no longer keep
    factors: tuple[str, ...]
    source: pd.DataFrame | pd.Series | None = None  # to align pandas arguments with
    long: bool = False  # `source` is a frame with a column per factor
    individuals: bool = False

    def entries(self, values: np.ndarray) -> np.ndarray:
        """The kept part of an array that is shaped like the user's data."""
        return values[np.ix_(*(axis.kept for axis in self.axes))]

    def only(self, axis: int, keep: Bools) -> "Layout":
        axes = (each.only(keep) if i == axis else each for i, each in enumerate(self.axes))
        return replace(self, axes=tuple(axes))

    def using(self, chosen: dict[str, str]) -> "Layout":
        """With only these columns as factors, under their new names."""
        axes = (
            Axis(
                {new: axis.labels[old] for old, new in chosen.items() if old in axis.labels},
                axis.kept,
            )
            for axis in self.axes
        )
        return replace(self, axes=tuple(axes), factors=tuple(chosen.values()))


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
