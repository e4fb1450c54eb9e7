"""The Markov chain over models, coefficients and scales. With no switches it is plain HMC."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..model.switches import Rules
from .compile import inner, kernel
from .likelihood import evaluate
from .posterior import Target
from .prior import group_sums, log_linkage, precision
from .surrogate import Gaussian, Surrogate, extend, subspace
from .switching import Board, flip, log_extra
from .trajectory import trajectory

QUARTER_TURN = math.pi / 2  # takes a Gaussian draw to an independent one

# The rows of a tally, which has a column for each switch.
FREE_OFF, FREE_ON, PROPOSED, TESTED, ACCEPTED, MISMATCH = range(6)


class Problem(NamedTuple):
    target: Target
    rules: Rules
    term_of: Ints  # by column


class Tuning(NamedTuple):
    """What warm-up adapts. None of it changes the stationary distribution."""

    surrogate: Surrogate
    angle: Floats  # one number: the step of the integrator
    attempt: Floats  # the chance of trying to turn a switch on (row 0) and off (row 1)
    steps: Ints  # by switch, the length of the trajectory that carries its jump


class State(NamedTuple):
    board: Board
    beta: Floats  # by column; 0 outside the model
    scales: Floats
    size: Ints  # one number, like the two below: how many columns the model has
    log_likelihood: Floats
    effort: Floats  # a count of work, in units of about a nanosecond


class Trace(NamedTuple):
    on: Bools
    beta: Floats
    log_likelihood: Floats
    acceptance: Floats  # of the move within the model


@inner
def _gather(state: State, gaussian: Gaussian, size: int) -> Floats:
    beta = np.empty(size)
    for j in range(size):
        beta[j] = state.beta[gaussian.columns[j]]
    return beta


@inner
def _linkage(problem: Problem, columns: Ints, beta: Floats) -> float:
    """Trajectories treat the coefficients as independent, and acceptance corrects for that."""
    if not len(problem.target.prior.covariance):
        return 0.0
    return log_linkage(problem.target.prior, columns, beta, np.zeros(len(beta)))


@inner
def _spend(problem: Problem, state: State, size: int, steps: int) -> None:
    design = problem.target.likelihood.design
    products = size * design.right.shape[1] + len(design.left) * len(design.cell_order) + size**2
    state.effort[0] += (steps + 1) * (500 + 8 * len(design.cell_order) + products / 4)


@inner
def _commit(
    problem: Problem,
    state: State,
    gaussian: Gaussian,
    columns: Ints,
    beta: Floats,
    log_likelihood: float,
    log_ratio: float,
    rng: np.random.Generator,
) -> bool:
    """Accept or reject the proposal of `beta` for `columns`. Every move ends here."""
    size = state.size[0]
    log_ratio += _linkage(problem, columns, beta)
    log_ratio -= _linkage(problem, gaussian.columns[:size], _gather(state, gaussian, size))
    if not log_ratio > -rng.standard_exponential():
        return False
    for j in range(size):
        state.beta[gaussian.columns[j]] = 0
    unchanged = len(columns)
    for j, column in enumerate(columns):
        if gaussian.columns[j] != column:
            unchanged = min(unchanged, j)
        gaussian.columns[j], state.beta[column] = column, beta[j]
    extend(gaussian, unchanged, len(columns))
    state.size[0], state.log_likelihood[0] = len(columns), log_likelihood
    return True


@inner
def _change_model(
    problem: Problem,
    tuning: Tuning,
    state: State,
    gaussian: Gaussian,
    log_odds: float,
    steps: int,
    exact: bool,
    rng: np.random.Generator,
) -> tuple[bool, float]:
    """Try to move to the model on the board. Also returns the surrogate's error, if tested."""
    votes, quorum, term_of = state.board.votes, problem.rules.quorum, problem.term_of
    size = union = state.size[0]
    wanted = np.empty(len(term_of), np.bool_)
    for column, term in enumerate(term_of):
        wanted[column] = votes[term] >= quorum[term]
    leaving, n_leaving = np.empty(size, np.int64), 0
    for j in range(size):
        if not wanted[gaussian.columns[j]]:
            leaving[n_leaving] = j
            n_leaving += 1
        wanted[gaussian.columns[j]] = False
    for column in range(len(term_of)):
        if wanted[column]:
            gaussian.columns[union] = column
            union += 1
    extend(gaussian, size, union)
    births, log_for = subspace(gaussian, union, np.arange(size, union))
    deaths, log_against = subspace(gaussian, union, leaving[:n_leaving])
    changed = len(births) + len(deaths)
    state.effort[0] += 500 + changed * union * (union + changed) / 4

    # Delayed acceptance: the surrogate alone turns away what it finds hopeless by a wide margin.
    log_ratio = log_odds + log_for - log_against
    screen = math.copysign(max(abs(log_ratio) - 3 - changed / 4, 0.0) / 2, log_ratio)
    if not screen > -rng.standard_exponential():
        return False, np.nan

    beta, log_likelihood, error = _gather(state, gaussian, union), state.log_likelihood[0], 0.0
    for fading, fade_in in ((births, True), (deaths, False)):
        if exact and len(fading) and error > -np.inf:
            angle = min(tuning.angle[0], 0.8) * rng.uniform(0.6, 1.1)
            beta, log_likelihood, gain = trajectory(
                problem.target.likelihood,
                gaussian,
                beta,
                log_likelihood,
                fading,
                fade_in,
                steps,
                angle,
                rng,
            )
            error += gain
            _spend(problem, state, union, steps)
    columns, kept = np.empty(union, np.int64), 0
    for j in range(union):
        if j - kept >= n_leaving or leaving[j - kept] != j:
            columns[kept], beta[kept] = gaussian.columns[j], beta[j]
            kept += 1
    log_ratio += error - screen
    return _commit(
        problem, state, gaussian, columns[:kept], beta[:kept], log_likelihood, log_ratio, rng
    ), error


