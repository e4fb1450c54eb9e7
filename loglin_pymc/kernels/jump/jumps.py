"""Reversible jumps (Green 1995), which change the model and all its coefficients at once."""

import math

import numpy as np

from ...arrays import Bools, Floats, Ints
from ..compile import inner
from ..surrogate import Gaussian, extend, subspace
from ..switches import flip
from ..target import precisions
from .state import ACCEPTED, PROPOSED, Problem, State, Tuning, accept
from .trajectory import birth_and_death
from .within import commit, spend

_MAPPED = 0.7  # the share of jumps that use `_rescale`, whose map may suit a model badly
_SCREEN_MARGIN = 3.0  # of the log ratio, within which the surrogate alone decides nothing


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
    old, shift, slope = log_scales[scale], tuning.scale_map[0, scale], tuning.scale_map[1, scale]
    log_scales[scale] = shift + slope * old if entering else (old - shift) / slope
    change = (
        prior.hyperprior(prior.shape, log_scales[scale])[0] - prior.hyperprior(prior.shape, old)[0]
    )
    return change + (math.log(slope) if entering else -math.log(slope))


@inner
def _change_model(
    problem: Problem,
    tuning: Tuning,
    state: State,
    gaussian: Gaussian,
    log_odds: float,
    exact: bool,
    rng: np.random.Generator,
) -> bool:
    """Try to move to the switches' model."""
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
        if rng.random() < _MAPPED:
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
    screen = math.copysign(max(abs(log_ratio) - _SCREEN_MARGIN - changed / 4, 0.0) / 2, log_ratio)
    if not accept(screen, rng):
        return False

    beta, log_likelihood, error = state.beta, state.log_likelihood[0], 0.0
    if exact and changed:
        beta, log_likelihood, error = birth_and_death(
            problem.target, gaussian, union, beta, log_likelihood, births, deaths, rng
        )
        spend(problem, state, union, 0)
    columns, kept = np.empty(union, np.int64), 0
    for j in range(union):
        if j - kept >= n_leaving or leaving[j - kept] != j:
            columns[kept] = gaussian.columns[j]
            kept += 1
    log_ratio += error - screen
    prior, old = problem.target.prior, gaussian.columns[:size]
    if not commit(prior, state, old, columns[:kept], beta, log_likelihood, log_ratio, rng):
        return False
    for j in range(kept):
        gaussian.columns[j] = columns[j]
    state.effort[0] += extend(gaussian, leaving[0] if n_leaving else kept, kept)
    state.size[0] = kept
    for g in range(len(log_scales)):
        state.log_scales[g] = log_scales[g]
    return True


@inner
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
    accepted = False
    for switch in switches:
        log_odds += flip(rules, setting, switch) - (np.inf if setting.parents_off[switch] else 0.0)
    if log_odds > -np.inf:
        log_odds += rules.extra(setting.data, setting.on)
    if log_odds > -np.inf:
        accepted = _change_model(problem, tuning, state, gaussian, log_odds, exact, rng)
        tally[PROPOSED, switches[0]] += 1
        tally[ACCEPTED, switches[0]] += accepted
    if not accepted:
        for k in range(len(switches) - 1, -1, -1):
            flip(rules, setting, switches[k])


@inner
def _choose_ancestry(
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


@inner
def jumps(
    problem: Problem,
    tuning: Tuning,
    state: State,
    gaussian: Gaussian,
    chosen: Ints,
    exact: bool,
    rng: np.random.Generator,
) -> None:
    """Try a birth or death at each switch, then some swaps of two, then ancestral jumps."""
    setting, attempt = state.setting, tuning.schedule.jump_chance
    on, total = setting.on, len(setting.on)
    swaps, n_on = (total + 3) // 4, 0
    for visit in range(total + swaps + tuning.schedule.ancestral_tries):
        count, log_odds, chance, mark = 1, 0.0, 1.0, rng.random()
        if visit < total:
            chosen[0] = visit
        elif visit < total + swaps:  # a swap keeps the number that are on, so this is symmetric
            if visit == total:
                for switch in range(total):
                    n_on += on[switch]
            if not 0 < n_on < total:
                continue
            chosen[0] = _pick(on, True, int(rng.random() * n_on))
            chosen[1], count = _pick(on, False, int(rng.random() * (total - n_on))), 2
        else:
            term = int(rng.random() * len(tuning.schedule.ancestral))
            if mark >= tuning.schedule.ancestral[term]:
                continue
            count, log_odds = _choose_ancestry(problem, state, term, chosen, rng)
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
