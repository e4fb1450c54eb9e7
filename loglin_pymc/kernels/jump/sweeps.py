"""The Markov chain over models, coefficients, scales and rates of inclusion."""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats
from ..algebra import multiply_transposed
from ..compile import kernel, lean
from ..records import record
from ..surrogate import Gaussian, extend
from ..switches import draw_rates
from ..target import evaluate, every
from .gibbs import gibbs
from .jumps import jumps
from .one_term import NOW, Work, enter
from .state import ANCHORS, FREE_OFF, FREE_ON, WHOLE, Problem, State, Tuning
from .within import columns_in, hamiltonian, move_large_term, move_scales, walk_tail

_HEAVY = 3.0  # the load of a term whose coefficients `gibbs` can hardly renew


@record
class Trace(NamedTuple):
    on: Bools
    beta: Floats
    log_scales: Floats
    log_likelihood: Floats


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
    periods, scan = tuning.schedule.periods, tuning.schedule.scan.copy()
    clock, stale = int(rng.random() * periods[WHOLE]), True  # whether `work` lags behind β
    for row in range(len(trace.beta)):
        learning = 2 / math.sqrt(row + 16) if adapt else 0.0
        for _ in range(thin):
            if halt[0]:
                return
            draw_rates(rules, setting, rng)
            if exact and len(state.log_scales) > 1:
                move_scales(problem, tuning.rescaling, state, rng)
            count = columns_in(problem, state, given.anchors, anchors, precision)
            if stale and (len(scan) or periods[WHOLE] > 1):
                enter(problem.starts, given, state.beta, work)
            if len(scan):
                present = anchors[:count]
                gibbs(problem, tuning, state, work, precision, present, scan, learning, exact, rng)
            clock = (clock + 1) % periods[WHOLE]
            kind, gaussian, stale = (ANCHORS, anchored, False) if clock else (WHOLE, whole, True)
            if kind == WHOLE:
                state.size[0] = size = columns_in(problem, state, columns, whole.columns, precision)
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
                hamiltonian(problem, state, gaussian, tuning.metric, kind, learning, rng)
                if kind == WHOLE:
                    walk_tail(problem, state, whole, rng)
                for term in given.visits:
                    if state.load[term] > _HEAVY and setting.votes[term] >= rules.needed[term]:
                        move_large_term(problem, state, whole, term, learning, rng)
                        stale = True
            for switch in range(len(setting.on)):
                if not setting.parents_off[switch]:
                    state.tally[FREE_ON if setting.on[switch] else FREE_OFF, switch] += 1
        keep(state, trace, row)
