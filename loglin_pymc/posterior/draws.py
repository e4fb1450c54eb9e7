"""One group of a result's draws, as rows."""

from collections.abc import Callable
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Floats
from ..infer.diagnostics import mcse
from ..labels import plain
from ..limits import MAX_RETURNED_VALUES, chunks
from ..workers import workers

UNINFORMED = "uninformed"  # a coordinate, then a column, for estimates that rest on no answer
SAMPLE_DIMS = ("chain", "draw", "sample")


class DrawGroup:
    """Arrays have a row for each draw, chain after chain. `attrs` is what the run recorded."""

    def __init__(
        self, data: xr.Dataset, factors: tuple[str, ...], attrs: dict[str, Any], progressbar: bool
    ) -> None:
        self.data, self.factors, self.attrs, self.progressbar = data, factors, attrs, progressbar

    @cached_property
    def sizes(self) -> dict[str, int]:
        return sample_sizes(self.data)

    def __len__(self) -> int:
        return prod(self.sizes.values())

    def rows(self, name: str) -> np.ndarray:
        """A stored variable, with a column for each of its entries."""
        variable = self.data[name]
        factors = self.factors if set(self.factors) <= set(variable.dims) else ()
        values = variable.transpose(*self.sizes, ..., *factors).values
        return values.reshape(len(self), values.size // len(self))

    def by_chain(self, rows: np.ndarray) -> np.ndarray:
        chains = self.sizes.get("chain", 1)
        return rows.reshape(chains, len(rows) // chains, *rows.shape[1:])

    def labelled(
        self, rows: np.ndarray, coords: dict[str, Any], name: str, uninformed: Any = False
    ) -> xr.DataArray:
        """Rows as draws again, with these further dims. `uninformed` marks entries along those."""
        shape = [*self.sizes.values(), *map(len, coords.values())]
        own = {dim: self.data[dim] for dim in self.sizes if dim in self.data.coords}
        labels: dict[str, Any] = {dim: plain(values) for dim, values in coords.items()}
        if np.any(uninformed):
            labels[UNINFORMED] = [*coords], np.reshape(uninformed, shape[len(self.sizes) :])
        attrs = {key: value for key, value in self.attrs.items() if key == "simulation_error"}
        return xr.DataArray(rows.reshape(shape), own | labels, [*self.sizes, *coords], name, attrs)

    def map[T](self, function: Callable[[slice], T], width: int, label: str) -> list[T]:
        """Apply a function to a few draws at a time, each of which takes `width` numbers."""
        with workers(function, progressbar=self.progressbar) as pool:
            return pool.map(lambda own, rows: own(rows), chunks(len(self), width), label)

    def mean(
        self, function: Callable[[slice], Floats], width: int, label: str
    ) -> tuple[Floats, Floats]:
        """The mean over draws of such a function, and its standard error."""
        count = int(min(np.sqrt(len(self)), 64 if width < 2**16 else 16))
        ends = np.linspace(0, len(self), count + 1).astype(int)

        def total(own: Callable[[slice], Floats], batch: int) -> Floats:
            parts = chunks(ends[batch + 1], width, ends[batch])
            return reduce(np.add, (own(rows).sum(axis=0) for rows in parts))

        with workers(function, progressbar=self.progressbar) as pool:
            sums = np.array(pool.map(total, range(count), label))
        overall = sums.sum(axis=0) / len(self)
        np.divide(sums.T, np.diff(ends), out=sums.T)
        return overall, mcse(sums[:, None])  # each batch stands as a chain

    def check_size(self, width: int) -> None:
        if len(self) * width > MAX_RETURNED_VALUES:
            step = -(-len(self) * width // MAX_RETURNED_VALUES)
            raise ValueError(
                f"{len(self):,} draws of {width:,} cells are more than the limit of "
                f"{MAX_RETURNED_VALUES:,} numbers. Ask for a margin, or thin the draws: "
                f"idata.isel(draw=slice(None, None, {step}))."
            )


def sample_sizes(draws: xr.Dataset | xr.DataArray) -> dict[str, int]:
    """The dims along which the draws lie."""
    return {dim: draws.sizes[dim] for dim in SAMPLE_DIMS if dim in draws.dims}


def marked(frame: pd.DataFrame, uninformed: xr.DataArray | np.ndarray) -> pd.DataFrame:
    """With the column `UNINFORMED` if any row is so: by some marks, or by those of some draws."""
    if isinstance(uninformed, xr.DataArray):
        entries = uninformed.isel(dict.fromkeys(sample_sizes(uninformed), 0))
        marks = entries.coords.get(UNINFORMED, xr.DataArray(False))
        uninformed = marks.broadcast_like(entries).transpose(*entries.dims).values
    return frame.assign(**{UNINFORMED: uninformed.ravel()}) if uninformed.any() else frame
