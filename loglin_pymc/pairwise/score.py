"""The score of a table that has no cells, from simulated rows (Geyer and Thompson 1992).

It is the data's sum of T's rows, with any missing answers drawn, less N times the model's mean.
That mean is exact if the cells are few enough to sum over.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..kernels.rows import redraw
from ..limits import MAX_SUMMED_CELLS
from ..table.cells import Cells
from ..table.observations import Codes
from ..workers import interruptible
from .completions import Completions
from .model import Pairwise

WALKERS = 512  # rows that move together, in one task
IMPUTATIONS = 12  # sweeps, for missing answers to settle

_NO_MEANS = np.zeros((0, 0), np.float32)


@dataclass(frozen=True)
class Responses:
    predictor: Pairwise
    rows: Cells

    @property
    def effort(self) -> float:
        """Of one sweep of one row, in about nanoseconds."""
        return 6 * len(self.predictor.mixing) + len(self.predictor.mixing) ** 2 / 18

    @cached_property
    def anyone(self) -> Completions | None:
        """The completions of a blank row, which are all the cells, unless they are too many."""
        if self.rows.grid.size > MAX_SUMMED_CELLS:
            return None
        return Completions(self.predictor, np.full_like(self.rows.codes[:1], -1))

    @cached_property
    def complete(self) -> Floats:
        """The weighted sum of d dᵀ over the rows that have every answer."""
        rows, products = self.rows, np.zeros(self.predictor.mixing.shape)
        whole = np.delete(np.arange(len(rows.codes)), rows.incomplete)
        for some in np.array_split(whole, len(whole) // WALKERS + 1):
            dummies = self.predictor.dummies(rows.codes[some])
            products += dummies * rows.weights[some] @ dummies.T
        return products


def resample(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Positions, each as often as its weight asks, to within one."""
    ends = np.cumsum(weights, dtype=float)
    return np.searchsorted(ends, (np.arange(count) + rng.random()) * ends[-1] / count)


class Walkers:
    """Rows under Gibbs sampling. Only their `free` answers move, if those are given."""

    def __init__(
        self, predictor: Pairwise, codes: Codes, rng: np.random.Generator, free: Bools | None = None
    ) -> None:
        self.starts, self.rng, self.dummies = predictor.starts, rng, predictor.dummies(codes)
        self.held = None if free is None else np.ascontiguousarray(~free.T, np.float32)

    def walk(
        self, couplings: np.ndarray, unseen: int, seen: int, means: np.ndarray = _NO_MEANS
    ) -> Iterator[np.ndarray]:
        """Their dummies after each of the later sweeps."""
        shape = len(self.starts) - 1, self.dummies.shape[1]
        for sweep in range(unseen + seen):
            with interruptible():
                uniform = self.rng.random(shape, np.float32)
                if self.held is not None:
                    uniform -= self.held
                redraw(couplings, self.starts, self.dummies, uniform, means)
            if sweep >= unseen:
                yield self.dummies


class Batch(NamedTuple):
    """What one task found, independently of the others."""

    sweeps: int
    centre: Floats
    score: Floats
    products: Floats  # the mean of d dᵀ
    codes: Codes  # snapshots of its rows, the first of which is where they began


class Task(NamedTuple):
    centre: Floats
    starts: Codes
    span: int  # the sweeps after which its rows go back to their starts
    walks: int  # how many times they set out
    snapshots: int
    seed: int


def _walk(home: Walkers, responses: Responses, task: Task) -> tuple[Floats, Codes]:
    """The mean of d dᵀ and some snapshots, by Gibbs sampling.

    Rows set out from the data's, and not for so long that they find modes where no data lie.
    """
    predictor, sweeps = responses.predictor, task.span * task.walks
    couplings = predictor.couplings(task.centre).astype(np.float32)
    products, kept, done = np.zeros(couplings.shape), list[Codes](), 0
    for _ in range(task.walks):
        start = next(home.walk(couplings, IMPUTATIONS * bool(len(responses.rows.incomplete)), 1))
        walkers = Walkers(predictor, predictor.codes(start), home.rng)
        for dummies in walkers.walk(couplings, task.span // 3, task.span):
            products, done = products + dummies @ dummies.T, done + 1
            if done * task.snapshots >= (len(kept) + 1) * sweeps:
                kept.append(predictor.codes(dummies))
    return products / (sweeps * len(task.starts)), np.array(kept)


def simulate(responses: Responses, task: Task) -> Batch:
    predictor, rows, rng = responses.predictor, responses.rows, np.random.default_rng(task.seed)
    couplings, sweeps = predictor.couplings(task.centre).astype(np.float32), task.span * task.walks
    home = Walkers(predictor, task.starts, rng, task.starts < 0)
    if anyone := responses.anyone:
        next(home.walk(couplings, IMPUTATIONS, 1))
        products = anyone.products(exact := predictor.couplings(task.centre))
        kept = np.array(np.split(anyone.draw(exact, task.snapshots * WALKERS, rng), task.snapshots))
    else:
        products, kept = _walk(home, responses, task)

    data, count = responses.complete.copy(), -(-sweeps * len(task.starts) // len(rows.codes))
    for first in range(0, len(rows.incomplete), WALKERS):
        some = rows.incomplete[first : first + WALKERS]
        walkers = Walkers(predictor, rows.codes[some], rng, rows.codes[some] < 0)
        weights = (rows.weights[some] / count).astype(np.float32)
        for dummies in walkers.walk(couplings, 4 * IMPUTATIONS, count):
            data += dummies * weights @ dummies.T
    score = predictor.sums(data - rows.weights.sum() * products)
    return Batch(
        sweeps, task.centre, score, products, np.array([predictor.codes(home.dummies), *kept])
    )
