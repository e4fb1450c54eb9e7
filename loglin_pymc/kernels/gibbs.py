"""Cheap moves of one term at a time: its switch, its scale and its coefficients together.

The *anchors* are the columns that the data pin down. They follow the other terms by their
regression under the surrogate, which integrates them out of it. Each other term is rotated so that
its own block of what remains is diagonal. Its Bayes factor at any scale, given the rest, then takes
one pass over its coefficients, and a change takes one row of `coupling` for each.

A batch of such moves is reversible under the surrogate, and the exact likelihood accepts or rejects
it whole.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from .algebra import dot, exp_nonpositive
from .compile import inner, lean
from .state import FLIPPED, OFFERED, Conditionals, Problem, State, Tuning, accept
from .switches import flip
from .target import Target, evaluate, log_prior

_WINDOW = 11.0  # the log scales that these moves visit lie within this of 0
_MOST_NODES = 64
_REJECTED = 0.25  # the share of batches that warm-up aims to have rejected


class _Work(NamedTuple):
    """The moves so far, and what undoes them."""

    rotated: Floats  # the coefficients
    slope: Floats  # of the surrogate in them; for an anchor, its value
    nodes: Floats  # the weights of a grid of scales: under the prior, and given the data
    terms: Ints  # those changed, in order
    flipped: Bools
    old: Floats  # for each change, the coefficients and then the log scale
    sizes: Ints  # how much of `terms` and of `old` is in use
    gain: Floats  # one number: the rise in the surrogate


@lean
def _grid(problem: Problem, state: State, term: int) -> tuple[float, float, int]:
    """The start, step and size of an even grid through the term's log scale, or size 0."""
    first, stop = problem.starts[term], problem.starts[term + 1]
    log_scale = state.log_scales[problem.target.prior.scale_of[first]]
    if not problem.own_scale[term]:
        return log_scale, 0.0, 1
    step = max(min(2.2, 4.4 / math.sqrt(stop - first)), 2 * _WINDOW / (_MOST_NODES - 1))
    low = log_scale - step * math.floor((log_scale + _WINDOW) / step)
    return low, step, int((_WINDOW - low) / step) + 1 if abs(log_scale) < _WINDOW else 0


@lean
def _weigh(problem: Problem, given: Conditionals, state: State, work: _Work, term: int) -> float:
    """The term's log Bayes factor given the others, over its grid of scales. Fills `nodes`."""
    prior, nodes = problem.target.prior, work.nodes
    first, stop = problem.starts[term], problem.starts[term + 1]
    low, step, count = _grid(problem, state, term)
    precision, ratio = prior.precision[first] * math.exp(-low), math.exp(-step)
    for k in range(count):
        nodes[0, k] = prior.hyperprior(prior.shape, low + k * step)[0] if step else 0.0
        nodes[1, k], nodes[2, k], nodes[3, k] = nodes[0, k], precision, 1.0
        precision *= ratio
    for j in range(first, stop):
        data, mean = given.diagonal[j], given.mean[j]
        slope = work.slope[j] + data * work.rotated[j]
        for k in range(count):
            q = nodes[2, k]
            variance = 1 / (data + q)
            nodes[1, k] += (slope * slope + q * mean * (2 * slope - data * mean)) * variance / 2
            nodes[3, k] *= q * variance
        if j + 1 == stop or (j - first) % 8 == 7:  # before the product can underflow
            for k in range(count):
                nodes[1, k] += math.log(nodes[3, k]) / 2
                nodes[3, k] = 1
    log_factor = 0.0
    for side in range(2):
        top, total = -np.inf, 0.0
        for k in range(count):
            top = max(top, nodes[side, k])
        for k in range(count):
            total += exp_nonpositive(nodes[side, k] - top)
            nodes[side, k] = total
        log_factor += (2 * side - 1) * (top + math.log(total))
    state.effort[0] += 150 + count * (40 + stop - first)
    return log_factor


@lean
def _shift(given: Conditionals, state: State, work: _Work, j: int, value: float) -> None:
    change, slope = value - work.rotated[j], work.slope
    work.gain[0] += change * (slope[j] - change * given.diagonal[j] / 2)
    work.rotated[j] = value
    for k in range(len(slope)):
        slope[k] -= change * given.coupling[j, k]
    state.effort[0] += 15 + len(slope) / 6


