"""The Markov chain over models, coefficients, scales and rates of inclusion."""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from ..algebra import dot, multiply_transposed, solve, solve_transposed
from ..compile import inlined, inner, kernel, lean
from .gibbs import gibbs
from .jumps import commit, jumps, move_within
from .leapfrog import Metric
from .moves import NOW, Work, enter
from ..records import record
from .state import ANCHORS, FREE_OFF, FREE_ON, TERM, WEAK, WHOLE, Problem, State, Tuning, accept
from ..surrogate import Gaussian, extend
from ..switches import draw_rates
from ..target import evaluate, every

_STUBBORN = 3.0  # the risk of a term whose coefficients `gibbs` can hardly renew
_ITERATIONS, _STRIDES = 3, 3


@record
class Trace(NamedTuple):
    on: Bools
    beta: Floats
    log_scales: Floats
    log_likelihood: Floats


@lean
def _cauchy(rng: np.random.Generator) -> float:
    """Steps of this law suit any hyperprior."""
    return math.tan(math.pi * rng.random())


@inner
def move_scales(problem: Problem, chances: Floats, state: State, rng: np.random.Generator) -> None:
    """A random walk on each log scale, given the coefficients."""
    prior, votes, needed = problem.target.prior, state.setting.votes, problem.rules.needed
    sizes, squares = np.zeros(prior.scales), np.zeros(prior.scales)
    for j, term in enumerate(problem.term_of):
        if votes[term] >= needed[term]:
            deviation = state.beta[j] - prior.mean[j]
            sizes[prior.scale_of[j]] += 1
            squares[prior.scale_of[j]] += deviation * deviation * prior.precision[j]
    for g in range(1, prior.scales):
        if rng.random() >= chances[g]:
            continue
        state.effort[0] += 150
        proposed, value = state.log_scales[g], -np.inf
        for _ in range(3 if sizes[g] else 2):  # the first turn only evaluates the current scale
            trial = prior.hyperprior(prior.shape, proposed)[0]
            if sizes[g]:
                trial -= (sizes[g] * proposed + squares[g] * math.exp(-proposed)) / 2
            if accept(trial - value, rng):
                state.log_scales[g], value = proposed, trial
            step = _cauchy(rng) * 1.5 / math.sqrt(sizes[g] / 2 + 0.2)
            proposed = state.log_scales[g] + step


@lean
def _columns_in(problem: Problem, state: State, among: Ints, found: Ints, precision: Floats) -> int:
    """List those of some columns that the model has, note their `precision`, and count them."""
    prior, count, scale, factor = problem.target.prior, 0, -1, 1.0
    for column in among:
        term = problem.term_of[column]
        if state.setting.votes[term] >= problem.rules.needed[term]:
            if prior.scale_of[column] != scale:
                scale = prior.scale_of[column]
                factor = math.exp(-min(max(state.log_scales[scale], -300.0), 300.0))
            found[count], precision[column] = column, prior.precision[column] * factor
            count += 1
    return count


@inlined
def _move_alone(
    problem: Problem,
    state: State,
    room: Gaussian,
    term: int,
    learning: float,
    rng: np.random.Generator,
) -> None:
    """A Hamiltonian move of one term, and a random walk of its scale that stretches it too.

    It is no anchor, so its prior makes it about spherical.
    """
    own = every(len(state.beta))[problem.starts[term] : problem.starts[term + 1]]
    state.size[0], total = _columns_in(problem, state, own, room.columns, room.precision), 0.0
    for j in own:
        total += room.surrogate.information[j, j] + room.precision[j]
    widths = np.full(problem.target.nuisance.shape[1], math.sqrt(len(own) / total))
    move_within(problem, state, room, Metric(own, widths, np.empty((0, 0))), TERM, learning, rng)
    prior = problem.target.prior
    for _ in range(4 * problem.own_scale[term]):
        scale, step = prior.scale_of[own[0]], 5 * _cauchy(rng) / math.sqrt(len(own))
        old, beta, factor = state.log_scales[scale], state.beta.copy(), math.exp(step / 2)
        for j in own:
            beta[j] = prior.mean[j] + factor * (beta[j] - prior.mean[j])
        log_likelihood = evaluate(problem.target, every(len(beta)), beta, beta[:0])[0]
        state.effort[0] += problem.target.cost
        gain = prior.hyperprior(prior.shape, old + step)[0] - prior.hyperprior(prior.shape, old)[0]
        if accept(gain + log_likelihood - state.log_likelihood[0], rng):
            state.log_scales[scale], state.log_likelihood[0] = old + step, log_likelihood
            for j in own:
                state.beta[j] = beta[j]


