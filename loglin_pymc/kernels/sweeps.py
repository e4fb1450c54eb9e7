"""The Markov chain over models, coefficients, scales and rates of inclusion."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats
from .compile import borrowed, inner, kernel
from .gibbs import gibbs
from .jumps import QUARTER_TURN, jumps, move_within
from .state import FREE_OFF, FREE_ON, Problem, State, Tuning, accept
from .surrogate import Gaussian, extend
from .switches import draw_rates
from .target import evaluate, precisions


class Trace(NamedTuple):
    on: Bools
    beta: Floats
    log_scales: Floats
    log_likelihood: Floats


@inner
def _move_scales(problem: Problem, state: State, rng: np.random.Generator) -> None:
    """A random walk on each log scale, given the coefficients. Cauchy steps suit any hyperprior."""
    prior, votes, needed = problem.target.prior, state.setting.votes, problem.rules.needed
    sizes, squares = np.zeros(prior.scales), np.zeros(prior.scales)
    for j, term in enumerate(problem.term_of):
        if votes[term] >= needed[term]:
            deviation = state.beta[j] - prior.mean[j]
            sizes[prior.scale_of[j]] += 1
            squares[prior.scale_of[j]] += deviation * deviation * prior.precision[j]
    for g in range(1, prior.scales):
        proposed, value = state.log_scales[g], -np.inf
        for _ in range(3 if sizes[g] else 2):  # the first turn only evaluates the current scale
            trial = prior.hyperprior(prior.shape, proposed)[0]
            if sizes[g]:
                trial -= (sizes[g] * proposed + squares[g] * math.exp(-proposed)) / 2
            if accept(trial - value, rng):
                state.log_scales[g], value = proposed, trial
            step = math.tan(math.pi * rng.random()) * 1.5 / math.sqrt(sizes[g] / 2 + 0.2)
            proposed = state.log_scales[g] + step
    state.effort[0] += 100 * prior.scales


@inner
def _factorise(problem: Problem, state: State, gaussian: Gaussian) -> None:
    size, votes, needed = 0, state.setting.votes, problem.rules.needed
    precision = precisions(problem.target.prior, np.arange(len(state.beta)), state.log_scales)
    for column, term in enumerate(problem.term_of):
        gaussian.precision[column] = precision[column]
        if votes[term] >= needed[term]:
            gaussian.columns[size] = column
            size += 1
    state.size[0] = size
    state.effort[0] += extend(gaussian, size - size, size)


@kernel
def sweep(
    problem: Problem,
    tuning: Tuning,
    state: State,
    trace: Trace,
    thin: int,
    adapt: bool,
    exact: bool,
    rng: np.random.Generator,
    halt: Bools,
) -> None:
    """Fill `trace`, with `thin` sweeps a row, unless another thread sets `halt`.

    Unless `exact`, the chain moves under the surrogate alone.
    """
    problem, tuning, state = borrowed(problem), borrowed(tuning), borrowed(state)
    width, setting = len(state.beta), state.setting
    gaussian = Gaussian(
        tuning.surrogate,
        problem.target.prior.mean,
        np.empty(width),
        np.empty(width, np.int64),
        np.empty((width, width)),
        np.empty(width),
    )
    state.log_likelihood[0] = evaluate(
        problem.target, np.arange(width), state.beta, state.beta[:0]
    )[0]
    chosen, rules = np.empty(len(setting.on) + 1, np.int64), problem.rules
    for row in range(len(trace.beta)):
        learning = 2 / math.sqrt(row + 16) if adapt else 0.0
        for _ in range(thin):
            if halt[0]:
                return
            draw_rates(rules, setting, rng)
            if tuning.passes:
                gibbs(problem, tuning, state, tuning.passes, learning, exact, rng)
            _factorise(problem, state, gaussian)
            jumps(problem, tuning, state, gaussian, chosen, exact, rng)
            if exact:
                change = learning * (move_within(problem, state, gaussian, rng) - 0.82) / 2
                state.angle[0] = min(max(state.angle[0] * math.exp(change), 0.01), QUARTER_TURN)
            if exact and len(state.log_scales) > 1:
                _move_scales(problem, state, rng)
            for switch in range(len(setting.on)):
                if not setting.parents_off[switch]:
                    state.tally[FREE_ON if setting.on[switch] else FREE_OFF, switch] += 1
        trace.log_likelihood[row] = state.log_likelihood[0]
        for column in range(width):
            trace.beta[row, column] = state.beta[column]
        for switch in range(len(setting.on)):
            trace.on[row, switch] = setting.on[switch]
        for g in range(len(state.log_scales)):
            trace.log_scales[row, g] = state.log_scales[g]
