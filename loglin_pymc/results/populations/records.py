"""The sample's records as an intruder sees them, and who else in the population is like them.

A record shows only the keys. Someone matches it whose true answers agree with all that it shows.
Those are some of the sample, and a share of the unsampled in each group whose total is known.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ...arrays import Floats, Ints, Seed
from ...errors import listing
from ...io.rows import cell_count
from ...limits import MAX_MARGIN_CELLS, MAX_SUMMED_CELLS, chunks
from ...pairwise.completions import Completions
from ...pairwise.model import Pairwise, PairwiseModel
from ...pairwise.score import IMPUTATIONS, Walkers
from ...posterior.cells import margin_cells, margin_sums
from ...posterior.table import TablePosterior
from ...randomness import generator, seeds
from ...table.cells import Cells
from ...table.observations import Codes, Observations
from ..posterior import Posterior
from .counts import log_unsampled
from .misfit import multipliers, shape_chances
from .totals import check_totals, named_factors

_FEW_DRAWS = 16


@dataclass(frozen=True)
class Records:
    """The distinct ones."""

    cells: Cells
    keys: Sequence[str]
    codes: Codes  # with -1 for every factor that is no key
    counts: Ints
    source: Ints  # for each class of the data that holds a unit, its record

    @classmethod
    def of(cls, cells: Cells, keys: Sequence[str]) -> "Records":
        seen, codes = cells.observations, cells.codes
        if cells.grid.listed:
            codes = np.r_[
                np.transpose(np.unravel_index(cells.counts.nonzero()[0], cells.shape)),
                codes[seen.counts > 0],
            ]
        shown = np.where(np.isin(cells.factors, keys), codes, -1)
        shown, source = np.unique(shown, axis=0, return_inverse=True)
        counts = np.bincount(source, seen.by_class[seen.by_class > 0]).astype(np.int64)
        return cls(cells, keys, shown, counts, source)

    @property
    def labels(self) -> pd.Index:
        codes = [self.codes[:, self.cells.factors.index(key)] for key in self.keys]
        index = pd.MultiIndex([self.cells.levels[key] for key in self.keys], codes, names=self.keys)
        return index if len(self.keys) > 1 else index.get_level_values(0)

    @property
    def matching_cells(self) -> csr_array:
        """By record and cell."""
        return Observations.of_rows(self.cells.grid, self.cells.counts, self.codes, self.counts).map


class Chances(NamedTuple):
    """By draw. A *part* is those of one group who match one record."""

    sampled: Ints  # by record, the units of the sample that match it
    unsampled: Ints  # by part, the size of its group outside the sample
    shares: Floats  # by part, its share of those
    rng: np.random.Generator


@dataclass(frozen=True)
class Matches:
    records: Records
    record: Ints  # of each part
    width: int  # the numbers that a draw takes
    read: Callable[[slice], Chances]

    @classmethod
    def of(cls, posterior: Posterior, totals: Any, keys: list[str], seed: Seed) -> "Matches":
        cells, model = posterior.cells, posterior.model
        groups = named_factors([totals], cells)
        if isinstance(model, PairwiseModel) and cells.grid.size <= MAX_SUMMED_CELLS:
            beta, records = posterior.rows("beta"), Records.of(cells, keys)
            return _by_rows(records, model.predictor, beta, totals, groups, seed)
        shape = [len(cells.levels[factor]) for factor in {*keys, *groups}]
        if not cells.grid.listed and prod(shape) > MAX_MARGIN_CELLS:
            raise ValueError(
                f"The keys {listing(keys, 5)} make {cell_count(shape)} cells, and in so large a "
                f"table the limit is {MAX_MARGIN_CELLS:,}. Name those that an intruder could know "
                f"in keys=, or choose factors= with at most {MAX_SUMMED_CELLS:,} cells."
            )
        return _by_cells(posterior.margins.table([*{*keys, *groups}]), totals, keys, seed)


def _by_cells(table: TablePosterior, totals: Any, keys: list[str], seed: Seed) -> Matches:
    cells, chunk_of = table.cells, table.reader(seed)
    known, records = check_totals(totals, cells), Records.of(cells, keys)
    record, cell = (matching := records.matching_cells).tocoo().coords
    (record, group), part = np.unique([record, known.group[cell]], axis=1, return_inverse=True)

    def read(rows: slice) -> Chances:
        chunk = chunk_of(rows)
        sample = chunk.sample_counts() if cells.partial else cells.counts[None]
        shares = margin_sums(np.exp(log_unsampled(chunk, cells, known, sample)[:, cell]), part)
        return Chances(sample @ matching.T, known.unsampled(sample)[:, group], shares, chunk.rng)

    return Matches(records, record, max(len(cells.counts), len(cell)), read)


def _by_rows(
    records: Records, predictor: Pairwise, beta: Floats, totals: Any, groups: list[str], seed: Seed
) -> Matches:
    """For a model of two-way terms, at a cost that goes by the records and not by the cells."""
    cells, seed = records.cells, seeds(generator(seed), 1)[0]
    known = check_totals(totals, margin_cells(cells, groups or cells.factors[:1]))
    axes = [cells.factors.index(factor) for factor in groups]
    strata = np.full((len(known.sizes), len(cells.factors)), -1)
    for axis, levels in zip(axes, np.indices([cells.shape[axis] for axis in axes]), strict=True):
        strata[:, axis] = levels.ravel()
    record, group = _agreeing(records.codes, strata)
    parts = np.maximum(records.codes[record], strata[group])
    sums = list(Completions.by_pattern(predictor, np.r_[parts, strata]))

    # A unit matches a record, or is in a group, for certain or by its draw of a missing answer.
    targets, counts = np.r_[records.codes, strata], cells.observations.counts
    unsure = (cells.codes[:, (targets >= 0).any(axis=0)] < 0).any(axis=1)
    row, target = _agreeing(cells.codes[~unsure], targets)
    certain = np.bincount(target, counts[~unsure][row], len(targets)).astype(np.int64)
    units = np.repeat(cells.codes[unsure], counts[unsure], axis=0)
    unit, target = _agreeing(units, targets)
    rates = _relative_rates(records, strata)[record]

    def shares_of(couplings: Floats) -> Floats:
        logs = np.empty((len(couplings), len(parts) + len(strata)))
        for some, completions in sums:
            logs[:, some] = completions.log_sums(couplings)
        return np.exp(logs[:, : len(parts)] - logs[:, len(parts) + group])

    # A record that shows every key is one cell, whose count is of the units that show them all.
    # Few cells get no misfit, so that they agree with a predicted population.
    whole = (records.codes >= 0).sum(axis=1) == len(records.keys)
    whole &= prod(len(cells.levels[key]) for key in records.keys) > MAX_MARGIN_CELLS
    seen, sure = records.counts[whole], certain[len(records.codes) :]
    sample = (sure * seen.sum() / max(sure.sum(), 1))[group] * rates
    expected = csr_array((sample, (np.arange(len(parts)), record)))[:, whole]
    few = predictor.couplings(beta[:: -(-len(beta) // _FEW_DRAWS)])
    chances = shape_chances(seen, shares_of(few) @ expected)

    def read(rows: slice) -> Chances:
        couplings, rng = predictor.couplings(beta[rows]), np.random.default_rng([seed, rows.start])
        shares, misfit = shares_of(couplings), np.ones((len(couplings), len(whole)))
        misfit[:, whole] = multipliers(seen, shares @ expected, chances, rng)
        found = np.tile(certain, (len(shares), 1))
        walkers = Walkers(predictor, units, rng, units < 0)
        for d, own in enumerate(couplings.astype(np.float32) if len(units) else ()):
            filled = predictor.codes(next(walkers.walk(own, 1 if d else IMPUTATIONS, 1)))
            agree = ((filled[unit] == targets[target]) | (targets[target] < 0)).all(axis=1)
            found[d] += np.bincount(target[agree], minlength=len(targets))
        sampled, by_group = np.split(found, [len(records.codes)], axis=1)
        unsampled, sizes = known.beyond(by_group)[:, group], known.sizes[group]
        left = (sizes - by_group[:, group] * rates).clip(0) / unsampled.clip(1)
        return Chances(sampled, unsampled, shares * misfit[:, record] * left, rng)

    return Matches(records, record, max(len(parts), predictor.mixing.size), read)


def _relative_rates(records: Records, strata: Codes) -> Floats:
    """By record: the chance of being sampled, over that of its group, as the weights tell it."""
    cells, counts = records.cells, records.cells.observations.counts
    row, group = _agreeing(cells.codes, strata)
    means = np.bincount(group, cells.weights[row])[group] / np.bincount(group, counts[row])[group]
    usual = np.bincount(row, means) / np.bincount(row)
    return records.counts / np.bincount(records.source, cells.weights / usual)


def _agreeing(first: Codes, second: Codes) -> tuple[Ints, Ints]:
    """The pairs of rows, one from each, that differ in no answer that they both give."""
    asked = (first >= 0).any(axis=0) & (second >= 0).any(axis=0)
    first, second, pairs = first[:, asked], second[:, asked], [np.zeros((2, 0), np.int64)]
    whole = [np.flatnonzero((codes >= 0).all(axis=1)) for codes in (first, second)]
    kinds = np.unique(np.r_[first[whole[0]], second[whole[1]]], axis=0, return_inverse=True)[1]
    ours, theirs = (
        csr_array((np.ones(len(rows), bool), (rows, kind)), (len(codes), len(kinds)))
        for codes, rows, kind in zip(
            (first, second), whole, np.split(kinds, [len(whole[0])]), strict=True
        )
    )
    pairs.append(np.array((ours @ theirs.T).nonzero()))
    # Only the rows with a blank are compared one by one.
    blank = [np.flatnonzero((codes < 0).any(axis=1)) for codes in (first, second)]
    for rows, columns in (blank[0], np.arange(len(second))), (whole[0], blank[1]):
        for some in chunks(len(rows), len(columns) + 1):
            agree = np.ones((len(rows[some]), len(columns)), bool)
            for a, b in zip(first[rows[some]].T[..., None], second[columns].T, strict=True):
                agree &= (a == b) | (a < 0) | (b < 0)
            i, j = agree.nonzero()
            pairs.append(np.array([rows[some][i], columns[j]]))
    i, j = np.hstack(pairs)
    return i, j