@inner
def _stride(problem: Problem, state: State, whole: Gaussian, rng: np.random.Generator) -> None:
    """Long random steps in a direction that the data barely see, found by inverse iteration.

    An empty margin bounds its log mean on one side only. Down the other the surrogate is far too
    curved, so moves that follow it would only creep.
    """
    target, size, squares = problem.target, state.size[0], 0.0
    columns, direction = whole.columns[:size], np.empty(size)
    for j in range(size):
        direction[j] = rng.random() - 0.5
    for _ in range(_ITERATIONS):
        solve(whole.root, direction, size)
        squares = dot(direction, direction, size)
        solve_transposed(whole.root, direction, size)
        state.effort[0] += size * (size / 2 + 10)
        if not squares < WEAK * dot(direction, direction, size):
            return
    for _ in range(_STRIDES):
        beta, step, gain = state.beta.copy(), 3 * _cauchy(rng) / math.sqrt(squares), 0.0
        for j, column in enumerate(columns):
            change, deviation = step * direction[j], beta[column] - whole.mean[column]
            gain -= whole.precision[column] * change * (deviation + change / 2)
            beta[column] += change
        log_likelihood = evaluate(target, every(len(beta)), beta, beta[:0])[0]
        state.effort[0] += target.cost
        gain += log_likelihood - state.log_likelihood[0]
        commit(target.prior, state, columns, columns, beta, log_likelihood, gain, rng)


@lean
def keep(state: State, trace: Trace, row: int) -> None:
    trace.log_likelihood[row] = state.log_likelihood[0]
    for column in range(len(state.beta)):
        trace.beta[row, column] = state.beta[column]
    for switch in range(len(state.setting.on)):
        trace.on[row, switch] = state.setting.on[switch]
    for g in range(len(state.log_scales)):
        trace.log_scales[row, g] = state.log_scales[g]


@kernel
def sweep(
    problem: Problem,
    tuning: Tuning,
    state: State,
    work: Work,
    whole: Gaussian,
    anchored: Gaussian,
    trace: Trace,
    thin: int,
    adapt: bool,
    exact: bool,
    rng: np.random.Generator,
    halt: Bools,
) -> None:
    """Fill `trace`, with `thin` sweeps a row, unless another thread sets `halt`.

    The Gaussians are room for that of the whole model and that of the anchors, and share their
    `precision`. Unless `exact`, the chain moves under the surrogate alone.
    """
    given, rules, setting = tuning.conditionals, problem.rules, state.setting
    precision, columns = whole.precision, every(len(state.beta))
    state.log_likelihood[0] = evaluate(problem.target, columns, state.beta, state.beta[:0])[0]
    chosen, anchors = np.empty(len(setting.on) + 1, np.int64), given.anchors.copy()
    periods, rota = tuning.schedule.periods, tuning.schedule.rota.copy()
    clock, stale = int(rng.random() * periods[WHOLE]), True
    for row in range(len(trace.beta)):
        learning = 2 / math.sqrt(row + 16) if adapt else 0.0
        for _ in range(thin):
            if halt[0]:
                return
            draw_rates(rules, setting, rng)
            if exact and len(state.log_scales) > 1:
                move_scales(problem, tuning.rescaling, state, rng)
            count = _columns_in(problem, state, given.anchors, anchors, precision)
            if stale and (len(rota) or periods[WHOLE] > 1):
                enter(problem.starts, given, state.beta, work)
            if len(rota):
                present = anchors[:count]
                gibbs(problem, tuning, state, work, precision, present, rota, learning, exact, rng)
            clock = (clock + 1) % periods[WHOLE]
            kind, gaussian, stale = (ANCHORS, anchored, False) if clock else (WHOLE, whole, True)
            if kind == WHOLE:
                state.size[0] = size = _columns_in(
                    problem, state, columns, whole.columns, precision
                )
                state.effort[0] += extend(whole, 0, size)
                jumps(problem, tuning, state, whole, chosen, exact, rng)
            due = kind == WHOLE or (clock % periods[ANCHORS] == 0 and count == len(anchors))
            if exact and due:
                if kind == ANCHORS:
                    state.size[0] = count
                    for j in range(count):
                        anchored.centre[j] = work.slope[NOW, anchors[j]]
                    if not len(tuning.metric.wide):
                        multiply_transposed(anchored.root, anchored.centre, count)
                move_within(problem, state, gaussian, tuning.metric, kind, learning, rng)
                if kind == WHOLE:
                    _stride(problem, state, whole, rng)
                for term in given.visits:
                    if state.risk[term] > _STUBBORN and setting.votes[term] >= rules.needed[term]:
                        _move_alone(problem, state, whole, term, learning, rng)
                        stale = True
            for switch in range(len(setting.on)):
                if not setting.parents_off[switch]:
                    state.tally[FREE_ON if setting.on[switch] else FREE_OFF, switch] += 1
        keep(state, trace, row)
