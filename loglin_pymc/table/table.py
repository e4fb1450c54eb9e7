"""A table of counts with its design and its symmetry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import listing, unknown
from ..limits import MAX_RETURNED_VALUES
from ..terms.basis import Basis, Block
from ..terms.formula import parse
from ..terms.levels import Nominal
from ..terms.symmetry import Levels, Symmetry
from ..terms.term import Term, coefficient_labels
from .cells import Cells, Kind
from .check import check_cells

type Symmetries = dict[tuple[str, ...], Symmetry]


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Table:
    """An immutable table of counts. Every model of one table has the same strata.

    Parameters
    ----------
    data
        A DataFrame with a row per individual or per cell, a `pd.crosstab`, a Series of counts,
        a DataArray, an array or a nested list.
    counts
        The column that holds the counts, where there is a row per cell.
    factors
        The columns to use, a mapping that also renames them, or the names of an array's axes.
    fixed
        What the design fixed: None for nothing, [] for the total, factor names for their
        margin, or a stratum label for each cell.
    symmetry
        A mapping from a factor, or a tuple of factors, to its symmetry. The rest are nominal.
    structural_zeros, unobserved, censored
        Cells that cannot occur, whose count is unknown, and whose count is an upper bound: a
        boolean array, or a list of `{factor: level}` selections.
    offset
        The known log exposure of each cell, or the column that holds it.
    missing
        What to do with rows that lack a label: "error", "drop" or "level".
    """

    cells: Cells
    symmetry: Symmetries
    decomposition: Basis
    is_stratum: Callable[[Term], bool]  # whether the flat parameters φ stand in for a term

    def __init__(
        self,
        data: Any,
        *,
        counts: Any = None,
        factors: Any = None,
        fixed: Any = None,
        symmetry: Mapping[Any, Symmetry] | None = None,
        structural_zeros: Any = None,
        unobserved: Any = None,
        censored: Any = None,
        offset: Any = None,
        missing: str = "error",
    ) -> None:
        declared = _check_symmetry({} if symmetry is None else symmetry)
        cells = check_cells(
            data,
            counts=counts,
            factors=factors,
            fixed=fixed,
            structural_zeros=structural_zeros,
            unobserved=unobserved,
            censored=censored,
            offset=offset,
            missing=missing,
            arrange=lambda levels, ordered: _arrange(declared, levels, ordered),
            rigid=frozenset(f for key, s in declared.items() if not s.can_drop_levels for f in key),
        )
        self.__setstate__((cells, declared))

    def __getstate__(self) -> tuple[Cells, Symmetries]:
        return self.cells, self.symmetry

    def __setstate__(self, state: tuple[Cells, Symmetries]) -> None:
        cells, declared = state
        owner = {factor: key for key in declared for factor in key}
        keys = dict.fromkeys(owner.get(factor, (factor,)) for factor in cells.factors)
        blocks = [
            Block(declared.get(key, Nominal()), {factor: cells.levels[factor] for factor in key})
            for key in keys
        ]
        basis = Basis(blocks, cells.factors)
        vars(self).update(
            cells=cells,
            symmetry=declared,
            decomposition=basis,
            is_stratum=stratum_test(cells, basis),
        )

    @property
    def factors(self) -> tuple[str, ...]:
        return self.cells.factors

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @property
    def counts(self) -> xr.DataArray:
        """The labelled counts. An unobserved cell holds NaN."""
        unknown = self.cells.kind == Kind.UNOBSERVED
        counts = (
            np.where(unknown, np.nan, self.cells.counts) if unknown.any() else self.cells.counts
        )
        return self.cells.labelled(counts.copy(), "count")

    @property
    def components(self) -> pd.DataFrame:
        """A row for each term: its dimension, its parents, and whether the strata absorb it.

        Terms with the same `representation` are copies, which a prior may correlate.
        """
        basis = self.decomposition
        terms = [basis.constant, *basis.sort(list(basis.terms()))]
        labels = {term: term.label for term in terms}
        return pd.DataFrame(
            {
                "dimension": [term.dimension for term in terms],
                "parents": [tuple(labels[parent] for parent in basis.parents(t)) for t in terms],
                "stratum": [self.is_stratum(term) for term in terms],
                "representation": pd.Series(map(basis.representation, terms)).factorize()[0],
            },
            pd.Index(labels.values(), name="label"),
        )

    def basis(self, formula: str | None = None) -> xr.DataArray:
        """T itself, or its columns for the terms of a formula, with the dim `coefficient` last."""
        basis = self.decomposition
        width = basis.size
        if formula is not None:
            terms = parse(formula, basis)
            width = sum(term.dimension for term in terms)
        if basis.size * width > MAX_RETURNED_VALUES:
            raise ValueError(
                f"That part of T has {basis.size * width:,} entries; the limit is "
                f"{MAX_RETURNED_VALUES:,}. Pass a formula with fewer terms."
            )
        if formula is None:
            terms = [basis.constant, *basis.sort(list(basis.terms()))]
        labels = coefficient_labels(terms)
        return xr.DataArray(
            basis.design(terms).rows(np.arange(basis.size)).reshape(*self.shape, width),
            self.cells.levels | {"coefficient": labels},
            name="T",
        )

    def __repr__(self) -> str:
        lines = [f"Table: {self.cells.summary()}"]
        kinds = {f: type(s).__name__.lower() for key, s in self.symmetry.items() for f in key}
        for factor, levels in self.cells.levels.items():
            lines.append(f"  {factor} ({kinds.get(factor, 'nominal')}): {listing(levels)}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        heading = f"<pre>{escape(repr(self))}</pre>"
        if self.decomposition.size > 400:
            return heading
        counts = self.counts.to_series().map("{:,.0f}".format).replace("nan", "?")
        counts[~self.cells.possible] = "·"
        grid = counts.unstack(sort=False) if len(self.shape) > 1 else counts.to_frame().T
        return heading + grid.to_html(classes="tex2jax_ignore mathjax_ignore", border=0)


def check_table(table: Any) -> None:
    if not isinstance(table, Table):
        raise TypeError(
            f"table must be a Table, not a {type(table).__name__}. Make one with ll.Table(data) "
            "or ll.read_table(path)."
        )


def _check_symmetry(symmetry: Any) -> Symmetries:
    if not isinstance(symmetry, Mapping):
        raise TypeError("symmetry= takes a mapping, as in symmetry={'month': ll.Cyclic(months)}.")
    declared = {}
    for key, value in symmetry.items():
        factors = tuple(map(str, key)) if isinstance(key, tuple) else (str(key),)
        if not isinstance(value, Symmetry):
            raise TypeError(
                f"symmetry= gives {value!r} for {key!r}. Use ll.Nominal(), ll.Ordinal(levels), "
                "ll.Cyclic(levels), ll.Square() or ll.Permutations(generators)."
            )
        if value.n_factors not in (None, len(factors)):
            raise ValueError(
                f"symmetry= declares {type(value).__name__} on {key!r}, but it acts on "
                f"{value.n_factors} factor(s). Name several as a tuple: ('right', 'left')."
            )
        declared[factors] = value
    named = [factor for key in declared for factor in key]
    if twice := sorted({factor for factor in named if named.count(factor) > 1}):
        raise ValueError(f"symmetry= names {listing(twice)} twice. A factor has one symmetry.")
    return declared


def _arrange(declared: Symmetries, levels: Levels, ordered: frozenset[str]) -> Levels:
    """The levels as the symmetries order them. Also pins each symmetry to them."""
    arranged = dict(levels)
    for key, symmetry in declared.items():
        for factor in key:
            if factor not in levels:
                raise unknown("factor in symmetry=", factor, levels)
        own = symmetry.arrange({factor: levels[factor] for factor in key}, ordered)
        declared[key] = symmetry.pinned(own)
        arranged |= own
    return arranged


def stratum_test(cells: Cells, basis: Basis) -> Callable[[Term], bool]:
    """A test for the terms that are constant within strata. Refuses strata that split a term."""
    fixed = set(cells.fixed or ())
    labels, stratum = np.unique(cells.stratum, return_inverse=True)
    whole_blocks = all(
        fixed.issuperset(b.factors) or fixed.isdisjoint(b.factors) for b in basis.blocks
    )
    if len(labels) == 1 or (fixed and whole_blocks):
        return lambda term: term.factors <= fixed

    # A random vector has a part in each term that is not orthogonal to the space it is drawn from.
    rng = np.random.default_rng(0)
    between = _terms_in(rng.standard_normal(len(labels))[stratum], cells, basis)
    noise = rng.standard_normal(basis.size)
    means = np.bincount(stratum, noise) / np.bincount(stratum)
    if split := between & _terms_in(noise - means[stratum], cells, basis):
        raise ValueError(
            "The strata in fixed= break the table's symmetry: they fix only part of "
            f"{listing(basis.sort(split))}. Declare a symmetry= that maps strata "
            "onto strata, or make the stratum a factor."
        )
    return between.__contains__


def _terms_in(values: np.ndarray, cells: Cells, basis: Basis) -> set[Term]:
    """The terms on which a vector has a coefficient other than zero."""
    axes = [cells.factors.index(factor) for block in basis.blocks for factor in block.factors]
    grid = values.reshape(cells.shape).transpose(axes).reshape([b.size for b in basis.blocks])
    for block in basis.blocks:
        grid = np.tensordot(grid, block.vectors(np.arange(block.size)), (0, 1))
    present = abs(grid) > 1e-9
    for axis, block in enumerate(basis.blocks):
        present = np.logical_or.reduceat(present, block.starts[:-1], axis)
    return {basis.term(tuple(index)) for index in np.argwhere(present).tolist()}
