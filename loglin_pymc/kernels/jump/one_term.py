"""Cheap moves of one term at a time: its switch, its scale and its coefficients together.

The anchors follow the other terms by their regression under the surrogate, which integrates them
out of it. Each other term is rotated so that its own block of what remains is diagonal, which needs
one prior variance for the whole term. Its Bayes factor at any scale, given the rest, then takes one
pass over its coefficients, and a change takes one row of `coupling` for each.
"""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from ..algebra import add_multiple, dot, exp_nonpositive
from ..compile import inner, kernel, lean
from ..records import record
from ..switches import flip
from .state import OFFERED, Conditionals, Problem, State, Tuning, accept

_WINDOW = 11.0  # the log scales that these moves visit lie within this of 0

NOW, BATCH, FAMILY = range(3)  # the moves so far, and two points to which they may be undone
_PRECISION, _CHANCE, _BASE = range(3)


@record
class Work(NamedTuple):
    rotated: Floats  # the coefficients, at each of the three points
    slope: Floats  # of the surrogate in them; for an anchor, its conditional mean
    gain: Floats  # the rise in the surrogate
    log_scales: Floats
    on: Bools
    lowest: Floats  # by term, where its grid of log scales starts
    grids: Floats  # by term and node: precision, prior chance, and log weight at slope 0
    weights: Floats  # by node, given the data, for the term that was last weighed
    change: Floats  # of one term's coefficients

    @classmethod
    def empty(cls, given: Conditionals, state: State) -> "Work":
        terms, nodes, width = len(given.nodes), given.nodes.max(), len(given.slope)
        return cls(
            np.zeros((3, width)),
            np.zeros((3, width)),
            np.zeros(3),
            np.zeros((3, len(state.log_scales))),
            np.zeros((3, len(state.setting.on)), bool),
            np.full(terms, np.nan),
            np.zeros((terms, 3, nodes)),
            np.zeros(nodes),
            np.zeros(width),
        )


@inner
def _lay_grid(
    problem: Problem, given: Conditionals, work: Work, term: int, lowest: float, step: float
) -> None:
    prior, grid, count = problem.target.prior, work.grids[term], given.nodes[term]
    first, stop, total = problem.starts[term], problem.starts[term + 1], 0.0
    for k in range(count):
        grid[_BASE, k] = prior.hyperprior(prior.shape, lowest + k * step)[0] if count > 1 else 0.0
        grid[_CHANCE, k] = math.exp(grid[_BASE, k])
        total += grid[_CHANCE, k]
    for k in range(count):
        grid[_PRECISION, k] = q = prior.precision[first] * math.exp(-lowest - k * step)
        grid[_CHANCE, k] /= total
        product = 1 / (total * total)
        for j in range(first, stop):
            product *= q / (q + given.diagonal[j])
            if product < 1e-100 or j + 1 == stop:
                grid[_BASE, k] += math.log(product) / 2
                product = 1.0
    work.lowest[term] = lowest


@lean
def _on_grid(problem: Problem, given: Conditionals, state: State, work: Work, term: int) -> bool:
    """Have an even grid ready that passes through the term's log scale, unless out of reach."""
    lowest = state.log_scales[problem.target.prior.scale_of[problem.starts[term]]]
    step = 2 * _WINDOW / given.nodes[term]
    if given.nodes[term] > 1:
        if not -_WINDOW <= lowest < _WINDOW:
            return False
        lowest -= step * math.floor((lowest + _WINDOW) / step)
    if not abs(lowest - work.lowest[term]) < 1e-10:
        _lay_grid(problem, given, work, term, lowest, step)
    return True


@lean
def _weigh(problem: Problem, given: Conditionals, state: State, work: Work, term: int) -> float:
    """The term's log Bayes factor given the others, over its grid of scales. Fills `weights`."""
    first, stop = problem.starts[term], problem.starts[term + 1]
    grids, weights, count = work.grids, work.weights, given.nodes[term]
    for k in range(count):
        weights[k] = grids[term, _BASE, k]
    for j in range(first, stop):
        data, mean = given.diagonal[j], given.mean[j]
        slope = work.slope[NOW, j] + data * work.rotated[NOW, j]
        square, shift = slope * slope / 2, mean * (slope - data * mean / 2)
        for k in range(count):
            q = grids[term, _PRECISION, k]
            weights[k] += (square + q * shift) / (data + q)
    state.effort[0] += 40 + count * (4 + (stop - first) / 2)
    top, total = weights[0], 0.0
    if count == 1:
        return top
    for k in range(count):
        top = max(top, weights[k])
    for k in range(count):
        weights[k] = exp_nonpositive(weights[k] - top)
        total += weights[k]
    for k in range(count):
        weights[k] /= total
    return top + math.log(total)


