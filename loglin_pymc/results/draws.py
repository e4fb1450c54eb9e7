"""Reading a result: its table, and its cell probabilities a chunk of draws at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Floats, Ints
from ..errors import listing, unknown
from ..kernels.margins import log_probabilities, log_sums
from ..limits import MAX_RETURNED_VALUES
from ..model.record import Record, plain
from ..table.cells import Cells
from ..workers import chunks, workers

_SAMPLE_DIMS = ("chain", "draw", "sample")


def read_record(idata: xr.DataTree) -> Record:
    """The table and terms that a result carries."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(
            "idata must be the DataTree that ll.sample, ll.average or pm.sample returned, not a "
            f"{type(idata).__name__}."
        )
    if "constant_data" not in idata.children or "table_format" not in idata["constant_data"]:
        raise ValueError(
            "This result does not carry its table. Pass the whole result of ll.average, or of "
            "ll.sample or pm.sample on a factory's model."
        )
    record = Record.from_dataset(idata["constant_data"].to_dataset())
    observed = idata.children.get("observed_data", xr.DataTree()).to_dataset()
    return record.observing(observed["y"].values) if "y" in observed else record


def read_group(idata: xr.DataTree, group: str) -> xr.Dataset:
    if group not in idata.children:
        if group == "predictions":
            raise ValueError("This result has no predictions. Call ll.predict_population first.")
        present = [name for name in ("posterior", "prior", "predictions") if name in idata.children]
        raise ValueError(f"This result has no group {group!r}. It has: {listing(present)}.")
    return idata[group].to_dataset()


def factor_names(names: Any, cells: Cells, argument: str) -> list[str]:
    """One factor's name or several, checked."""
    several = isinstance(names, Iterable) and not isinstance(names, str)
    listed = [] if names is None else [str(name) for name in (names if several else [names])]
    for name in listed:
        if name not in cells.factors:
            raise unknown(f"factor in {argument}", name, cells.factors)
    return listed


def check_distinct(**arguments: list[str]) -> None:
    named = [name for names in arguments.values() for name in names]
    if twice := sorted({name for name in named if named.count(name) > 1}):
        raise ValueError(f"{listing(twice)} may appear only once in {listing(arguments)}.")


def margin_index(cells: Cells, factors: Sequence[str]) -> tuple[Ints, tuple[int, ...]]:
    """Each cell's position in a margin, and the margin's shape."""
    shape = tuple(len(cells.levels[factor]) for factor in factors)
    margin = xr.DataArray(np.arange(np.prod(shape, dtype=int)).reshape(shape), dims=factors)
    everywhere = margin.variable.set_dims(dict(zip(cells.factors, cells.shape, strict=True)))
    return everywhere.values.ravel(), shape


