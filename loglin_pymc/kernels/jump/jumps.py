"""Moves of all the coefficients at once: jumps between models, and a Hamiltonian move in one."""

import math

import numpy as np

from ...arrays import Bools, Floats, Ints
from ..compile import inlined, inner
from .leapfrog import Metric, leapfrog
from .state import (
    ACCEPTED,
    MISMATCH,
    PROPOSED,
    TESTED,
    WHOLE,
    Problem,
    State,
    Tuning,
    accept,
    linkage,
)
from ..surrogate import Gaussian, extend, subspace
from ..switches import flip
from ..target import CompiledPrior, precisions
from .trajectory import trajectory

QUARTER_TURN = math.pi / 2  # takes a Gaussian draw to an independent one


@inner
def _spend(problem: Problem, state: State, size: int, steps: int) -> None:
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
def _rescale(
    problem: Problem, tuning: Tuning, column: int, log_scales: Floats, entering: bool
) -> float:
    """Map the log scale of a column's term from about its prior to about its posterior, or back.

    An absent term's scale follows its prior, which may be far from any that the data allow. Returns
    the change in the log prior, with the Jacobian.
    """
    prior, term = problem.target.prior, problem.term_of[column]
    if column != problem.starts[term] or not problem.own_scale[term]:
        return 0.0
    scale = prior.scale_of[column]
    old, shift, slope = log_scales[scale], tuning.entry[0, scale], tuning.entry[1, scale]
    log_scales[scale] = shift + slope * old if entering else (old - shift) / slope
    change = (
        prior.hyperprior(prior.shape, log_scales[scale])[0] - prior.hyperprior(prior.shape, old)[0]
    )
    return change + (math.log(slope) if entering else -math.log(slope))


