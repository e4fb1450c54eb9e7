"""From the data's rows to what a count for each cell cannot hold: coded rows, and a design."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from ..arrays import Floats, Ints
from ..errors import counted, listing
from ..io.rows import Rows, combinations
from ..io.spelling import numbers
from ..io.survey import Sampling
from ..labels import text
from .cells import Cells
from .design import Design
from .deviations import Units, with_deviations
from .grid import Grid
from .observations import Codes, Mechanism, Observations
from .precision import with_precision
from .tally import Tally

_NO_UNITS = "Every count is zero, so there is nothing to analyse. Check counts=."


def check_fixed(partial: Rows | None, fixed: Sequence[str] | None) -> None:
    """A partly known row must lie in one stratum. `fixed` is None for strata given by cell."""
    if partial is None:
        return
    if fixed is None:
        raise ValueError("With missing answers, fixed= must name factors, and not label the cells.")
    for name in fixed:
        if (blank := partial.labels[name].codes < 0).any():
            raise ValueError(
                f"The fixed factor {name!r} has no label in {partial.name(blank)}. What the design "
                "fixed cannot be missing: fill it in, remove the row, or take it out of fixed=."
            )


def partial_counts(tally: Tally) -> Ints:
    """The partly known units, each in the first cell that it fits, which is in its stratum."""
    counts = np.zeros(tally.size, np.int64)
    if rows := tally.partial:
        first = np.ravel_multi_index([f.codes for f in rows.labels.values()], tally.shape, "clip")
        np.add.at(counts, first, frequencies(rows).astype(np.int64))
    return counts


def with_units(cells: Cells, tally: Tally, sampling: Sampling | None) -> Cells:
    """`cells` may have lost those of the tally's levels at which nothing was sampled."""
    if not (tally.partial or sampling):
        return cells
    if sampling and cells.hidden.any():
        raise ValueError(
            "unobserved= cannot go with a survey's design: no method here gives a weight to units "
            "that nobody saw. Leave one of them out."
        )
    kept = [tally.levels[name].get_indexer(levels) for name, levels in cells.levels.items()]
    renumbered = np.zeros(tally.shape, np.int64)
    renumbered[np.ix_(*kept)] = np.arange(cells.grid.size).reshape(cells.shape)
    parts = [(tally.rows, renumbered.ravel()[tally.cell])]
    if tally.partial and (some := frequencies(tally.partial) > 0).any():
        rows = tally.partial.only(some)
        cells, classes = _with_partial(cells, rows, tally.mechanism)
        parts.append((rows, cells.grid.size + classes))
    if not cells.totals.any():
        raise ValueError(_NO_UNITS)
    if sampling is None:
        return cells
    columns = [(rows.places, classes, frequencies(rows)) for rows, classes in parts]
    return with_design(cells, sampling, *map(np.concatenate, zip(*columns, strict=True)))


def unlisted(grid: Grid, rows: Rows, sampling: Sampling | None) -> Cells:
    """The cells of a grid that does not list them."""
    rows = rows.only(frequencies(rows) > 0)
    blank = np.all([factor.codes < 0 for factor in rows.labels.values()], axis=0)
    if count := int(frequencies(rows)[blank].sum()):
        rows = rows.only(~blank).noting(f"Left out {counted(count, 'unit')} with no answer at all.")
    if not len(rows.places):
        raise ValueError(_NO_UNITS)
    codes = np.transpose([factor.codes.astype(np.int8) for factor in rows.labels.values()])
    seen, classes = _distinct(grid, codes, units := frequencies(rows))
    cells = Cells(grid, seen, None, (*rows.account, *seen.account(grid.factors)))
    return with_design(cells, sampling, rows.places, classes, units) if sampling else cells


