"""Add to a table what its counts leave out: the partly known rows, and a survey's design."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Floats, Ints
from ..io.rows import Rows, combinations
from ..io.spelling import numbers
from ..labels import text
from .cells import Cells
from .partial import Partial
from .precision import with_survey
from .survey import Sampling
from .tally import Tally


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
        first = np.ravel_multi_index([f.codes.clip(0) for f in rows.labels.values()], tally.shape)
        np.add.at(counts, first, frequencies(rows).astype(np.int64))
    return counts


def with_units(cells: Cells, tally: Tally, sampling: Sampling | None) -> Cells:
    """`cells` may have lost those of the tally's levels at which nothing was sampled."""
    if not (tally.partial or sampling):
        return cells
    kept = [tally.levels[name].get_indexer(levels) for name, levels in cells.levels.items()]
    renumbered = np.zeros(tally.shape, np.int64)
    renumbered[np.ix_(*kept)] = np.arange(len(cells.counts)).reshape(cells.shape)
    parts = [(tally.rows, renumbered.ravel()[tally.cell])]
    if tally.partial and (counted := frequencies(tally.partial) > 0).any():
        rows = tally.partial.only(counted)
        cells, classes = _with_partial(cells, rows)
        parts.append((rows, len(cells.counts) + classes))
    if not cells.totals.any():
        raise ValueError("Every count is zero, so there is nothing to analyse. Check counts=.")
    if sampling is None:
        return cells
    columns = [(rows.places, classes, frequencies(rows)) for rows, classes in parts]
    return with_survey(cells, sampling, *map(np.concatenate, zip(*columns, strict=True)))


def _with_partial(cells: Cells, rows: Rows) -> tuple[Cells, Ints]:
    """The cells with the distinct ones of these rows, and which of those each row is."""
    classes = combinations(list(rows.labels.values()), len(rows.places))
    first = np.empty(classes.max() + 1, np.int64)
    first[classes] = np.arange(len(classes))
    codes = [
        np.append(cells.levels[name].get_indexer(factor.levels), -1)[factor.codes[first]]
        for name, factor in rows.labels.items()
    ]
    distinct, order = np.unique(np.transpose(codes), axis=0, return_inverse=True)
    classes = order[classes]
    partial = Partial(distinct, np.bincount(classes, frequencies(rows)).astype(np.int64))
    account = partial.account(cells.factors, int(cells.counts.sum() + partial.counts.sum()))
    cells = replace(cells, partial=partial, account=(*cells.account, *account))
    if (nowhere := np.diff(cells.fits.indptr) == 0).any():
        raise ValueError(
            f"structural_zeros= covers every cell that {rows.name(nowhere[classes])} could be in. "
            "Correct the row, or the structural zeros."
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
