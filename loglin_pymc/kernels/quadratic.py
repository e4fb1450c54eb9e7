"""The chain over models under a quadratic log likelihood, which is never evaluated or factorised.

The `moves` are exact there, but for one thing: they hold the anchors' prior at fixed
scales. So the anchors' true prior accepts or rejects each batch of them.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats
from .algebra import factor_row, solve, solve_transposed
from .compile import inner, kernel
from .moves import BATCH, NOW, Work, checkpoint, enter, leave, move_term, shuffle, undo
from .records import record
from .state import Conditionals, Problem, State, accept
from .sweeps import Trace, keep, move_scales
from .switches import draw_rates
from .target import CompiledPrior

_TERMS = 8  # in a batch


@record
class PriorAlone(NamedTuple):
    """All that the moves read of a `Target`."""

    prior: CompiledPrior


@record
class Quadratic(NamedTuple):
    """All that they read of a `Tuning`, and what the anchors need."""

    conditionals: Conditionals
    attempt: Floats
    rescaling: Floats
    precision: Floats  # of the anchors given the other terms, as `conditionals` has it
    assumed: Floats  # the part of its diagonal that is their prior's


@inner
def _draw_anchors(
    prior: CompiledPrior, tuning: Quadratic, state: State, work: Work, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """How far they are from where `work` has them, and how their precision exceeds the assumed."""
    anchors, root = tuning.conditionals.anchors, tuning.precision.copy()
    offsets, excess = np.empty(len(anchors)), np.empty(len(anchors))
    for k, j in enumerate(anchors):
        excess[k] = prior.precision[j] * math.exp(-state.log_scales[prior.scale_of[j]])
        excess[k] -= tuning.assumed[k]
        root[k, k] += excess[k]
        offsets[k] = -excess[k] * work.slope[NOW, j]
        factor_row(root, k)
    solve(root, offsets, len(anchors))
    for k in range(len(anchors)):
        offsets[k] += rng.standard_normal()
    solve_transposed(root, offsets, len(anchors))
    return offsets, excess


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
    visits = given.visits.copy()
    for row in range(len(trace.beta)):
        offsets, excess = _draw_anchors(problem.target.prior, tuning, state, work, rng)
        for _ in range(thin):
            if halt[0]:
                return
            draw_rates(problem.rules, state.setting, rng)
            shuffle(visits, rng)  # a random order makes each batch reversible
            for start in range(0, len(visits), _TERMS):
                checkpoint(state, work, BATCH)
                for term in visits[start : start + _TERMS]:
                    move_term(problem, tuning, state, work, term, rng)  # type: ignore[arg-type]
                error = 0.0
                for k, j in enumerate(given.anchors):
                    old, new = work.slope[BATCH, j] + offsets[k], work.slope[NOW, j] + offsets[k]
                    error -= excess[k] * (new * new - old * old) / 2
                if not accept(error, rng):
                    undo(problem, state, work, BATCH)
        for term in visits:
            leave(starts, given, work, term, beta)
        for k, j in enumerate(given.anchors):
            beta[j] = work.slope[NOW, j] + offsets[k]
        move_scales(problem, tuning.rescaling, state, rng)
        keep(state, trace, row)
