"""The joint distribution of a person's answers under one draw, for each kind of result.

Rows are codes, with a column for each factor and -1 for a blank.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import softmax

from ...arrays import Bools, Floats, Ints
from ...limits import chunks
from ...model.latent.predictors import Classes
from ...pairwise.model import PairwiseModel
from ...pairwise.score import IMPUTATIONS, WALKERS, Walkers, resample
from ...table.chances import THETA
from ...table.grid import padded_groups
from ...table.withheld import Withheld
from ..posterior import Posterior

_SWEEPS = 4 * IMPUTATIONS  # from rows that are already typical of the posterior mean


class Joint(Protocol):
    def new(self, n: int, rng: np.random.Generator) -> Ints:
        """Rows, with any fixed totals in their proportions."""

    def completed(self, codes: Ints, rng: np.random.Generator) -> Ints:
        """The rows with their blanks drawn together, given their answers."""

    def log_chances(self, codes: Ints, blank: Bools, axis: int) -> Floats:
        """By completed row and level of a factor, given the rest of the row, up to a constant."""


def joint_of(draw: Posterior) -> Joint:
    model = draw.model
    if draw.cells.grid.listed:
        return OfCells(draw)
    if isinstance(model, PairwiseModel):
        return OfPairs(model, model.predictor.couplings(draw.rows("beta")[0]).astype(np.float32))
    assert isinstance(model.predictor, Classes)
    return OfClasses(model.predictor, np.log(model.predictor.profiles(draw.rows("beta"))[0]))


def pick(logs: Floats, rows: Ints, rng: np.random.Generator) -> Ints:
    """A column from each of these rows, with chances in proportion to exp(`logs`)."""
    ends = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)
    ends = ends / ends[:, -1:] + np.arange(len(ends))[:, None]
    return ends.ravel().searchsorted(rows + rng.random(len(rows)), "right") - rows * logs.shape[1]


def pick_each(logs: Floats, rng: np.random.Generator) -> Ints:
    return pick(logs, np.arange(len(logs)), rng)


def _allotted(sizes: Floats, n: int, rng: np.random.Generator) -> Ints:
    """Each row's group, in a random order. Every group has its share to within one row."""
    return rng.permutation(resample(sizes, n, rng))


@dataclass(frozen=True, eq=False)
class OfCells:
    draw: Posterior

    @cached_property
    def _logs(self) -> Floats:
        """Nobody in a file is in an unobserved cell."""
        cells, logs = self.draw.cells, self.draw.margins.log_margin(self.draw.factors).ravel()
        return np.where(cells.possible & ~cells.observations.unobserved, logs, -np.inf)

    @cached_property
    def _selection(self) -> tuple[list[list[bool]], Floats] | None:
        """Under `NotAtRandom`: the patterns of blanks, and the log chance of each by cell."""
        seen = self.draw.cells.observations
        if not (isinstance(seen.mechanism, Withheld) and seen.chances):
            return None
        if THETA not in self.draw.data:
            raise ValueError(f"That needs draws of `{THETA}`. Sample with it.")
        theta, shape = self.draw.rows(THETA)[0], seen.chances.offset.shape
        logs = seen.chances.logs(lambda matrix: (matrix @ theta).reshape(shape), np)
        return seen.mechanism.patterns(seen.codes)[0].tolist(), logs

    def _given(self, blank: Bools) -> Floats:
        """The table of those who lack just these answers, up to a constant for what they gave."""
        cells, logs = self.draw.cells, self._logs
        if self._selection:
            patterns, chances = self._selection
            if blank.tolist() not in patterns:
                raise ValueError(
                    f"Some rows of data= lack just {np.compress(blank, cells.factors).tolist()}, "
                    "as none of the table's did, so NotAtRandom has no odds for them. Pass the "
                    "data that were fitted."
                )
            logs = logs + chances[:, patterns.index(blank.tolist())]
        return logs.reshape(cells.shape)

    def new(self, n: int, rng: np.random.Generator) -> Ints:
        cells = self.draw.cells
        layout = padded_groups(cells.stratum, len(cells.strata))
        logs = np.where(layout < 0, -np.inf, self._logs[layout])
        sizes = softmax(logs).sum(axis=1)
        stratum, some = _allotted(sizes[sizes > 0], n, rng), sizes > 0
        cell = layout[some][stratum, pick(logs[some], stratum, rng)]
        return np.transpose(np.unravel_index(cell, cells.shape))

    def completed(self, codes: Ints, rng: np.random.Generator) -> Ints:
        """A row that no cell fits keeps its blanks."""
        out, shape = codes.copy(), np.array(self.draw.cells.shape)
        for blank, rows in _by_pattern(codes < 0):
            table = self._given(blank).transpose(np.argsort(blank, kind="stable"))
            given = np.ravel_multi_index(codes[rows].clip(0).T, np.where(blank, 1, shape))
            distinct, which = np.unique(given, return_inverse=True)
            logs = table.reshape(-1, shape[blank].prod())[distinct]
            fits = np.isfinite(logs).any(axis=1)
            drawn = pick(np.where(fits[:, None], logs, 0), which, rng)
            drawn = np.transpose(np.unravel_index(drawn, shape[blank]))
            out[rows[:, None], np.flatnonzero(blank)] = np.where(fits[which, None], drawn, -1)
        return out

    def log_chances(self, codes: Ints, blank: Bools, axis: int) -> Floats:
        out, others = np.empty((len(codes), self.draw.cells.shape[axis])), np.delete(codes, axis, 1)
        for pattern, rows in _by_pattern(blank):
            out[rows] = np.moveaxis(self._given(pattern), axis, -1)[tuple(others[rows].T)]
        return out


