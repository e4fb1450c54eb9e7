"""The columns from which a regression's are multiplied: each factor's contrasts, row by row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import xarray as xr

from ...arrays import Bools, Floats, Ints
from ...table.cells import Cells
from ...table.study import Study
from ...table.table import Table
from ...terms.regression import interpolation
from ...terms.term import Term

type Chosen = slice | Ints  # some of the distinct rows
type Settings = Mapping[str, float]  # for every row: a level's position, or a covariate's value


@dataclass(frozen=True, eq=False)
class Features:
    """Feature 0 is the constant. The others follow factor by factor, one fewer than its levels.

    A *product* lists a feature for each factor of a term, and is padded with the constant.
    """

    cells: Cells
    values: Floats  # by feature and level of its factor, padded with zeros

    @classmethod
    def of(cls, table: Table) -> "Features":
        blocks = [b for b in table.decomposition.blocks if b.factors[0] in table.factors]
        own = [row for b in blocks for row in b.vectors(np.arange(1, b.size)) * np.sqrt(b.size)]
        width = max(table.shape)
        values = [np.ones(width), *(np.pad(row, (0, width - len(row))) for row in own)]
        return cls(table.cells, np.array(values))

    @property
    def study(self) -> Study:
        assert self.cells.study
        return self.cells.study

    @cached_property
    def outcomes(self) -> list[str]:
        """Those that are factors. A table of rates has none."""
        return [f for f in self.cells.factors if f in self.study.outcomes]

    def of_outcomes(self, outcomes: list[str]) -> "Features":
        """For a regression of some of the outcomes, in which the others take no part."""
        if outcomes == self.outcomes:
            return self
        grid = replace(self.cells.grid, study=replace(self.study, outcomes=tuple(outcomes)))
        return replace(self, cells=replace(self.cells, grid=grid))

    @cached_property
    def owner(self) -> Ints:
        """Each feature's factor, by position. The constant has -1."""
        return np.r_[-1, np.arange(len(self.cells.shape)).repeat(np.subtract(self.cells.shape, 1))]

    def of_factor(self, factor: str) -> Ints:
        return np.flatnonzero(self.owner == self.cells.factors.index(factor))

    def involve(self, products: Ints, factor: str) -> Bools:
        return np.asarray((self.owner[products] == self.cells.factors.index(factor)).any(axis=1))

    def products(self, table: Table, terms: Sequence[Term]) -> Ints:
        """One for each coefficient, in the order of `Basis.columns`."""
        basis, found = table.decomposition, list[tuple[int, ...]]()
        for term in terms:
            own = [
                self.of_factor(block.factors[0])[block.starts[i] - 1 : block.starts[i + 1] - 1]
                for block, i in zip(basis.blocks, basis.index(term), strict=True)
                if i and block.factors[0] in table.factors
            ]
            found += product(*own)
        return padded(found)

    def at(self, factor: str, points: np.ndarray) -> Floats:
        """A factor's features at some levels' positions, or a covariate's at some values."""
        levels = self.cells.levels[factor]
        own = self.values[self.of_factor(factor), : len(levels)]
        if factor in self.study.numbers:
            return own @ interpolation(levels.to_numpy(float), points.astype(float))
        return own[:, points.astype(np.int64)]

    def observed(self, factor: str) -> np.ndarray:
        """By row, in the form that `at` takes."""
        return self.study.numbers.get(factor, self.cells.codes[:, self.cells.factors.index(factor)])

    @cached_property
    def by_row(self) -> Floats:
        """An outcome's features are 1 here, and are in `contrasts`."""
        out = np.ones((len(self.owner), len(self.cells.codes)))
        for factor in self.study.predictors(self.cells.levels):
            out[self.of_factor(factor)] = self.at(factor, self.observed(factor))
        return out

    def columns(self, products: Ints, rows: Chosen, settings: Settings | None = None) -> Floats:
        """By product and row, the part that the predictors give."""
        used, place = np.unique(products, return_inverse=True)
        own = (
            self.by_row[used, rows] if isinstance(rows, slice) else self.by_row[np.ix_(used, rows)]
        )
        for factor, point in (settings or {}).items():
            features = self.of_factor(factor)
            own[np.isin(used, features)] = self.at(factor, np.array([point]))[
                np.isin(features, used)
            ]
        out = own[place[:, 0]]
        for layer in place.T[1:]:
            for j in np.flatnonzero(used[layer]):
                out[j] *= own[layer[j]]
        return out

    def contrasts(self, products: Ints, outcomes: Sequence[str]) -> Floats:
        """By product and cell of some outcomes, the part that they give.

        In a table of rates, the cells stand for no event and an event.
        """
        if not self.outcomes:
            return np.tile([-1.0, 1.0], (len(products), 1))
        out = np.ones((len(products), 1))
        for factor in outcomes:
            axis = self.cells.factors.index(factor)
            own = np.where(self.owner[products] == axis, products, 0).max(axis=1)
            values = self.values[own, : self.cells.shape[axis]]
            out = (out[:, :, None] * values[:, None]).reshape(
                len(out), out.shape[1] * values.shape[1]
            )
        return out

    def of_predictors(self, products: Ints) -> tuple[Ints, Ints]:
        """The distinct products without their outcomes, and which of them each product has."""
        theirs = np.isin(self.owner[products], [*map(self.cells.factors.index, self.outcomes)])
        plain = -np.sort(-np.where(theirs, 0, products), axis=1)
        return np.unique(
            plain[:, : max(1, int(plain.any(axis=0).sum()))], axis=0, return_inverse=True
        )

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset({"basis_features": (("basis_feature", "basis_level"), self.values)})


def padded(products: Sequence[Sequence[int] | Ints]) -> Ints:
    depth = max([1, *map(len, products)])
    rows = [[*each, *[0] * (depth - len(each))] for each in products]
    return np.array(rows, np.int64).reshape(len(rows), depth)
