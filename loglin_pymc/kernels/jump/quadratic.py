"""The chain over models under a quadratic log likelihood, which is never evaluated or factorised.

The one-term moves are exact there, but for two things. They hold the anchors' prior at fixed
scales, and they leave out the binomial form of the sparse cells. So those accept or reject each
batch of them.
"""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from ..algebra import add_multiple, exp_nonpositive, factor_row, solve, solve_transposed
from ..compile import inner, kernel, lean
from ..records import record
from ..switches import draw_rates
from ..target import CompiledPrior
from .one_term import (
    BATCH,
    NOW,
    Work,
    checkpoint,
    enter,
    leave,
    move_term,
    shuffle,
    swap_terms,
    undo,
)
from .state import Conditionals, Problem, State, accept
from .sweeps import Trace, keep
from .within import move_scales

_TERMS = 8  # in a batch
_WALKS = 24  # of sparse cells, in a sweep


@record
class PriorAlone(NamedTuple):
    """All that the moves read of a `Target`."""

    prior: CompiledPrior


@record
class Quadratic(NamedTuple):
    """All that they read of a `Tuning`, and what the anchors and the sparse cells need.

    The changes in those cells' log odds follow the terms as the anchors do, in further columns of
    `conditionals`.
    """

    conditionals: Conditionals
    attempt: Floats
    rescaling: Floats
    partners: Ints  # by term, one whose place it may take, or -1
    precision: Floats  # of the anchors given the other terms, as `conditionals` has it
    assumed: Floats  # the part of its diagonal that is their prior's
    expected: Floats  # by sparse cell, its count where the quadratic was fitted
    trials: Floats  # of its binomial
    log_odds: Floats  # of a trial, where the quadratic was fitted
    curvature: Floats  # of the quadratic in those log odds
    loadings: Floats  # by anchor and cell, the slope of the log odds
    steps: Floats  # by cell and rotated column, for its random walk
    responses: np.ndarray  # of the slopes to those steps: by cell, and by each term that it moves


@record
class _Anchors(NamedTuple):
    offsets: Floats  # from where `Work` has them
    shifts: Floats  # what those add to the log odds of each sparse cell
    excess: Floats  # of their precision over the assumed


@inner
def _softplus(x: float) -> float:
    """log(1 + eˣ), by the series of artanh. Unlike the C library's, a loop over it vectorises."""
    small = exp_nonpositive(-abs(x))
    z, series = small / (2 + small), 0.0
    for power in range(21, 0, -2):
        series = series * z * z + 2 / power
    return (x if x > 0 else 0.0) + z * series


@lean
def _skew(tuning: Quadratic, work: Work, shifts: Floats) -> float:
    """The sparse cells' binomial log likelihood, less its quadratic."""
    total, changes = 0.0, work.slope[NOW, len(work.change) - len(shifts) :]
    for c in range(len(shifts)):
        u = changes[c] + shifts[c]
        total += u * (tuning.expected[c] + tuning.curvature[c] * u / 2)
        total -= tuning.trials[c] * _softplus(tuning.log_odds[c] + u)
    return total


@lean
def _place(tuning: Quadratic, anchors: _Anchors, work: Work) -> float:
    """Bring the shifts up to date with the offsets. Returns the skew."""
    shifts = anchors.shifts
    for c in range(len(shifts)):
        shifts[c] = 0.0
    for k in range(len(anchors.offsets)):
        add_multiple(shifts, anchors.offsets[k], tuning.loadings[k], len(shifts))
    return _skew(tuning, work, shifts)


@inner
def _draw_anchors(
    prior: CompiledPrior, tuning: Quadratic, state: State, work: Work, rng: np.random.Generator
) -> _Anchors:
    """By elliptical slice sampling (Murray, Adams and MacKay 2010), about their normal law."""
    columns, root = tuning.conditionals.anchors, tuning.precision.copy()
    size = len(columns)
    offsets, excess, mean, noise = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for k, j in enumerate(columns):
        excess[k] = prior.precision[j] * math.exp(-state.log_scales[prior.scale_of[j]])
        excess[k] -= tuning.assumed[k]
        root[k, k] += excess[k]
        offsets[k], mean[k] = state.beta[j] - work.slope[NOW, j], -excess[k] * work.slope[NOW, j]
        noise[k] = rng.standard_normal()
        factor_row(root, k)
    solve(root, mean, size)
    solve_transposed(root, mean, size)
    solve_transposed(root, noise, size)

    anchors, old = _Anchors(offsets, np.empty(len(tuning.expected)), excess), offsets.copy()
    level = _place(tuning, anchors, work) - rng.standard_exponential()
    high = angle = 2 * math.pi * rng.random()
    low = high - 2 * math.pi
    while True:
        for k in range(size):
            offsets[k] = mean[k] + (old[k] - mean[k]) * math.cos(angle) + noise[k] * math.sin(angle)
        if _place(tuning, anchors, work) > level or high - low < 1e-9:
            return anchors
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()