@lean
def _draw(
    problem: Problem,
    given: Conditionals,
    state: State,
    work: _Work,
    term: int,
    on: int,
    rng: np.random.Generator,
) -> None:
    """Put a term that was just weighed in or out, with a new scale and new coefficients."""
    first, stop = problem.starts[term], problem.starts[term + 1]
    low, step, count = _grid(problem, state, term)
    scale, mark, k = (
        problem.target.prior.scale_of[first],
        rng.random() * work.nodes[on, count - 1],
        0,
    )
    while work.nodes[on, k] < mark:
        k += 1
    for j in range(first, stop):
        work.old[work.sizes[1] + j - first] = work.rotated[j]
        total = given.diagonal[j] + work.nodes[2, k]
        slope = (
            work.slope[j] + given.diagonal[j] * work.rotated[j] + work.nodes[2, k] * given.mean[j]
        )
        value = (slope + math.sqrt(total) * rng.standard_normal()) / total if on else 0.0
        _shift(given, state, work, j, value)
    work.old[work.sizes[1] + stop - first] = state.log_scales[scale]
    state.log_scales[scale] = low + k * step
    flipped = (state.setting.votes[term] >= problem.rules.needed[term]) != on
    if flipped:
        flip(problem.rules, state.setting, given.switch_of[term])
    work.terms[work.sizes[0]], work.flipped[work.sizes[0]] = term, flipped
    work.sizes[0] += 1
    work.sizes[1] += stop - first + 1


@lean
def _undo(problem: Problem, given: Conditionals, state: State, work: _Work, mark: int) -> None:
    """Take back all but the first `mark` changes."""
    while work.sizes[0] > mark:
        work.sizes[0] -= 1
        term = work.terms[work.sizes[0]]
        first, stop = problem.starts[term], problem.starts[term + 1]
        work.sizes[1] -= stop - first + 1
        for j in range(first, stop):
            _shift(given, state, work, j, work.old[work.sizes[1] + j - first])
        state.log_scales[problem.target.prior.scale_of[first]] = work.old[
            work.sizes[1] + stop - first
        ]
        if work.flipped[work.sizes[0]]:
            flip(problem.rules, state.setting, given.switch_of[term])


@lean
def _move(
    problem: Problem, tuning: Tuning, state: State, work: _Work, term: int, rng: np.random.Generator
) -> None:
    """Redraw a term, or try to flip it along with the descendants that need it.

    They enter one by one, each by its own odds given those before it, and leave in reverse. The
    product of the normalising constants on the way makes the acceptance ratio.
    """
    given, setting, below = tuning.conditionals, state.setting, problem.rules.descendants
    switch, was = given.switch_of[term], int(setting.votes[term] >= problem.rules.needed[term])
    if switch >= 0 and setting.parents_off[switch]:
        return
    flipping = switch >= 0 and rng.random() < tuning.attempt[was, switch]
    if not (flipping or was):
        return
    count = below.start[switch + 1] - below.start[switch] if flipping else 0
    if count and not was:  # most often it would set no child free
        children, freed = problem.rules.children, False
        for k in range(children.start[switch], children.start[switch + 1]):
            freed |= setting.parents_off[children.items[k]] == 1
        count *= freed
    if flipping:
        state.tally[OFFERED, switch] += 1
    mark, log_odds = work.sizes[0], 0.0
    for n in range(count + 1):
        place = count - n if was else n  # 0 is the term itself
        child = below.items[below.start[switch] + place - 1] if place else switch
        if place and setting.parents_off[child]:
            continue
        own = given.term_of[child] if place else term
        if not _grid(problem, state, own)[2]:  # its scale is out of reach, so it stays as it is
            if not place or setting.on[child]:
                _undo(problem, given, state, work, mark)
                return
            log_odds += setting.log_off[child]
            continue
        log_factor, on = _weigh(problem, given, state, work, own), 1 - was
        if not flipping:
            on = 1
        elif place:
            odds = setting.log_on[child] - setting.log_off[child] + log_factor
            total = max(odds, 0.0) + math.log1p(math.exp(-abs(odds)))
            log_odds += setting.log_off[child] + total
            on = int(not was and rng.random() < math.exp(odds - total))
            if not on and not setting.on[child]:
                continue
        else:
            log_odds += setting.log_on[switch] - setting.log_off[switch] + log_factor
            log_odds += math.log(tuning.attempt[1, switch] / tuning.attempt[0, switch])
            if was or not count:  # all is weighed, so a rejection need not be drawn and undone
                flipping = False
                if not accept(-log_odds if was else log_odds, rng):
                    _undo(problem, given, state, work, mark)
                    return
        _draw(problem, given, state, work, own, on, rng)
    if flipping and not accept(log_odds, rng):
        _undo(problem, given, state, work, mark)