@inlined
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
    """Try to move to the switches' model. Also returns the surrogate's error, if tested."""
    votes, needed, term_of = state.setting.votes, problem.rules.needed, problem.term_of
    size = union = state.size[0]
    wanted = np.empty(len(term_of), np.bool_)
    for column, term in enumerate(term_of):
        wanted[column] = votes[term] >= needed[term]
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
    log_scales = state.log_scales.copy()
    if len(log_scales) > 1:
        if rng.random() < 0.7:
            for j in range(n_leaving + union - size):
                column = gaussian.columns[leaving[j] if j < n_leaving else size + j - n_leaving]
                log_odds += _rescale(problem, tuning, column, log_scales, j >= n_leaving)
        precision = precisions(problem.target.prior, gaussian.columns[size:union], log_scales)
        for j in range(size, union):
            gaussian.precision[gaussian.columns[j]] = precision[j - size]
    state.effort[0] += extend(gaussian, size, union)
    births, log_for = subspace(gaussian, union, np.arange(size, union))
    deaths, log_against = subspace(gaussian, union, leaving[:n_leaving])
    changed = len(births) + len(deaths)
    state.effort[0] += 500 + changed * union * (union + changed) / 4

    # Delayed acceptance: the surrogate alone turns away what it finds hopeless by a wide margin.
    log_ratio = log_odds + log_for - log_against
    screen = math.copysign(max(abs(log_ratio) - 3 - changed / 4, 0.0) / 2, log_ratio)
    if not accept(screen, rng):
        return False, np.nan

    beta, log_likelihood, error = state.beta, state.log_likelihood[0], 0.0
    for fading, fade_in in ((births, True), (deaths, False)):
        if exact and len(fading) and error > -np.inf:
            angle = min(state.angles[WHOLE], 0.8) * rng.uniform(0.6, 1.1)
            beta, log_likelihood, gain = trajectory(
                problem.target,
                gaussian,
                union,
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
            columns[kept] = gaussian.columns[j]
            kept += 1
    log_ratio += error - screen
    prior, old = problem.target.prior, gaussian.columns[:size]
    if not commit(prior, state, old, columns[:kept], beta, log_likelihood, log_ratio, rng):
        return False, error
    for j in range(kept):
        gaussian.columns[j] = columns[j]
    state.effort[0] += extend(gaussian, leaving[0] if n_leaving else kept, kept)
    state.size[0] = kept
    for g in range(len(log_scales)):
        state.log_scales[g] = log_scales[g]
    return True, error


@inlined
def _jump(
    problem: Problem,
    tuning: Tuning,
    state: State,
    gaussian: Gaussian,
    switches: Ints,
    log_odds: float,
    exact: bool,
    rng: np.random.Generator,
) -> None:
    """Try to flip some switches in turn, each of which must then be free."""
    rules, setting, tally = problem.rules, state.setting, state.tally
    log_odds -= rules.extra(setting.data, setting.on)
    steps, accepted = 0, False
    for switch in switches:
        log_odds += flip(rules, setting, switch) - (np.inf if setting.parents_off[switch] else 0.0)
        steps = max(steps, tuning.steps[switch])
    if log_odds > -np.inf:
        log_odds += rules.extra(setting.data, setting.on)
    if log_odds > -np.inf:
        accepted, error = _change_model(
            problem, tuning, state, gaussian, log_odds, steps, exact, rng
        )
        tally[PROPOSED, switches[0]] += 1
        tally[ACCEPTED, switches[0]] += accepted
        if not math.isnan(error):
            tally[TESTED, switches[0]] += 1
            tally[MISMATCH, switches[0]] += min(abs(error), 5.0)
    if not accepted:
        for k in range(len(switches) - 1, -1, -1):
            flip(rules, setting, switches[k])


@inner
def _leap(
    problem: Problem, state: State, term: int, chosen: Ints, rng: np.random.Generator
) -> tuple[int, float]:
    """Choose switches that bring a term in with all that it needs, or that take it out.

    This crosses to a term whose parents are all null. On the way out, a coin decides for each of
    those switches that no other then needs. Returns their number, and the log proposal ratio.
    """
    rules, setting, count, coins = problem.rules, state.setting, 0, 0
    first, stop = rules.ancestry.start[term], rules.ancestry.start[term + 1]
    if setting.votes[term] < rules.needed[term]:
        for switch in rules.ancestry.items[first:stop]:
            coins += setting.children_on[switch] == 0
            if not setting.on[switch]:
                chosen[count], count = switch, count + 1
        return count, -coins * math.log(2)
    for k in range(stop - 1, first - 1, -1):
        switch = rules.ancestry.items[k]
        if not setting.children_on[switch]:
            coins += 1
            if rng.random() < 0.5:
                flip(rules, setting, switch)
                chosen[count], count = switch, count + 1
    left = setting.votes[term] < rules.needed[term]
    for k in range(count - 1, -1, -1):
        flip(rules, setting, chosen[k])
    return count * left, coins * math.log(2)


@inner
def _pick(on: Bools, value: bool, rank: int) -> int:
    """The switch that is `rank`th among those set to `value`."""
    for switch in range(len(on)):
        rank -= on[switch] == value
        if rank < 0:
            return switch
    return -1


@inlined
def jumps(
    problem: Problem,
    tuning: Tuning,
    state: State,
    gaussian: Gaussian,
    chosen: Ints,
    exact: bool,
    rng: np.random.Generator,
) -> None:
    """Visit each switch, try to swap some that are on for some that are off, and try to leap."""
    setting, attempt = state.setting, tuning.schedule.jumping
    on, total = setting.on, len(setting.on)
    swaps, lit = (total + 3) // 4, 0
    for visit in range(total + swaps + tuning.schedule.leaps):
        count, log_odds, chance, mark = 1, 0.0, 1.0, rng.random()
        if visit < total:
            chosen[0] = visit
        elif visit < total + swaps:  # a swap keeps the number that are on, so this is symmetric
            if visit == total:
                for switch in range(total):
                    lit += on[switch]
            if not 0 < lit < total:
                continue
            chosen[0] = _pick(on, True, int(rng.random() * lit))
            chosen[1], count = _pick(on, False, int(rng.random() * (total - lit))), 2
        else:
            term = int(rng.random() * len(tuning.schedule.leaping))
            if mark >= tuning.schedule.leaping[term]:
                continue
            count, log_odds = _leap(problem, state, term, chosen, rng)
        if visit < total + swaps:
            if setting.children_on[chosen[0]] or setting.parents_off[chosen[count - 1]]:
                continue
            for switch in chosen[:count]:
                chance *= attempt[int(on[switch]), switch]
            if mark >= chance:
                continue
            for switch in chosen[:count]:
                was = int(on[switch])
                log_odds += math.log(attempt[1 - was, switch] / attempt[was, switch])
        if count:
            _jump(problem, tuning, state, gaussian, chosen[:count], log_odds, exact, rng)


@inner
def move_within(
    problem: Problem,
    state: State,
    gaussian: Gaussian,
    metric: Metric,
    kind: int,
    learning: float,
    rng: np.random.Generator,
) -> None:
    """A Hamiltonian move of about a quarter turn, whose step `learning` may resize."""
    target, size, angle = problem.target, state.size[0], state.angles[kind]
    columns = gaussian.columns[:size]
    steps = math.ceil(QUARTER_TURN / angle * rng.uniform(0.7, 1.3) - 0.3)
    angle *= rng.uniform(0.8, 1.1)
    if rng.random() < 0.1:  # short steps free a chain where the curvature is far above average
        angle *= rng.random()
    if kind == WHOLE or not len(metric.wide):
        start, fading = state.log_likelihood[0], np.empty((0, size))
        beta, log_likelihood, gain = trajectory(
            target, gaussian, size, state.beta, start, fading, False, steps, angle, rng
        )
        _spend(problem, state, size, steps)
    else:
        beta, log_likelihood, gain = leapfrog(
            target, metric, columns, gaussian.precision, state.beta, steps, angle, rng
        )
        state.effort[0] += (steps + 1) * (3 * target.cost + metric.directions.size / 2)
    commit(target.prior, state, columns, columns, beta, log_likelihood, gain, rng)
    if learning:
        angle = state.angles[kind] * math.exp(learning * (math.exp(min(gain, 0.0)) - 0.82) / 2)
        state.angles[kind] = min(max(angle, 0.01), QUARTER_TURN)