def _by_pattern(blank: Bools) -> list[tuple[Bools, Ints]]:
    pattern = blank @ 2 ** np.arange(blank.shape[1])
    order = np.argsort(pattern, kind="stable")
    groups = np.split(order, 1 + np.flatnonzero(np.diff(pattern[order])))
    return [(blank[rows[0]], rows) for rows in groups if len(rows)]


@dataclass(frozen=True, eq=False)
class OfPairs:
    """A questionnaire's, by Gibbs sampling. No row sets out from a real person's."""

    model: PairwiseModel
    couplings: np.ndarray

    def new(self, n: int, rng: np.random.Generator) -> Ints:
        return self.completed(np.full((n, len(self.model.cells.factors)), -1), rng)

    def completed(self, codes: Ints, rng: np.random.Generator) -> Ints:
        predictor, simulated = self.model.predictor, self.model.likelihood.simulated
        out = np.where(codes < 0, simulated[rng.integers(len(simulated), size=len(codes))], codes)
        for first in range(0, len(codes), WALKERS):
            rows = slice(first, first + WALKERS)
            walkers = Walkers(predictor, out[rows].astype(np.int8), rng, codes[rows] < 0)
            out[rows] = predictor.codes(next(walkers.walk(self.couplings, _SWEEPS, 1)))
        return out

    def log_chances(self, codes: Ints, blank: Bools, axis: int) -> Floats:
        predictor, others = self.model.predictor, codes.astype(np.int8)
        own, others[:, axis] = slice(*predictor.starts[axis : axis + 2]), 0
        fields = self.couplings[own] @ predictor.dummies(others)
        return np.c_[np.zeros(len(codes)), fields.T]


@dataclass(frozen=True, eq=False)
class OfClasses:
    """For items that are independent within a latent class, which is the last factor."""

    predictor: Classes
    logs: Floats  # by class and slot

    def _of_item(self, item: str) -> Floats:
        answers = self.predictor.answers
        return np.split(self.logs, answers.ends, axis=1)[1 + answers.items.index(item)]

    def new(self, n: int, rng: np.random.Generator) -> Ints:
        answers, cells = self.predictor.answers, self.predictor.answers.cells
        codes, group = np.full((n, len(cells.factors)), -1), _allotted(answers.group_shares, n, rng)
        for axis in reversed([*map(cells.factors.index, answers.groups)]):
            group, codes[:, axis] = np.divmod(group, cells.shape[axis])
        return self.completed(codes, rng)

    def completed(self, codes: Ints, rng: np.random.Generator) -> Ints:
        answers, out = self.predictor.answers, codes.copy()
        for rows in chunks(len(codes), self.logs.shape[1]):
            seen = answers.indicators(answers.slots_of(codes[rows]))
            out[rows, -1] = pick_each(seen @ self.logs.T, rng)
        for item in answers.items:
            lacking = np.flatnonzero(codes[:, axis := answers.cells.factors.index(item)] < 0)
            out[lacking, axis] = pick(self._of_item(item), out[lacking, -1], rng)
        return out

    def log_chances(self, codes: Ints, blank: Bools, axis: int) -> Floats:
        return self._of_item(self.predictor.answers.cells.factors[axis])[codes[:, -1]]