@inner
def _jump(
    problem: Problem,
    tuning: Tuning,
    state: State,
    gaussian: Gaussian,
    first: int,
    second: int,
    exact: bool,
    tally: Floats,
    ask: Callable[[], float],
    rng: np.random.Generator,
) -> None:
    """Try to flip a free switch, and then a second one unless that is -1."""
    rules, board = problem.rules, state.board
    log_odds, steps = -log_extra(rules, board, ask), 0
    for switch in (first, second):
        if switch >= 0:
            was = int(board.on[switch])
            log_odds += math.log(tuning.attempt[1 - was, switch] / tuning.attempt[was, switch])
            log_odds += flip(rules, board, switch)
            steps = max(steps, tuning.steps[switch])
    accepted = False
    if second < 0 or board.parents_off[second] == 0:
        log_odds += log_extra(rules, board, ask)
        if log_odds > -np.inf:
            accepted, error = _change_model(
                problem, tuning, state, gaussian, log_odds, steps, exact, rng
            )
            tally[PROPOSED, first] += 1
            tally[ACCEPTED, first] += accepted
            if second < 0 and not math.isnan(error):
                tally[TESTED, first] += 1
                tally[MISMATCH, first] += min(abs(error), 5.0)
    if not accepted:
        for switch in (second, first):
            if switch >= 0:
                flip(rules, board, switch)


@inner
def _pick(on: Bools, value: bool, rank: int) -> int:
    """The switch that is `rank`th among those set to `value`."""
    for switch in range(len(on)):
        rank -= on[switch] == value
        if rank < 0:
            return switch
    return -1