@dataclass(frozen=True)
class Draws:
    """A group of a result. Rows are draws, chain after chain."""

    record: Record
    data: xr.Dataset

    @classmethod
    def of(cls, idata: xr.DataTree, group: str = "posterior") -> "Draws":
        record, data = read_record(idata), read_group(idata, group)
        if not {"beta", "pi", "population"} & set(data):
            raise ValueError(f"The result's {group} has neither `pi` nor `beta`. Sample with both.")
        if not all(data.sizes.get(dim, 1) for dim in _SAMPLE_DIMS):
            raise ValueError(f"The result's {group} has no draws left. Select at least one.")
        return cls(record, data)

    @property
    def cells(self) -> Cells:
        return self.record.cells

    @property
    def sizes(self) -> dict[str, int]:
        return {dim: self.data.sizes[dim] for dim in _SAMPLE_DIMS if dim in self.data.dims}

    def __len__(self) -> int:
        return int(np.prod(list(self.sizes.values())))

    def rows(self, name: str, dims: Sequence[str]) -> np.ndarray:
        values = self.data[name].transpose(*self.sizes, *dims).values
        return values.reshape(len(self), values.size // len(self))

    def by_chain(self, rows: np.ndarray) -> np.ndarray:
        chains = self.sizes.get("chain", 1)
        return rows.reshape(chains, len(rows) // chains, *rows.shape[1:])

    def check_size(self, width: int) -> None:
        if len(self) * width > MAX_RETURNED_VALUES:
            step = -(-len(self) * width // MAX_RETURNED_VALUES)
            raise ValueError(
                f"{len(self):,} draws of {width:,} cells are more than the limit of "
                f"{MAX_RETURNED_VALUES:,} numbers. Ask for a margin, or thin the draws: "
                f"idata.isel(draw=slice(None, None, {step}))."
            )

    def _reader(self) -> Callable[[slice], Floats]:
        cells, data = self.cells, self.data
        name = "population" if "population" in data else "pi"
        stored = self.rows(name, cells.factors) if name in data else None
        beta = self.rows("beta", ["coefficient"]) if "beta" in data else None

        def read(rows: slice) -> Floats:
            # A stored probability may have underflowed, and then the coefficients know better.
            if stored is not None and (
                beta is None or (stored[rows] > 1e-300)[:, cells.possible].all()
            ):
                with np.errstate(divide="ignore"):
                    return np.log(stored[rows], order="C")
            assert beta is not None
            return log_probabilities(self.record, np.array(beta[rows], float, order="C"))[0]

        return read

    def map[T](
        self, function: Callable[[Floats, slice], T], label: str, progressbar: bool
    ) -> list[T]:
        """Apply a function to each chunk of log π, or of a predicted population's log counts."""
        with workers(self._reader(), progressbar=progressbar) as pool:
            parts = chunks(len(self), len(self.cells.counts))
            return pool.map(lambda read, rows: function(read(rows), rows), parts, label)

    def mean(
        self, function: Callable[[Floats, slice], Floats], label: str, progressbar: bool
    ) -> tuple[Floats, Floats]:
        """The mean over draws of a function of log π, and its standard error by batch means."""
        width = len(self.cells.counts)
        count = int(min(np.sqrt(len(self)), 64 if width < 2**16 else 16))
        ends = np.linspace(0, len(self), count + 1).astype(int)

        def total(read: Callable[[slice], Floats], batch: int) -> Floats:
            parts = chunks(ends[batch + 1], width, ends[batch])
            return reduce(np.add, (function(read(rows), rows).sum(axis=0) for rows in parts))

        with workers(self._reader(), progressbar=progressbar) as pool:
            sums = np.array(pool.map(total, range(count), label))
        means = (sums.T / np.diff(ends)).T
        error = means.std(axis=0, ddof=1) / np.sqrt(count) if count > 1 else np.inf + 0 * means[0]
        return sums.sum(axis=0) / len(self), error

    def scale(self, log_pi: Floats, rows: slice, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """By draw and stratum: the observed cells' mean total, and what makes log π a log mean."""
        cells = self.cells
        seen = log_sums(log_pi, np.where(cells.observed, cells.stratum, -1), len(cells.strata))
        if cells.fixed is not None:
            log_means = np.broadcast_to(np.log(cells.totals), seen.shape)
        elif {"phi", "beta"} <= set(self.data):
            beta = np.array(self.rows("beta", ["coefficient"])[rows], float, order="C")
            whole = log_probabilities(self.record, beta)[1]
            log_means = self.rows("phi", ["stratum"])[rows] + whole + seen
        elif cells.censored.any():
            raise ValueError("Censored cells need draws of `phi` and `beta`. Sample with both.")
        else:  # whatever the model, it is Gamma(N)
            log_means = np.log(rng.gamma(cells.totals, size=seen.shape))
        return np.exp(log_means), log_means - seen

    def labelled(self, rows: np.ndarray, coords: dict[str, Any], name: str) -> xr.DataArray:
        """Rows as draws again, with these further dims."""
        shape = [*self.sizes.values(), *map(len, coords.values())]
        own = {dim: self.data[dim] for dim in self.sizes if dim in self.data.coords}
        labels = {dim: plain(values) for dim, values in coords.items()}
        return xr.DataArray(rows.reshape(shape), own | labels, [*self.sizes, *coords], name)