@lean
def _move_cell(
    problem: Problem, tuning: Quadratic, state: State, work: Work, c: int, rng: np.random.Generator
) -> float:
    """A random walk of a sparse cell's count, whose tail the quadratic would seldom propose.

    Returns the change in the log density under the quadratic.
    """
    given, prior, direction = tuning.conditionals, problem.target.prior, tuning.steps[c]
    step, gain, moved = rng.standard_normal(), 0.0, 0
    for term in given.visits:
        first, stop = problem.starts[term], problem.starts[term + 1]
        moved += direction[first] != 0
        if not direction[first] or state.setting.votes[term] < problem.rules.needed[term]:
            continue
        q = prior.precision[first] * math.exp(-state.log_scales[prior.scale_of[first]])
        for j in range(first, stop):
            change = step * direction[j]
            slope = work.slope[NOW, j] - q * work.rotated[NOW, j]
            gain += change * (slope - change * (given.diagonal[j] + q) / 2)
            work.rotated[NOW, j] += change
        response, slopes = tuning.responses[c, moved - 1], work.slope[NOW]
        for k in range(len(slopes)):
            slopes[k] -= step * response[k]
    return gain


@lean
def _correction(tuning: Quadratic, anchors: _Anchors, work: Work) -> float:
    """The part of the log density that the moves leave out."""
    value = _skew(tuning, work, anchors.shifts)
    for k, j in enumerate(tuning.conditionals.anchors):
        value -= anchors.excess[k] * (work.slope[NOW, j] + anchors.offsets[k]) ** 2 / 2
    return value


@inner
def _visit(
    problem: Problem,
    tuning: Quadratic,
    state: State,
    work: Work,
    term: int,
    rng: np.random.Generator,
) -> None:
    """A swap on each side of the term's own move, which keeps the three reversible."""
    for n in range(3):
        if n == 1:
            move_term(problem, tuning, state, work, term, rng)  # type: ignore[arg-type]
        elif tuning.partners[term] >= 0 and rng.random() < 0.75:
            swap_terms(problem, tuning.conditionals, state, work, term, tuning.partners[term], rng)


@kernel
def sweep_quadratic(
    problem: Problem,
    tuning: Quadratic,
    state: State,
    work: Work,
    trace: Trace,
    thin: int,
    rng: np.random.Generator,
    halt: Bools,
) -> None:
    """Fill `trace`, with `thin` sweeps a row, unless another thread sets `halt`."""
    given, beta, starts = tuning.conditionals, state.beta, problem.starts
    enter(starts, given, beta, work)
    visits, batches = given.visits.copy(), -(-len(given.visits) // _TERMS)
    for row in range(len(trace.beta)):
        anchors = _draw_anchors(problem.target.prior, tuning, state, work, rng)
        old = _correction(tuning, anchors, work)
        for _ in range(thin):
            if halt[0]:
                return
            draw_rates(problem.rules, state.setting, rng)
            shuffle(visits, rng)  # a random order makes each batch reversible
            for n in range(batches + min(len(tuning.steps), _WALKS)):
                checkpoint(state, work, BATCH)
                gain = 0.0
                if n < batches:
                    for term in visits[n * _TERMS : (n + 1) * _TERMS]:
                        _visit(problem, tuning, state, work, term, rng)
                else:  # the first cells have the longest tails
                    cell = int(len(tuning.steps) * rng.random() ** 2)
                    gain = _move_cell(problem, tuning, state, work, cell, rng)
                new = _correction(tuning, anchors, work)
                if accept(gain + new - old, rng):
                    old = new
                else:
                    undo(problem, state, work, BATCH)
        for term in visits:
            leave(starts, given, work, term, beta)
        for k, j in enumerate(given.anchors):
            beta[j] = work.slope[NOW, j] + anchors.offsets[k]
        move_scales(problem, tuning.rescaling, state, rng)
        keep(state, trace, row)
