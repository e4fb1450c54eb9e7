"""The groups of cells whose totals the design fixed."""

from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..arrays import Bools, Ints
from ..errors import listing, unknown
from ..io.names import refuse_repeats
from ..labels import factor_name, text
from ..terms.basis import Basis
from ..terms.term import Term
from .cells import Cells
from .grid import margin_places
from .tally import Tally
from .units import check_fixed


@dataclass(frozen=True, eq=False)
class Strata:
    fixed: tuple[str, ...] | None
    of_cell: Ints  # as in `Grid`: negative in the strata that hold no data
    labels: pd.Index


def find_strata(tally: Tally, fixed: object, counts: Ints, possible: Bools) -> Strata:
    names = None if fixed is None else _factor_names(tally, fixed)
    if fixed is None or names == ():
        return Strata(names, np.zeros(tally.size, dtype=np.int64), pd.Index(["all"]))
    check_fixed(tally.partial, names)
    if names is None:
        group, labels = _given_strata(tally, fixed, possible)
        stratum, occupied = _number(group, counts)
        return Strata((), stratum, labels[occupied])

    margin = [len(levels) if name in names else 1 for name, levels in tally.levels.items()]
    group = margin_places(tally.shape, [list(tally.levels).index(name) for name in names])
    stratum, occupied = _number(group, counts)
    index = dict(zip(tally.levels, np.unravel_index(occupied, margin), strict=True))
    parts = [np.array([*map(str, tally.levels[name])])[index[name]].tolist() for name in names]
    strata = [", ".join(levels) for levels in zip(*parts, strict=True)]
    refuse_repeats(strata, "the strata, whose names join the levels of fixed= with commas")
    return Strata(names, stratum, pd.Index(strata))


def without_empty_levels(cells: Cells, rigid: Collection[str]) -> Cells:
    """Drop the levels of fixed factors at which nothing was sampled, except in `rigid`."""
    sampled = cells.stratum.reshape(cells.shape) >= 0
    keep = {name: np.ones(len(levels), dtype=bool) for name, levels in cells.levels.items()}
    for axis, name in enumerate(cells.factors):
        if name in (cells.fixed or ()) and name not in rigid:
            keep[name] = sampled.any(axis=tuple(set(range(sampled.ndim)) - {axis}))
    if all(kept.all() for kept in keep.values()):
        return cells
    kept = np.arange(sampled.size).reshape(cells.shape)[np.ix_(*keep.values())].ravel()
    grid = replace(
        cells.grid,
        levels={name: levels[keep[name]] for name, levels in cells.levels.items()},
        possible=cells.possible[kept],
        offset=cells.offset[kept],
        stratum=cells.stratum[kept],
    )
    return Cells.of_counts(grid, cells.counts[kept], cells.kind[kept]).noting(*cells.account)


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
    between = _terms_in(rng.standard_normal(len(labels))[stratum], cells, basis, expand=True)
    noise = rng.standard_normal(basis.size)
    means = np.bincount(stratum, noise) / np.bincount(stratum)
    if split := between & _terms_in(noise - means[stratum], cells, basis):
        raise ValueError(
            "The strata in fixed= break the table's symmetry: they fix only part of "
            f"{listing(basis.sort(split))}. Declare a symmetry= that maps strata "
            "onto strata, or make the stratum a factor."
        )
    return between.__contains__


def _terms_in(values: np.ndarray, cells: Cells, basis: Basis, expand: bool = False) -> set[Term]:
    """The terms to which a vector is not orthogonal, or those that it takes to `expand` it."""
    axes = [cells.factors.index(factor) for block in basis.blocks for factor in block.factors]
    grid = values.reshape(cells.shape).transpose(axes).reshape([b.size for b in basis.blocks])
    for block in basis.blocks:
        vectors = block.vectors(np.arange(block.size))
        grid = np.tensordot(grid, np.linalg.inv(vectors) if expand else vectors.T, (0, 0))
    present = abs(grid) > 1e-9
    for axis, block in enumerate(basis.blocks):
        present = np.logical_or.reduceat(present, block.starts[:-1], axis)
    return {basis.term(tuple(index)) for index in np.argwhere(present).tolist()}


def _factor_names(tally: Tally, fixed: object) -> tuple[str, ...] | None:
    """The factors that `fixed` names, in the table's order, or None if it labels strata."""
    rows = tally.rows
    if isinstance(fixed, bool | Mapping):
        raise TypeError(
            f"fixed= takes factor names, [] for the grand total, or stratum labels, not {fixed!r}."
        )
    if isinstance(fixed, str | int):
        if (
            factor_name(fixed) not in tally.levels
            and isinstance(fixed, str)
            and text(fixed) in rows.columns
        ):
            return None
        fixed = [fixed]
    if isinstance(fixed, np.ndarray) and fixed.ndim == 1:
        fixed = fixed.tolist()
    if not isinstance(fixed, list | tuple | Set | pd.Index):
        return None
    if not all(map(pd.api.types.is_scalar, fixed)):
        return None
    names = {factor_name(name) for name in fixed}
    strangers = sorted(names - tally.levels.keys())
    if len(names) < len(fixed) and (strangers or len(fixed) in (tally.size, rows.shape[0])):
        return None  # labels repeat, and names do not
    if strangers:
        raise unknown("factor in fixed=", strangers[0], tally.levels)
    if len(names) == len(tally.levels):
        raise ValueError(
            "fixed= names every factor, which leaves no count free to vary. Name only those "
            "whose totals the design set, or pass fixed=[] for the grand total."
        )
    return tuple(name for name in tally.levels if name in names)


def _given_strata(tally: Tally, fixed: object, possible: Bools) -> tuple[Ints, pd.Index]:
    """Each cell's position among the given labels, which are in the order of their first cells."""
    cells, values = tally.values(fixed, "fixed")
    order = np.argsort(cells, kind="stable")
    spelt = pd.Series(values[order]).map(text, na_action="ignore").astype("str")
    codes, labels = pd.factorize(spelt.mask(spelt == ""))
    group = tally.one_per_cell(cells[order], codes, "fixed")
    if (wrong := possible & (group < 0)).any():
        raise ValueError(
            f"fixed= gives no stratum for cell {tally.first(wrong)}. Label every cell, adding "
            "rows with a count of 0 where needed, or declare it in structural_zeros=."
        )
    return np.where(group < 0, len(labels), group), labels


def _number(group: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Renumber groups 0, 1, … if they hold data and -1, -2, … if not; and list the former."""
    occupied = np.bincount(group, counts) > 0
    number = np.where(occupied, np.cumsum(occupied) - 1, -np.cumsum(~occupied))
    return number[group], np.flatnonzero(occupied)