@kernel
def carry(coupling: np.ndarray, change: Floats, first: int, stop: int, slope: Floats) -> None:
    """Bring `slope` up to date with a change in some coefficients, four rows at a time."""
    while first + 4 <= stop:
        a, b = np.float32(change[first]), np.float32(change[first + 1])
        c, d = np.float32(change[first + 2]), np.float32(change[first + 3])
        w, x, y, z = coupling[first], coupling[first + 1], coupling[first + 2], coupling[first + 3]
        for k in range(len(slope)):
            slope[k] -= a * w[k] + b * x[k] + c * y[k] + d * z[k]
        first += 4
    for j in range(first, stop):
        value, row = change[j], coupling[j]
        for k in range(len(slope)):
            slope[k] -= value * row[k]


@lean
def _draw(
    problem: Problem,
    given: Conditionals,
    state: State,
    work: Work,
    term: int,
    on: int,
    rng: np.random.Generator,
) -> float:
    """Put a term that was just weighed in or out, with a new scale and new coefficients.

    Returns the change in the model's log prior.
    """
    first, stop, count, k = problem.starts[term], problem.starts[term + 1], given.nodes[term], 0
    was, scale = (
        state.setting.votes[term] >= problem.rules.needed[term],
        problem.target.prior.scale_of[first],
    )
    fresh, kept, old_q = 1.0, 0.0, 0.0
    if was and state.load[term] > 1:  # too much for one batch, so it keeps some of its residuals
        fresh, kept = math.sqrt(1 / state.load[term]), math.sqrt(1 - 1 / state.load[term])
        old_q = problem.target.prior.precision[first] * math.exp(-state.log_scales[scale])
    if count > 1:
        mark = rng.random()
        for node in range(count - 1):
            mark -= work.weights[node] if on else work.grids[term, _CHANCE, node]
            k += mark > 0
        state.log_scales[scale] = work.lowest[term] + k * 2 * _WINDOW / count
    q = work.grids[term, _PRECISION, k]
    for j in range(first, stop):
        data, slope, old = given.diagonal[j], work.slope[NOW, j], work.rotated[NOW, j]
        value = 0.0
        if on:
            z = fresh * rng.standard_normal()
            if kept:
                z += kept * (old_q * (old - given.mean[j]) - slope) / math.sqrt(data + old_q)
            value = (slope + data * old + q * given.mean[j] + math.sqrt(data + q) * z) / (data + q)
        work.rotated[NOW, j], work.change[j] = value, value - old
        work.gain[NOW] += (value - old) * (slope - (value - old) * data / 2)
    carry(given.coupling, work.change, first, stop, work.slope[NOW])
    state.effort[0] += 40 + (stop - first) * (15 + len(work.change) / 8)
    return flip(problem.rules, state.setting, given.switch_of[term]) if was != on else 0.0


@lean
def _copy(work: Work, source: int, target: int) -> None:
    work.gain[target] = work.gain[source]
    for j in range(len(work.change)):
        work.rotated[target, j] = work.rotated[source, j]
    for j in range(len(work.change)):
        work.slope[target, j] = work.slope[source, j]


@lean
def checkpoint(state: State, work: Work, point: int) -> None:
    _copy(work, NOW, point)
    for g in range(len(state.log_scales)):
        work.log_scales[point, g] = state.log_scales[g]
    for switch in range(len(state.setting.on)):
        work.on[point, switch] = state.setting.on[switch]


@lean
def undo(problem: Problem, state: State, work: Work, point: int) -> None:
    _copy(work, point, NOW)
    for g in range(len(state.log_scales)):
        state.log_scales[g] = work.log_scales[point, g]
    for switch in range(len(state.setting.on)):
        if state.setting.on[switch] != work.on[point, switch]:
            flip(problem.rules, state.setting, switch)


@inner
def move_term(
    problem: Problem, tuning: Tuning, state: State, work: Work, term: int, rng: np.random.Generator
) -> None:
    """Try to flip a term, or else redraw it if it is in. Most visits find nothing to do."""
    switch, setting = tuning.conditionals.switch_of[term], state.setting
    if switch < 0 or not setting.parents_off[switch]:
        was = int(setting.votes[term] >= problem.rules.needed[term])
        flipping = switch >= 0 and rng.random() < tuning.attempt[was, switch]
        if flipping or was:
            _move_family(problem, tuning, state, work, term, was, flipping, rng)


