"""Answers that may be wrong. A recorded level could be any true one, with a chance for each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array
from scipy.special import gammaln

from ..arrays import Floats, Ints
from ..errors import listing, unknown
from ..labels import Factor, encode, factor_name, plain, positions, settle
from .chances import Chances
from .grid import Grid
from .observations import Codes, Observations

_JEFFREYS = 0.5  # added to each count of a validation study
_ROUNDING = 0.011  # by which a row of printed probabilities may miss 1


@dataclass(frozen=True, eq=False)
class Misclassified:
    """For some factors, a frame with the true levels down and the recorded ones across.

    It has probabilities if its rows add up to 1, and otherwise the counts of a validation study.
    """

    matrices: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, given: Any, factors: Mapping[str, Factor]) -> Self | None:
        """From `misclassified=`, and the factors as they were recorded."""
        if not isinstance(given := {} if given is None else given, Mapping):
            raise TypeError(
                "misclassified= takes a matrix for each factor, as in "
                "{'test': [[0.95, 0.05], [0.1, 0.9]]}."
            )
        if strangers := [key for key in given if factor_name(key) not in factors]:
            raise unknown("factor in misclassified=", strangers[0], factors)
        matrices = {
            factor_name(k): _matrix(factor_name(k), v, factors[factor_name(k)].levels)
            for k, v in given.items()
        }
        return cls(matrices) if matrices else None

    def hidden(self, recorded: dict[str, Factor]) -> dict[str, Factor]:
        """With the true levels, which no row gives. If they are those recorded, the order stays."""
        factors = dict(recorded)
        for name, matrix in self.matrices.items():
            factor = replace(recorded[name], codes=np.full_like(recorded[name].codes, -1))
            same = sorted(positions(factor.levels, matrix.index)) == [*range(len(factor.levels))]
            factors[name] = factor if same else Factor(matrix.index, factor.codes, True)
        return factors

    def coded(self, recorded: dict[str, Factor]) -> dict[str, Factor]:
        """Its own factors, by the columns of their matrices."""
        return {
            name: Factor(m.columns, np.r_[positions(m.columns, own.levels), -1][own.codes], True)
            for name, m in self.matrices.items()
            for own in [recorded[name]]
        }

    def recorded(self, grid: Grid) -> Mapping[str, pd.Index]:
        return grid.levels | {name: matrix.columns for name, matrix in self.matrices.items()}

    def counted(self, grid: Grid, seen: Observations) -> xr.DataArray:
        """The complete rows, at the levels recorded."""
        levels, whole = self.recorded(grid), (seen.codes >= 0).all(axis=1)
        counts = np.zeros([len(each) for each in levels.values()], np.int64)
        counts[tuple(seen.codes[whole].T)] = seen.counts[whole]
        return xr.DataArray(counts, {f: plain(each) for f, each in levels.items()}, name="count")

    def _values(self, grid: Grid, name: str) -> Floats:
        """In the order of the table's levels."""
        matrix, levels = self.matrices[name], grid.levels[name]
        if name in (grid.fixed or ()):
            raise ValueError(f"{name!r} cannot be both misclassified and fixed. Leave out fixed=.")
        if (place := positions(matrix.index, levels)).min() < 0:
            raise ValueError(f"misclassified= has no row for {name} = {levels[place.argmin()]}.")
        return matrix.to_numpy(float)[place]

    def observations(self, grid: Grid, by_cell: Ints, codes: Codes, counts: Ints) -> Observations:
        """The chances have a row for each true level of each factor, after one for a blank."""
        unknowable = np.where(np.isin(grid.factors, list(self.matrices)), -1, codes)
        seen = Observations.of_rows(grid, by_cell, unknowable, counts)
        fits, true = seen.map, np.unravel_index(seen.map.indices, grid.shape)
        width = max(matrix.shape[1] for matrix in self.matrices.values())
        rows, studied, entries = [np.eye(width)[0]], [False], []
        for name in self.matrices:
            axis, values = grid.factors.index(name), self._values(grid, name)
            code = codes[fits.tocoo().row, axis]
            entries.append(np.where(code < 0, 0, (len(rows) + true[axis]) * width + code))
            studied += [counted := _are_counts(values)] * len(values)
            rows += [np.pad(row + _JEFFREYS * counted, (0, width - len(row))) for row in values]
        table, places = np.array(rows), np.transpose(entries)
        shares = table / table.sum(axis=1, keepdims=True)
        fits.data = shares.ravel()[places].prod(axis=1)
        places = places[fits.data > 0]
        fits.eliminate_zeros()
        chances = _validated(shares, table * np.c_[studied], places) if any(studied) else None
        return replace(seen, codes=codes, mechanism=self, chances=chances)

    def account(self, grid: Grid) -> list[str]:
        lines = []
        for name, matrix in self.matrices.items():
            values = self._values(grid, name)
            source = f"from a validation study of {values.sum():,.0f}" * _are_counts(values)
            rates = [
                f"a true {level} as {matrix.columns[row.argmax()]} in {row.max() / row.sum():.1%}"
                for level, row in zip(grid.levels[name], values, strict=True)
            ]
            lines.append(
                f"Estimates are of the true levels of {name!r}, which is misclassified: it records "
                f"{listing(rates)}. These chances are {source or 'taken as known'}."
            )
        return [
            *lines,
            "Assumed that the chance of an error depends on nothing but the true level.",
        ]

    def to_dataset(self, grid: Grid) -> xr.Dataset:
        data = xr.Dataset()
        for name, matrix in self.matrices.items():
            dim = f"table_recorded_{grid.factors.index(name)}"
            coords = {name: plain(grid.levels[name]), dim: plain(matrix.columns)}
            data[f"{dim}_matrix"] = xr.DataArray(self._values(grid, name), coords)
        return data

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> Self | None:
        names = data["table_factor"].values.tolist()
        saved = {name: data.get(f"table_recorded_{k}_matrix") for k, name in enumerate(names)}
        matrices: Any = {name: m.to_pandas() for name, m in saved.items() if m is not None}
        return cls(matrices) if matrices else None