@inner
def _jumps(
    problem: Problem,
    tuning: Tuning,
    state: State,
    gaussian: Gaussian,
    exact: bool,
    tally: Floats,
    ask: Callable[[], float],
    rng: np.random.Generator,
) -> None:
    """Visit each switch, and then try to swap some that are on for some that are off."""
    on, parents_off, children_on = state.board.on, state.board.parents_off, state.board.children_on
    attempt, count = tuning.attempt, len(on)
    for visit in range(count + (count + 3) // 4):
        if visit < count:
            first, second, chance = visit, -1, attempt[int(on[visit]), visit]
        else:  # a swap keeps the number of switches on, so this choice is symmetric
            lit = np.count_nonzero(on)
            first = _pick(on, True, int(rng.random() * lit))
            second = _pick(on, False, int(rng.random() * (count - lit)))
            if first < 0 or second < 0 or parents_off[second]:
                continue
            chance = attempt[1, first] * attempt[0, second]
        if parents_off[first] or children_on[first]:
            continue
        if second < 0:
            tally[FREE_ON if on[first] else FREE_OFF, first] += 1
        if rng.random() < chance:
            _jump(problem, tuning, state, gaussian, first, second, exact, tally, ask, rng)


@inner
def _move_within(
    problem: Problem, tuning: Tuning, state: State, gaussian: Gaussian, rng: np.random.Generator
) -> float:
    """A Hamiltonian move of about a quarter turn. Returns its chance of acceptance."""
    size = state.size[0]
    steps = math.ceil(QUARTER_TURN / tuning.angle[0] * rng.uniform(0.7, 1.3) - 0.3)
    angle = tuning.angle[0] * rng.uniform(0.8, 1.1)
    if rng.random() < 0.1:  # short steps free a chain where the curvature is far above average
        angle *= rng.random()
    beta, log_likelihood, gain = trajectory(
        problem.target.likelihood,
        gaussian,
        _gather(state, gaussian, size),
        state.log_likelihood[0],
        np.empty((0, size)),
        False,
        steps,
        angle,
        rng,
    )
    _spend(problem, state, size, steps)
    _commit(problem, state, gaussian, gaussian.columns[:size], beta, log_likelihood, gain, rng)
    return math.exp(min(gain, 0.0))


@inner
def _refresh(problem: Problem, state: State, gaussian: Gaussian) -> None:
    for column in range(len(state.beta)):
        gaussian.precision[column] = precision(problem.target.prior, column, state.scales)
    extend(gaussian, 0, state.size[0])
    state.effort[0] += state.size[0] ** 3 / 20


@inner
def _draw_scales(
    problem: Problem, state: State, gaussian: Gaussian, rng: np.random.Generator
) -> None:
    size = state.size[0]
    beta = _gather(state, gaussian, size)
    sizes, squares = group_sums(problem.target.prior, gaussian.columns[:size], beta)
    for group in range(len(sizes)):
        # With a tiny df, a scale that no coefficient uses would overflow.
        state.scales[group] = squares[group] / max(rng.chisquare(sizes[group]), 1e-200)
    _refresh(problem, state, gaussian)


@kernel
def sweep(
    problem: Problem,
    tuning: Tuning,
    state: State,
    trace: Trace,
    thin: int,
    adapt: bool,
    exact: bool,
    tally: Floats,
    ask: Callable[[], float],
    rng: np.random.Generator,
    halt: Bools,
) -> None:
    """Fill `trace`, with `thin` sweeps a row, unless another thread sets `halt`.

    Unless `exact`, the chain jumps under the surrogate alone.
    """
    width, board = len(state.beta), state.board
    gaussian = Gaussian(
        tuning.surrogate,
        problem.target.prior.mean,
        np.empty(width),
        np.empty(width, np.int64),
        np.empty((width, width)),
        np.empty(width),
    )
    size = 0
    for column, term in enumerate(problem.term_of):
        if board.votes[term] >= problem.rules.quorum[term]:
            gaussian.columns[size] = column
            size += 1
    state.size[0] = size
    beta = _gather(state, gaussian, size)
    state.log_likelihood[0] = evaluate(problem.target.likelihood, gaussian.columns[:size], beta)[0]
    _refresh(problem, state, gaussian)

    for row in range(len(trace.beta)):
        for _ in range(thin):
            if halt[0]:
                return
            _jumps(problem, tuning, state, gaussian, exact, tally, ask, rng)
            if exact:
                trace.acceptance[row] = _move_within(problem, tuning, state, gaussian, rng)
            if exact and len(state.scales):
                _draw_scales(problem, state, gaussian, rng)
        if adapt:
            change = math.exp((trace.acceptance[row] - 0.82) / math.sqrt(row + 4))
            tuning.angle[0] = min(max(tuning.angle[0] * change, 0.01), QUARTER_TURN)
        trace.log_likelihood[row] = state.log_likelihood[0]
        for column in range(width):
            trace.beta[row, column] = state.beta[column]
        for switch in range(len(board.on)):
            trace.on[row, switch] = board.on[switch]