@lean
def _move_family(
    problem: Problem,
    tuning: Tuning,
    state: State,
    work: Work,
    term: int,
    was: int,
    flipping: bool,
    rng: np.random.Generator,
) -> None:
    """Redraw a term, or try to flip it along with the descendants that need it.

    They enter one by one, each by its own odds given those before it, and leave in reverse. The
    product of the normalising constants on the way makes the acceptance ratio.
    """
    given, setting, below = tuning.conditionals, state.setting, problem.rules.descendants
    switch = given.switch_of[term]
    count = below.start[switch + 1] - below.start[switch] if flipping else 0
    if count and not was:  # most often it would set no child free
        children, freed = problem.rules.children, False
        for k in range(children.start[switch], children.start[switch + 1]):
            freed |= setting.parents_off[children.items[k]] == 1
        count *= freed
    if flipping:
        state.tally[OFFERED, switch] += 1
    log_odds, drawn = 0.0, False
    for n in range(count + 1):
        place = count - n if was else n  # 0 is the term itself
        child = below.items[below.start[switch] + place - 1] if place else switch
        if place and setting.parents_off[child]:
            continue
        own = given.term_of[child] if place else term
        if not _on_grid(problem, given, state, work, own):  # so it stays as it is
            log_odds += setting.log_off[child] if place and not setting.on[child] else -np.inf
            if log_odds == -np.inf:
                flipping = drawn
                break
            continue
        log_factor, on = _weigh(problem, given, state, work, own), 1 - was
        if not flipping:
            on = 1
        elif place:
            odds = setting.log_on[child] - setting.log_off[child] + log_factor
            total = max(odds, 0.0) + math.log(1 + math.exp(-abs(odds)))
            log_odds += setting.log_off[child] + total
            on = int(not was and rng.random() < math.exp(odds - total))
            if not on and not setting.on[child]:
                continue
        else:
            log_odds += setting.log_on[switch] - setting.log_off[switch] + log_factor
            log_odds += math.log(tuning.attempt[1, switch] / tuning.attempt[0, switch])
            if was or not count:  # all is weighed, so a rejection need not be drawn and undone
                if not accept(-log_odds if was else log_odds, rng):
                    log_odds = -np.inf
                    break
                flipping = False
        if flipping and not drawn:
            checkpoint(state, work, FAMILY)
        drawn = True
        _draw(problem, given, state, work, own, on, rng)
    if flipping and drawn and not accept(log_odds, rng):
        undo(problem, state, work, FAMILY)


@inner
def swap_terms(
    problem: Problem,
    given: Conditionals,
    state: State,
    work: Work,
    term: int,
    partner: int,
    rng: np.random.Generator,
) -> None:
    """If just one of a term and its partner is in, try the other in its place."""
    setting = state.setting
    pair = (term, partner) if setting.on[given.switch_of[term]] else (partner, term)
    leaving, entering = given.switch_of[pair[0]], given.switch_of[pair[1]]
    if setting.on[leaving] == setting.on[entering] or setting.children_on[leaving]:
        return
    checkpoint(state, work, FAMILY)
    log_odds = 0.0
    for on, own in enumerate(pair):
        if setting.parents_off[entering] or not _on_grid(problem, given, state, work, own):
            log_odds = -np.inf
            break
        log_odds += (2 * on - 1) * _weigh(problem, given, state, work, own)
        log_odds += _draw(problem, given, state, work, own, on, rng)
    if not accept(log_odds, rng):
        undo(problem, state, work, FAMILY)


@inner
def enter(starts: Ints, given: Conditionals, beta: Floats, work: Work) -> None:
    """Set `work` to these coefficients."""
    for j in range(len(given.slope)):
        work.slope[NOW, j] = given.slope[j]
    for term in given.visits:
        first, stop, used = starts[term], starts[term + 1], False
        for j in range(first, stop):
            used |= beta[j] != 0
        for j in range(first, stop):
            value = dot(given.rotation[j], beta[first:stop], stop - first) if used else 0.0
            work.rotated[NOW, j] = value
        if used:
            carry(given.coupling, work.rotated[NOW], first, stop, work.slope[NOW])


@lean
def leave(starts: Ints, given: Conditionals, work: Work, term: int, beta: Floats) -> None:
    """Write a term's coefficients back into `beta`."""
    first, stop = starts[term], starts[term + 1]
    for k in range(first, stop):
        beta[k] = 0.0
    for j in range(first, stop):
        add_multiple(beta[first:stop], work.rotated[NOW, j], given.rotation[j], stop - first)


@lean
def shuffle(terms: Ints, rng: np.random.Generator) -> None:
    """`rng.shuffle` is slow to compile, and to run."""
    for i in range(len(terms)):
        k = int(rng.random() * (i + 1))
        terms[i], terms[k] = terms[k], terms[i]