def _are_counts(values: Floats) -> bool:
    return bool((abs(values.sum(axis=1) - 1) > _ROUNDING).any())


def _validated(shares: Floats, counts: Floats, entries: Ints) -> Chances:
    """A row's counts turn a flat prior on its log odds into a Dirichlet distribution."""
    free, sizes = counts > 0, counts.sum(axis=1)
    free[np.arange(len(free)), counts.argmax(axis=1)] = False
    places = np.flatnonzero(free)
    tilt = csr_array((np.ones(len(places)), (places, range(len(places)))), (free.size, len(places)))
    constant = gammaln(sizes[sizes > 0]).sum() - gammaln(counts[counts > 0]).sum()
    with np.errstate(divide="ignore"):
        return Chances(0.0, entries, np.log(shares), tilt, counts, constant)


def _matrix(name: str, given: Any, found: pd.Index) -> pd.DataFrame:
    """One factor's, checked and labelled. An array follows the order of the levels `found`."""
    what = f"misclassified= for {name!r}"
    if isinstance(given, Mapping):
        given = pd.DataFrame.from_dict(dict(given), orient="index").fillna(0)
    given = given.to_pandas() if isinstance(given, xr.DataArray) else given
    try:
        values = np.array(given, float)
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be a matrix of numbers, such as a DataFrame.") from None
    if isinstance(given, pd.DataFrame):
        true, recorded = (_levels(name, axis) for axis in given.axes)
    else:
        true = recorded = found
    if values.shape != (len(true), len(recorded)) or min(positions(recorded, found)) < 0:
        raise ValueError(
            f"{what} needs one row for each true level, and one column for each recorded level: "
            f"{listing(found)}. Pass a DataFrame with those labels, or an array in that order."
        )
    if not (np.isfinite(values) & (values >= 0)).all() or not values.any(axis=1).all():
        raise ValueError(f"{what} needs finite numbers from 0 up, and some above 0 in every row.")
    if _are_counts(values) and (values != values.round()).any():
        turned = " Its columns do, so it may need transposing." * (not _are_counts(values.T))
        raise ValueError(
            f"{what} must have whole counts, or probabilities that add up to 1 in the row of each "
            f"true level.{turned}"
        )
    if np.linalg.matrix_rank(values / values.sum(axis=1, keepdims=True), 1e-9) < len(values):
        raise ValueError(f"By {what}, no data can tell its true levels apart. Merge some of them.")
    return pd.DataFrame(values, true, recorded)


def _levels(name: str, labels: pd.Index) -> pd.Index:
    """As a table would store them, in their own order."""
    return settle(name, replace(encode(name, labels), listed=True), sort_text=False).levels
