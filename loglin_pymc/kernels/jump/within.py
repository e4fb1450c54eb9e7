"""Moves that stay within the current model."""

import math

import numpy as np

from ...arrays import Floats, Ints
from ..algebra import dot, solve, solve_transposed
from ..compile import inner, lean
from ..surrogate import Gaussian
from ..target import CompiledPrior, evaluate, every
from .leapfrog import Metric, leapfrog
from .state import TERM, WEAK, WHOLE, Problem, State, accept, linkage
from .trajectory import trajectory

_QUARTER_TURN = math.pi / 2  # takes a Gaussian draw to an independent one
_ACCEPTANCE = 0.82  # at which the step of a Hamiltonian move aims
_INVERSE_ITERATIONS, _TAIL_STEPS = 3, 3


@inner
def spend(problem: Problem, state: State, size: int, steps: int) -> None:
    """Count the effort of a trajectory."""
    state.effort[0] += (steps + 1) * (400 + 1.5 * problem.target.cost + size * size / 4)


@inner
def commit(
    prior: CompiledPrior,
    state: State,
    old: Ints,
    new: Ints,
    beta: Floats,
    log_likelihood: float,
    log_ratio: float,
    rng: np.random.Generator,
) -> bool:
    """Accept or reject the proposal of `beta` for the `new` columns, in place of the `old`."""
    if len(prior.covariance):
        log_ratio += linkage(prior, new, beta) - linkage(prior, old, state.beta)
    if not accept(log_ratio, rng):
        return False
    for column in old:
        state.beta[column] = 0
    for column in new:
        state.beta[column] = beta[column]
    state.log_likelihood[0] = log_likelihood
    return True


@inner
def hamiltonian(
    problem: Problem,
    state: State,
    gaussian: Gaussian,
    metric: Metric,
    kind: int,
    learning: float,
    rng: np.random.Generator,
) -> None:
    """A Hamiltonian move of about a quarter turn, whose step `learning` may resize."""
    target, size, angle = problem.target, state.size[0], state.step_sizes[kind]
    columns = gaussian.columns[:size]
    steps = math.ceil(_QUARTER_TURN / angle * rng.uniform(0.7, 1.3) - 0.3)
    angle *= rng.uniform(0.8, 1.1)
    if rng.random() < 0.1:  # short steps free a chain where the curvature is far above average
        angle *= rng.random()
    if kind == WHOLE or not len(metric.wide):
        beta, log_likelihood, gain = trajectory(
            target, gaussian, size, state.beta, state.log_likelihood[0], steps, angle, rng
        )
        spend(problem, state, size, steps)
    else:
        beta, log_likelihood, gain = leapfrog(
            target, metric, columns, gaussian.precision, state.beta, steps, angle, rng
        )
        state.effort[0] += (steps + 1) * (3 * target.cost + metric.directions.size / 2)
    commit(target.prior, state, columns, columns, beta, log_likelihood, gain, rng)
    if learning:
        angle = state.step_sizes[kind] * math.exp(
            learning * (math.exp(min(gain, 0.0)) - _ACCEPTANCE) / 2
        )
        state.step_sizes[kind] = min(max(angle, 0.01), _QUARTER_TURN)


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
def columns_in(problem: Problem, state: State, among: Ints, found: Ints, precision: Floats) -> int:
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


@inner
def move_large_term(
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
    state.size[0], total = columns_in(problem, state, own, room.columns, room.precision), 0.0
    for j in own:
        total += room.surrogate.information[j, j] + room.precision[j]
    widths = np.full(problem.target.nuisance.shape[1], math.sqrt(len(own) / total))
    hamiltonian(problem, state, room, Metric(own, widths, np.empty((0, 0))), TERM, learning, rng)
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
def walk_tail(problem: Problem, state: State, whole: Gaussian, rng: np.random.Generator) -> None:
    """A random walk, of long steps, in a direction that the data barely see.

    An empty margin bounds its log mean on one side only. Down the other the surrogate is far too
    curved, so moves that follow it would only creep. Inverse iteration finds the direction.
    """
    target, size, squares = problem.target, state.size[0], 0.0
    columns, direction = whole.columns[:size], np.empty(size)
    for j in range(size):
        direction[j] = rng.random() - 0.5
    for _ in range(_INVERSE_ITERATIONS):
        solve(whole.root, direction, size)
        squares = dot(direction, direction, size)
        solve_transposed(whole.root, direction, size)
        state.effort[0] += size * (size / 2 + 10)
        if not squares < WEAK * dot(direction, direction, size):
            return
    for _ in range(_TAIL_STEPS):
        beta, step, gain = state.beta.copy(), 3 * _cauchy(rng) / math.sqrt(squares), 0.0
        for j, column in enumerate(columns):
            change, deviation = step * direction[j], beta[column] - whole.mean[column]
            gain -= whole.precision[column] * change * (deviation + change / 2)
            beta[column] += change
        log_likelihood = evaluate(target, every(len(beta)), beta, beta[:0])[0]
        state.effort[0] += target.cost
        gain += log_likelihood - state.log_likelihood[0]
        commit(target.prior, state, columns, columns, beta, log_likelihood, gain, rng)
