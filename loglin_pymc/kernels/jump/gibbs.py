"""A Gibbs scan over the terms, in batches.

A batch of one-term moves is reversible under the surrogate, and the exact likelihood accepts or
rejects it whole. A batch is full when its terms' loads add up to 1.
"""

import math

import numpy as np

from ...arrays import Bools, Floats, Ints
from ..compile import inner
from ..target import evaluate, every
from .one_term import BATCH, NOW, Work, checkpoint, leave, move_term, shuffle, swap_terms, undo
from .state import FLIPPED, Conditionals, Problem, State, Tuning, accept, linkage

_SHUFFLED = 0.25  # the share of sweeps that change the order of the visits


@inner
def _correct(
    problem: Problem,
    given: Conditionals,
    state: State,
    work: Work,
    precision: Floats,
    anchors: Ints,
    changed: Bools,
) -> tuple[Floats, float, float]:
    """The coefficients after a batch, their log likelihood, and the surrogate's error."""
    beta, target, error, some = state.beta.copy(), problem.target, -work.gain[NOW], False
    for term in given.visits:
        first = problem.starts[term]
        changed[term] = work.rotated[NOW, first] != work.rotated[BATCH, first]
        if changed[term]:
            leave(problem.starts, given, work, term, beta)
            some = True
    if not some:
        return beta, state.log_likelihood[0], 0.0
    for j in anchors:
        step = work.slope[NOW, j] - work.slope[BATCH, j]
        error -= precision[j] * step * (beta[j] - target.prior.mean[j] + step / 2)
        beta[j] += step
    if len(target.prior.covariance):
        error += linkage(target.prior, anchors, beta) - linkage(target.prior, anchors, state.beta)
    log_likelihood = evaluate(target, every(len(beta)), beta, beta[:0])[0]
    state.effort[0] += target.cost + 300 + 2 * len(beta)
    return beta, log_likelihood, error + log_likelihood - state.log_likelihood[0]


@inner
def gibbs(
    problem: Problem,
    tuning: Tuning,
    state: State,
    work: Work,
    precision: Floats,
    anchors: Ints,
    visits: Ints,
    learning: float,
    exact: bool,
    rng: np.random.Generator,
) -> None:
    """Make the `visits`, in batches that `learning` may resize. The `anchors` follow."""
    given, changed = tuning.conditionals, np.empty(len(state.load), np.bool_)
    if rng.random() < _SHUFFLED:
        shuffle(visits, rng)  # so that a term that sticks does not hold the same others back
    start, filled = 0, rng.random()
    while start < len(visits):
        stop = start + 1
        filled += state.load[visits[start]]
        while stop < len(visits) and filled + state.load[visits[stop]] < 1:
            filled, stop = filled + state.load[visits[stop]], stop + 1
        work.gain[NOW] = filled = 0.0
        checkpoint(state, work, BATCH)
        backwards = rng.random() < 0.5  # which makes the batch reversible
        for n in range(start, stop):
            term = visits[start + stop - 1 - n if backwards else n]
            partner = tuning.schedule.partners[term]
            if partner >= 0 and rng.random() < 0.5:
                swap_terms(problem, tuning.conditionals, state, work, term, partner, rng)
            else:
                move_term(problem, tuning, state, work, term, rng)
        start = stop
        beta, log_likelihood, error = _correct(
            problem, given, state, work, precision, anchors, changed
        )
        if learning:
            chance = math.exp(min(error, 0.0)) if error < np.inf else 0.0
            factor = math.exp(learning * (1 - tuning.schedule.rejected - chance))
            for term in given.visits:
                if changed[term]:
                    most = max((problem.starts[term + 1] - problem.starts[term]) / 16, 1.0)
                    state.load[term] = min(max(state.load[term] * factor, 1e-4), most)
        if not exact or accept(error, rng):
            state.log_likelihood[0] = log_likelihood
            for j in range(len(beta)):
                state.beta[j] = beta[j]
            for switch in range(len(state.setting.on)):
                state.tally[FLIPPED, switch] += state.setting.on[switch] != work.on[BATCH, switch]
        else:
            undo(problem, state, work, BATCH)