def as_rows(cells: Cells) -> Cells:
    """The same data on a grid that lists no cells, which must all be alike."""
    if not cells.grid.listed:
        return cells
    grid, units = (
        Grid(cells.levels, cells.fixed, scores=cells.grid.scores),
        cells.observations.by_class,
    )
    codes = np.transpose(np.unravel_index(np.flatnonzero(cells.counts), cells.shape))
    told = ~cells.silent[units > 0]
    seen, classes = _distinct(grid, np.r_[codes, cells.codes][told], units[units > 0][told])
    place = np.full(len(units), -1)
    place[np.flatnonzero(units)[told]] = classes
    design = cells.design and cells.design.moved(place, len(seen.counts), place[:0])
    return replace(cells, grid=grid, observations=seen, design=design)


def _distinct(grid: Grid, codes: Codes, units: Floats) -> tuple[Observations, Ints]:
    """The distinct ones of some rows of a grid that lists no cells, and which each row is."""
    codes = np.ascontiguousarray(codes, np.int8)
    keys = codes.view(f"V{codes.shape[1]}").ravel()
    _, first, classes = np.unique(keys, return_index=True, return_inverse=True)
    counts = np.bincount(classes, units).astype(np.int64)
    return Observations.of_rows(grid, counts[:0], codes[first], counts), classes


def with_design(
    cells: Cells, sampling: Sampling, places: Ints, classes: Ints, units: Floats
) -> Cells:
    """Each row of the data has its place, its class, and the number of units that it stands for."""
    weight = sampling.weight[places]
    told = ~cells.silent
    weight = weight * (units.sum() / (units @ weight))
    sums, squares = (np.bincount(classes, units * weight**power, len(told)) for power in (1, 2))
    by_weights = float(sums[told].sum() ** 2 / squares[told].sum())
    design, used = Design(by_weights, sums, squares), units > 0
    seen = np.searchsorted(design.seen, classes[used])
    design = with_deviations(
        cells, design, sampling, Units(places[used], seen, weight[used], units[used])
    )
    if cells.grid.listed:
        design = with_precision(cells, design, clustered=sampling.clustered)
    account = sampling.account(int(units.sum()), by_weights, design.size)
    if confined := list(map(repr, compress(cells.factors, design.confined))):
        account.append(
            f"The levels of {listing(confined)} cannot be told from the one or two clusters that "
            "they lie in. So they get no verdict, and their intervals assume that those clusters "
            "vary as the others do."
        )
    return replace(cells, design=design).noting(*account)


def _with_partial(cells: Cells, rows: Rows, how: Mechanism | None) -> tuple[Cells, Ints]:
    """The cells with the distinct ones of these rows, and which of those each row is."""
    classes = combinations(list(rows.labels.values()), len(rows.places))
    first = np.empty(classes.max() + 1, np.int64)
    first[classes] = np.arange(len(classes))
    levels = how.recorded(cells.grid) if how else cells.levels
    codes = [
        np.append(levels[name].get_indexer(factor.levels), -1)[factor.codes[first]]
        for name, factor in rows.labels.items()
    ]
    distinct, order = np.unique(np.transpose(codes), axis=0, return_inverse=True)
    classes = order[classes]
    counts = np.bincount(classes, frequencies(rows)).astype(np.int64)
    seen = (cells := cells.with_rows(distinct, counts, how)).observations
    cells = cells.noting(*seen.account(cells.factors))
    cells = cells.noting(*how.account(cells.grid)) if how else cells
    if (nowhere := np.diff(seen.map.indptr) == 0).any():
        raise ValueError(
            f"structural_zeros={' or unobserved=' * bool(cells.hidden.any())} covers every cell "
            f"that {rows.name(nowhere[classes])} could be in. Correct the row, or those cells."
        )
    return cells, classes


def frequencies(rows: Rows) -> Floats:
    """How many units each row stands for."""
    if rows.counts is None:
        return np.ones(len(rows.places))
    values = numbers(rows.counts.to_numpy())[0]
    whole = np.round(values)
    with np.errstate(invalid="ignore"):
        wrong = ~(abs(values - whole) <= 1e-12 * whole)
    if wrong.any():
        raise ValueError(
            f"The count {text(rows.counts.iloc[wrong.argmax()])!r} in {rows.name(wrong)} is not a "
            "whole number from 0 up. Correct it, or remove the row."
        )
    return whole