@inner
def _correct(
    target: Target, starts: Ints, rotation: Floats, state: State, work: _Work, anchors: Ints
) -> tuple[Floats, float, float]:
    """The coefficients after a batch, their log likelihood, and the surrogate's error."""
    beta, prior = state.beta.copy(), target.prior
    for n in range(work.sizes[0]):
        first, stop = starts[work.terms[n]], starts[work.terms[n] + 1]
        beta[first:stop] = 0.0
        for j in range(first, stop):
            for k in range(stop - first):
                beta[first + k] += work.rotated[j] * rotation[j, k]
    before, after, unused = np.empty(len(anchors)), np.empty(len(anchors)), np.zeros(len(anchors))
    for j in range(len(anchors)):
        before[j], after[j] = beta[anchors[j]], work.slope[anchors[j]]
        beta[anchors[j]] = after[j]
    log_likelihood = evaluate(target, np.arange(len(beta)), beta, unused[:0])[0]
    error = log_likelihood - state.log_likelihood[0] - work.gain[0]
    error += log_prior(prior, anchors, after, state.log_scales, unused)
    error -= log_prior(prior, anchors, before, state.log_scales, unused)
    state.effort[0] += target.cost
    return beta, log_likelihood, error


@inner
def gibbs(
    problem: Problem,
    tuning: Tuning,
    state: State,
    passes: int,
    learning: float,
    exact: bool,
    rng: np.random.Generator,
) -> None:
    """Visit every term but the anchors, in batches that `learning` may resize."""
    given, width, room = tuning.conditionals, len(state.beta), tuning.conditionals.room
    work = _Work(
        np.zeros(width),
        given.slope.copy(),
        np.empty((4, _MOST_NODES)),
        np.empty(room, np.int64),
        np.empty(room, np.bool_),
        np.empty(room),
        np.zeros(2, np.int64),
        np.zeros(1),
    )
    votes, needed = state.setting.votes, problem.rules.needed
    for term in given.visits:
        first, stop = problem.starts[term], problem.starts[term + 1]
        if votes[term] >= needed[term]:
            for j in range(first, stop):
                _shift(
                    given,
                    state,
                    work,
                    j,
                    dot(given.rotation[j], state.beta[first:stop], stop - first),
                )
    anchors, count = np.empty(len(given.anchors), np.int64), 0
    for j in given.anchors:
        if votes[problem.term_of[j]] >= needed[problem.term_of[j]]:
            anchors[count], work.slope[j] = j, state.beta[j]
            count += 1

    visits, target = len(given.visits), problem.target
    for _ in range(passes):
        start, load = 0, rng.random()
        while start < visits:
            stop = start + 1
            load += state.risk[given.visits[start]]
            while stop < visits and load + state.risk[given.visits[stop]] < 1:
                load, stop = load + state.risk[given.visits[stop]], stop + 1
            work.gain[0], work.sizes[0], work.sizes[1], load = 0.0, 0, 0, 0.0
            backwards = rng.random() < 0.5  # which makes the batch reversible
            for n in range(start, stop):
                _move(
                    problem,
                    tuning,
                    state,
                    work,
                    given.visits[start + stop - 1 - n if backwards else n],
                    rng,
                )
            start = stop
            if not work.sizes[0]:
                continue
            beta, log_likelihood, error = _correct(
                target, problem.starts, given.rotation, state, work, anchors[:count]
            )
            accepted = not exact or accept(error, rng)
            change = math.exp(
                learning * (1 - _REJECTED - (math.exp(min(error, 0.0)) if error < np.inf else 0.0))
            )
            for n in range(work.sizes[0]):
                state.risk[work.terms[n]] = min(max(state.risk[work.terms[n]] * change, 0.01), 1.0)
                if accepted and work.flipped[n]:
                    state.tally[FLIPPED, given.switch_of[work.terms[n]]] += 1
            if accepted:
                state.log_likelihood[0] = log_likelihood
                for j in range(width):
                    state.beta[j] = beta[j]
            else:
                _undo(problem, given, state, work, 0)
