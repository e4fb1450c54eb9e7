"""The table and the terms that travel with a model and with its results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from ..arrays import Bools, Ints
from ..table.cells import Cells
from ..terms.basis import Basis
from ..terms.design import Design
from ..terms.term import Term, coefficient_labels, terms_from_dataset, terms_to_dataset
from .formats import FORMAT_VERSION, migrated


@dataclass(frozen=True, eq=False)
class Record:
    """All that inference and results need to know of a table. No symmetry survives into it."""

    cells: Cells
    terms: list[Term]
    design: Design

    @classmethod
    def of(cls, cells: Cells, basis: Basis, terms: Sequence[Term]) -> "Record":
        return cls(cells, list(terms), basis.design(terms))

    @cached_property
    def dimensions(self) -> Ints:
        return np.array([term.dimension for term in self.terms], np.int64)

    @cached_property
    def term_of(self) -> Ints:
        """The term of each coefficient."""
        return np.repeat(np.arange(len(self.terms)), self.dimensions)

    @property
    def coefficients(self) -> list[str]:
        return coefficient_labels(self.terms)

    def select(self, included: Bools) -> "Record":
        """The record of some of the terms."""
        return Record(
            self.cells,
            [self.terms[t] for t in np.flatnonzero(included)],
            self.design.select(np.flatnonzero(included[self.term_of])),
        )

    def with_coefficients_of(self, included: Bools) -> "Record":
        """The record in which the other terms remain, but have no coefficients."""
        design = self.select(included).design
        terms = [
            t if has else replace(t, dimension=0)
            for t, has in zip(self.terms, included, strict=True)
        ]
        return replace(self, terms=terms, design=design)

    def observing(self, y: np.ndarray) -> "Record":
        """The record with the counts of a model's `y`, which `pm.observe` may have replaced."""
        cells, counts = self.cells, self.cells.counts.copy()
        layout = cells.observed_by_stratum if y.ndim == 2 else np.flatnonzero(cells.observed)
        if y.shape == layout.shape:
            counts[layout[layout >= 0]] = y[layout >= 0]
            if np.array_equal(counts, cells.counts):
                return self
            cells = replace(cells, counts=counts)
        if y.shape != layout.shape or counts.min() < 0 or not cells.totals.all():
            raise ValueError(
                "The observed `y` does not fit the model's table. Make a Table of the new counts, "
                "and build the model from that."
            )
        return replace(self, cells=cells)

    def to_dataset(self) -> xr.Dataset:
        cells, design = self.cells, self.design
        per_cell = {
            "table_cell": np.arange(len(cells.counts)),
            "table_counts": cells.counts,
            "table_kind": cells.kind,
            "table_offset": cells.offset,
            "table_stratum": cells.stratum,
            "basis_position": np.argsort(design.cell_order),
        }
        fixed = np.isin(cells.factors, cells.fixed or ()).astype(np.int8)
        return xr.Dataset(
            {
                name: (cells.factors, values.reshape(cells.shape))
                for name, values in per_cell.items()
            }
            | {
                "table_format": ((), FORMAT_VERSION),
                "table_totals": ("stratum", cells.totals),
                "table_fixed": ("table_factor", fixed),
                "table_poisson": ((), int(cells.fixed is None)),
                "basis_left": (("basis_left_vector", "basis_left_cell"), design.left),
                "basis_right": (("basis_right_vector", "basis_right_cell"), design.right),
                "basis_left_index": ("coefficient", design.left_index),
                "basis_right_index": ("coefficient", design.right_index),
            },
            {name: plain(levels) for name, levels in cells.levels.items()}
            | {
                "table_factor": plain(cells.factors),
                "stratum": plain(cells.strata),
                "coefficient": plain(self.coefficients),
            },
        ).merge(terms_to_dataset(self.terms, cells.factors))

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Record":
        factors = data["table_factor"].values.tolist()
        if not {*factors, "term", "coefficient", "stratum"} <= set(data.dims):
            raise _cut()

        def read(name: str, dtype: type = np.int64) -> np.ndarray:
            return np.array(data[name].values, dtype, order="C")

        fixed = tuple(f for f, flag in zip(factors, read("table_fixed"), strict=True) if flag)
        cells = Cells(
            {factor: data.get_index(factor) for factor in factors},
            read("table_counts").ravel(),
            read("table_kind").ravel(),
            read("table_offset", float).ravel(),
            read("table_stratum").ravel(),
            data.get_index("stratum"),
            None if read("table_poisson") else fixed,
        )
        design = Design(
            read("basis_left", float),
            read("basis_right", float),
            read("basis_left_index"),
            read("basis_right_index"),
            np.argsort(read("basis_position").ravel()),
        )
        if (
            not np.array_equal(
                read("table_cell").ravel(), np.arange(design.left.shape[1] * design.right.shape[1])
            )
            or len(design.left_index) != read("basis_dimension").sum()
            or len(cells.strata) != cells.stratum.max() + 1
        ):
            raise _cut()
        return cls(cells, terms_from_dataset(migrated(data)), design)


def _cut() -> ValueError:
    return ValueError(
        "This result was cut or reordered along a factor, term or coefficient, so it no longer "
        "holds its table. Pass the whole result, and select from what comes back."
    )


def plain(labels: Iterable[object]) -> np.ndarray:
    """Labels as an array that netCDF can hold."""
    if isinstance(labels, np.ndarray) and labels.dtype != object:
        return labels
    values = list(labels)
    return np.array(values) if values else np.array([], str)
