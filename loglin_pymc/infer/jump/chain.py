"""One chain over models: its state, how it starts, and the tasks that workers run on it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from ...arrays import Bools, Floats, Ints
from ...kernels.jump.one_term import Work
from ...kernels.jump.state import ACCEPTED, TERM, Problem, State, Tuning
from ...kernels.jump.sweeps import Trace, sweep
from ...kernels.laplace import Laplace, log_joint
from ...kernels.surrogate import Gaussian
from ...kernels.target import precisions
from ...model.modes import find_mode
from ...model.switches import Switches
from ...workers import interruptible
from .schedule import MOST_ANCESTRAL

LARGE = 1000  # parameters, from which a dense factorisation is costly

_TRIES = 12  # at an ancestral jump to each term, before warm-up
_TRIES_EFFORT = 10**10  # the most that those may take
_FIRST_LOAD, _FIRST_BATCHES = 0.05, 1.5  # the most of each, for a term and in a sweep


@dataclass(frozen=True)
class Inputs:
    """What all the chains of a run share."""

    problem: Problem
    switches: Switches
    start: Floats


@dataclass
class Chain:
    """All that a chain carries from one round to the next. It can be sent to another process."""

    state: State
    rng: np.random.Generator

    def run(
        self,
        inputs: Inputs,
        tuning: Tuning,
        rows: int,
        thin: int = 1,
        adapt: bool = False,
        exact: bool = True,
    ) -> Trace:
        state, trace = self.state, empty_trace(self.state, rows)
        given, prior, width = tuning.conditionals, inputs.problem.target.prior, len(state.beta)
        empty = np.empty(width, np.int64), np.empty((width, width)), np.empty(width)
        whole = Gaussian(tuning.surrogate, prior.mean, prior.precision.copy(), *empty)
        anchored = whole._replace(columns=given.anchors, root=given.root)
        room = Work.empty(given, state), whole, anchored
        with interruptible() as halt, inputs.switches.asking():
            sweep(inputs.problem, tuning, state, *room, trace, thin, adapt, exact, self.rng, halt)
        return trace


def fit_mode(inputs: Inputs, columns: Ints, start: Floats, log_scales: Floats | None) -> Laplace:
    """The mode, without its factor. In a large model, gradients alone mostly find it sooner."""
    target, beta = inputs.problem.target, start[columns]
    if len(columns) >= LARGE and log_scales is not None:

        def loss(point: Floats) -> tuple[float, Floats]:
            value, _, gradient = log_joint(target, columns, point, log_scales)
            return -value, -gradient

        limit = {"maxiter": 2000}
        found = minimize(loss, beta, jac=True, method="L-BFGS-B", tol=1e-13, options=limit)
        precision = precisions(target.prior, columns, log_scales)
        if precision.all() and found.jac**2 @ (1 / precision) < 1:  # twice what it could yet gain
            spreads = np.ones(len(log_scales))
            return Laplace(found.x, np.zeros(0), log_scales, spreads, math.nan, math.nan)
        beta = found.x
    fit = find_mode(target, beta, columns=columns, log_scales=log_scales)
    return fit._replace(root=np.zeros(0))


def blank_counts(problem: Problem, switches: int) -> tuple[Floats, Floats]:
    """A chain's first tally and loads."""
    terms = len(problem.own_scale)
    return np.zeros((ACCEPTED + 1, switches)), np.full(
        terms, min(_FIRST_LOAD, _FIRST_BATCHES / terms)
    )


def problem_of(target: Any, switches: Switches, term_of: Ints) -> Problem:
    """`term_of` is by coefficient, and leaves out any nuisance columns of the target."""
    count, prior = len(switches.needed), target.prior
    normal = np.log(np.where(prior.precision > 0, prior.precision / (2 * np.pi), 1)) / 2
    if not np.allclose(prior.log_constant, normal) or prior.scale_of[prior.linked >= 0].any():
        raise ValueError(
            "prior= compiles to a density that is not normal given its scales: `log_constant` must "
            "match `precision`, and a coefficient with covariances can have no learned scale."
        )
    term_of = np.r_[term_of, np.full(len(normal) - len(term_of), count)]
    starts = np.searchsorted(term_of, np.arange(count + 2))
    scales = np.split(prior.scale_of, starts[1:-1])[:-1]  # by term
    users = np.bincount(prior.scale_of)
    own = [s.any() and users[s[0]] == len(s) and (s == s[0]).all() for s in scales]
    own_scale = np.array([*own, False])
    return Problem(target, switches.rules, term_of, starts, own_scale)


def first_state(
    problem: Problem, switches: Switches, on: Bools, beta: Floats, log_scales: Floats
) -> State:
    setting, (tally, load) = switches.setting(on), blank_counts(problem, len(on))
    beta = beta * (setting.votes >= problem.rules.needed)[problem.term_of]
    numbers = np.ones(TERM + 1), np.zeros(1, np.int64), np.zeros(1), np.zeros(1)
    return State(setting, beta, log_scales.copy(), load, tally, *numbers)


def empty_trace(state: State, *shape: int) -> Trace:
    return Trace(
        np.zeros((*shape, len(state.setting.on)), bool),
        np.zeros((*shape, len(state.beta))),
        np.zeros((*shape, len(state.log_scales))),
        np.zeros(shape),
    )


def begin(inputs: Inputs, task: tuple[Tuning, Bools, Floats, int]) -> Chain:
    """Leave a poor first model under the surrogate alone."""
    tuning, on, mode, seed = task
    chain = Chain(
        first_state(inputs.problem, inputs.switches, on, mode, tuning.scale_map[0]),
        np.random.default_rng(seed),
    )
    chain.run(inputs, tuning, 3, exact=False)  # which sheds idle terms, as those slow each jump
    # Every term should get some ancestral jumps here, where crossing does not yet bias the draws.
    usual = tuning.schedule
    tries = min(_TRIES * len(usual.ancestral), _TRIES_EFFORT // (1 + len(mode)) ** 3)
    only_ancestral = usual._replace(
        scan=usual.scan[:0],
        periods=np.ones(2, np.int64),
        jump_chance=0 * usual.jump_chance,
        ancestral=usual.ancestral / MOST_ANCESTRAL,
        ancestral_tries=math.ceil(tries / _TRIES),
    )
    chain.run(inputs, tuning._replace(schedule=only_ancestral), min(tries, _TRIES), exact=False)
    chain.run(inputs, tuning, 7, exact=False)
    return chain


def settle(inputs: Inputs, task: tuple[Chain, Floats]) -> Chain:
    """Go to the model's mode. Far from it the surrogate fits badly, and exact moves could stall."""
    (chain, start), problem = task, inputs.problem
    setting, beta, log_scales, *_ = chain.state
    columns = np.flatnonzero((setting.votes >= problem.rules.needed)[problem.term_of])
    beta[columns] = fit_mode(inputs, columns, start, log_scales).mode
    return chain


def advance(inputs: Inputs, task: tuple[Chain, Tuning, int, int, bool]) -> tuple[Chain, Trace]:
    chain, tuning, rows, thin, adapt = task
    return chain, chain.run(inputs, tuning, rows, thin, adapt)
