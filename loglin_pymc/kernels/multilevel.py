"""Reversible jump for a multilevel model, at a cost that is linear in the number of areas.

An area's counts are multinomial, given its total. Their log rates add up two levels of
coefficients: those that all the areas share, and the area's own. Given the other level, each is a
batch of small independent blocks: one for the shared level, and one for each area.

As in `jump`, a quadratic surrogate for the log likelihood makes the proposals. Under it a block is
normal, so its coefficients are a function of the scales and of standard normal z. A move changes a
scale, a switch or z, and is accepted by its evidence under the surrogate and by the change in the
surrogate's misfit. A term that is out keeps a scale near the one that it would have if it were in,
as a pseudo-prior (Carlin and Chib 1995).
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from .algebra import exp_nonpositive
from .compile import inner, kernel, lean
from .records import record
from .switches import Rules, Setting, draw_rates, flip

_WALKS = 0.3, 0.7  # the chances of a walk of a scale, at the shared level and at the areas'
_RAREST_FLIP = 0.15
_UNGUIDED = 0.2  # the chance that a term that is out takes its scale from the prior
_STEP = 5.0  # the longest of a walk of z, over all its dimensions


@record
class Level(NamedTuple):
    columns: Floats  # by coefficient and cell of an area
    feature: Ints  # by coefficient, the feature of areas that multiplies it; empty for their own
    term: Ints  # by coefficient. Those of a term are adjacent
    information: Floats  # by block, under the surrogate
    slope: Floats  # by block, where the other level is 0


@record
class Problem(NamedTuple):
    counts: Floats  # by area and cell
    offset: Floats
    features: Floats  # by feature and area: the constant, and then the covariates
    shared: Level
    own: Level
    cross: Floats  # by area, the information between its coefficients and its log rates
    twin: Ints  # by shared coefficient, the areas' own of the same column, or -1
    variance: Floats  # by term, at a log scale of 0
    switch: Ints  # by term, or -1 if it is held
    spread: float  # the prior's standard deviation of a log scale
    freedom: float  # of the Student t from which an area draws a term's coefficients


@record
class State(NamedTuple):
    shared: Floats  # in one block
    own: Floats
    weights: Floats  # by area and term: the gamma multiplier of a precision that makes it a t
    log_scales: Floats  # by term, of its variance
    guides: Floats  # the mean and spread of each of those while its term is in
    steps: Floats  # by term, of the walk of its log scale
    chances: Floats  # by term, that a sweep tries to flip it


class Kept(NamedTuple):
    """With a row for each draw."""

    shared: Floats
    own: Floats
    log_sums: Floats  # of the rates of each area's cells
    log_scales: Floats
    on: Bools
    log_likelihood: Floats


class _Fit(NamedTuple):
    """The surrogate's posterior of each block, over the `active` coefficients."""

    active: Ints
    root: Floats  # L, the lower Cholesky factor of the precision
    centre: Floats  # Lᵀ times the mean
    log_evidence: float


@lean
def _is_in(problem: Problem, setting: Setting, t: int) -> bool:
    return bool(problem.switch[t] < 0 or setting.on[problem.switch[t]])


@lean
def _precision(problem: Problem, state: State, t: int) -> float:
    return math.exp(-state.log_scales[t]) / problem.variance[t]


@inner
def _log_rates(problem: Problem, level: Level, x: Floats) -> Floats:
    """What a level adds, by area and cell."""
    if not len(level.feature):
        return np.dot(x, level.columns)
    core = np.zeros((len(problem.features), level.columns.shape[1]))
    for i, j in enumerate(level.feature):
        for k in range(core.shape[1]):
            core[j, k] += x[0, i] * level.columns[i, k]
    return np.dot(problem.features.T, core)


@inner
def _log_likelihoods(problem: Problem, eta: Floats, rest: Floats, log_sums: Floats) -> Floats:
    """By area, at the sum of two parts of the log rates and the offset. It overwrites `eta`."""
    (areas, cells), counts, offset = eta.shape, problem.counts, problem.offset
    values, flat = np.empty(areas), eta.ravel()
    for a in range(areas):
        top = -np.inf
        for k in range(cells):
            eta[a, k] += rest[a, k] + offset[a, k]
            top = eta[a, k] if eta[a, k] > top else top
        value = 0.0
        for k in range(cells):
            eta[a, k] -= top
            value += counts[a, k] * eta[a, k]
        values[a], log_sums[a] = value, top
    for i in range(len(flat)):
        flat[i] = exp_nonpositive(flat[i])
    for a in range(areas):
        total = size = 0.0
        for k in range(cells):
            total += eta[a, k]
            size += counts[a, k]
        total = math.log(total)
        values[a] -= size * total
        log_sums[a] += total
    return values


@inner
def _misfits(problem: Problem, level: Level, x: Floats, slope: Floats, rest: Floats) -> Floats:
    """By block, the log likelihood less the surrogate."""
    values = _log_likelihoods(problem, _log_rates(problem, level, x), rest, np.empty(len(rest)))
    out, information = np.zeros(len(x)), level.information
    for a in range(len(values)):
        out[min(a, len(x) - 1)] += values[a]
    for b in range(len(x)):
        for i in range(x.shape[1]):
            if x[b, i] != 0:
                total = 0.0
                for j in range(x.shape[1]):
                    total += information[b, i, j] * x[b, j]
                out[b] -= x[b, i] * (slope[b, i] - total / 2)
    return out


@inner
def _slope(problem: Problem, state: State, level: Level, rest: Floats) -> Floats:
    """The surrogate's at 0, given the other level, whose log rates are `rest`."""
    slope, cross, own = level.slope.copy(), problem.cross, state.own
    areas, width, cells = cross.shape
    pull = np.zeros((areas if len(level.feature) else 0, cells))
    for a in range(areas):
        for i in range(width):
            total = 0.0
            if len(pull):
                for k in range(cells):
                    pull[a, k] += own[a, i] * cross[a, i, k]
            else:
                for k in range(cells):
                    total += cross[a, i, k] * rest[a, k]
                slope[a, i] -= total
    if len(pull):
        core = np.dot(problem.features, pull)
        for i, j in enumerate(level.feature):
            for k in range(cells):
                slope[0, i] -= level.columns[i, k] * core[j, k]
    return slope


@inner
def _fit(problem: Problem, state: State, setting: Setting, level: Level, slope: Floats) -> _Fit:
    active, precision, size = np.empty(len(level.term), np.int64), np.empty(len(level.term)), 0
    for i, t in enumerate(level.term):
        if _is_in(problem, setting, t):
            active[size], precision[size] = i, _precision(problem, state, t)
            size += 1
    root, centre = np.empty((len(slope), size, size)), np.empty((len(slope), size))
    information, weights, term = level.information, state.weights, level.term
    twice, ratio = 0.0, 1.0
    for i in range(size):  # the blocks are innermost, so that they need not wait for each other
        for j in range(i):
            for b in range(len(slope)):
                total = information[b, active[i], active[j]]
                for k in range(j):
                    total -= root[b, i, k] * root[b, j, k]
                root[b, i, j] = total / root[b, j, j]
        for b in range(len(slope)):
            prior = precision[i] * weights[b, term[active[i]]]
            pivot, total = information[b, active[i], active[i]] + prior, slope[b, active[i]]
            for k in range(i):
                pivot -= root[b, i, k] * root[b, i, k]
                total -= root[b, i, k] * centre[b, k]
            root[b, i, i] = math.sqrt(pivot)
            centre[b, i] = total / root[b, i, i]
            twice, ratio = twice + centre[b, i] ** 2, ratio * (pivot / prior)
            if ratio > 1e200:
                twice, ratio = twice - math.log(ratio), 1.0
    return _Fit(active[:size], root, centre, (twice - math.log(ratio)) / 2)


@inner
def _standardised(fit: _Fit, x: Floats, rng: np.random.Generator) -> Floats:
    """z. A coefficient that is out of the model gets a new one."""
    z, i = np.empty(x.shape), 0
    for column in range(x.shape[1]):
        used = i < len(fit.active) and fit.active[i] == column
        for b in range(len(x)):
            total = -fit.centre[b, i] if used else rng.standard_normal()
            for j in range(i, len(fit.active) if used else 0):
                total += fit.root[b, j, i] * x[b, fit.active[j]]
            z[b, column] = total
        i += used
    return z


@inner
def _coefficients(fit: _Fit, z: Floats) -> Floats:
    x = np.zeros(z.shape)
    for i in range(len(fit.active) - 1, -1, -1):
        for b in range(len(z)):
            total = fit.centre[b, i] + z[b, fit.active[i]]
            for j in range(i + 1, len(fit.active)):
                total -= fit.root[b, j, i] * x[b, fit.active[j]]
            x[b, fit.active[i]] = total / fit.root[b, i, i]
    return x


@inner
def _draw_scales(
    problem: Problem,
    state: State,
    setting: Setting,
    level: Level,
    x: Floats,
    rng: np.random.Generator,
) -> None:
    """Each term's weights and scale given its coefficients, or by its guide if it is out."""
    first, freedom = 0, problem.freedom
    while first < len(level.term):
        t, stop = level.term[first], first
        while stop < len(level.term) and level.term[stop] == t:
            stop += 1
        width = (stop - first) * _is_in(problem, setting, t)
        precision, total = _precision(problem, state, t), 0.0
        for b in range(len(x)):
            square = 0.0
            for i in range(first, stop):
                square += x[b, i] ** 2
            if not len(level.feature):
                gamma = rng.standard_gamma((freedom + width) / 2)
                state.weights[b, t] = 2 * gamma / (freedom + precision * square)
            total += state.weights[b, t] * square / problem.variance[t]
        if not width:
            mean, spread = (0.0, problem.spread) if rng.random() < _UNGUIDED else _guide(state, t)
            state.log_scales[t] = mean + spread * rng.standard_normal()
        elif total:
            new = math.log(total / 2 / rng.standard_gamma(width * len(x) / 2))
            if (new**2 - state.log_scales[t] ** 2) / problem.spread**2 < 2 * _exponential(rng):
                state.log_scales[t] = new
        first = stop


@lean
def _guide(state: State, t: int) -> tuple[float, float]:
    return state.guides[0, t], state.guides[1, t]


@lean
def _log_guided(problem: Problem, state: State, t: int) -> float:
    """The log density of a scale while its term is out, less that of its prior."""
    (mean, spread), value = _guide(state, t), state.log_scales[t]
    gap = ((value / problem.spread) ** 2 - ((value - mean) / spread) ** 2) / 2
    return math.log(_UNGUIDED + (1 - _UNGUIDED) * problem.spread / spread * math.exp(gap))


@lean
def _exponential(rng: np.random.Generator) -> float:
    return -math.log(rng.random())


@inner
def _move(
    problem: Problem,
    state: State,
    rules: Rules,
    setting: Setting,
    level: Level,
    x: Floats,
    rest: Floats,
    tuning: bool,
    exact: bool,
    rng: np.random.Generator,
) -> None:
    """One level's switches, scales and coefficients `x`. Unless `exact`, the surrogate rules."""
    _draw_scales(problem, state, setting, level, x, rng)
    slope = _slope(problem, state, level, rest)
    fit, now = _fit(problem, state, setting, level, slope), x.copy()
    z, misfits = _standardised(fit, x, rng), _misfits(problem, level, x, slope, rest)
    for turn in range(2 * len(level.term) if exact else 0):
        i, flipping = turn // 2, turn % 2 == 0
        t = level.term[i]
        if i and level.term[i - 1] == t:
            continue
        switch, old = problem.switch[t], state.log_scales[t]
        if flipping:
            held = switch < 0 or setting.parents_off[switch] or setting.children_on[switch]
            if held or rng.random() > state.chances[t]:
                continue
            change = flip(rules, setting, switch)
            change += (1 - 2 * setting.on[switch]) * _log_guided(problem, state, t)
        elif _is_in(problem, setting, t) and rng.random() < _WALKS[int(not len(level.feature))]:
            state.log_scales[t] += state.steps[t] * rng.standard_normal()
            change = (old**2 - state.log_scales[t] ** 2) / (2 * problem.spread**2)
        else:
            continue
        other = _fit(problem, state, setting, level, slope)
        change += other.log_evidence - fit.log_evidence + _exponential(rng)
        moved = _coefficients(other, z)
        others = _misfits(problem, level, moved, slope, rest)
        accepted = change + others.sum() - misfits.sum() > 0
        if accepted:
            fit, now, misfits = other, moved, others
        else:
            state.log_scales[t] = old
            if flipping:
                flip(rules, setting, switch)
        if tuning and flipping:
            state.chances[t] = 0.9 if accepted else max(0.9 * state.chances[t], _RAREST_FLIP)
        elif tuning:
            state.steps[t] *= 1.2 if accepted else 0.88
    for walking in range(1 + exact):  # a walk leaves a tail in which the surrogate is too thin
        proposed, gains = z.copy(), np.zeros(len(z))
        for b in range(len(z)):
            step = _STEP * rng.random() / math.sqrt(max(len(fit.active), 1))
            for i in fit.active:
                noise = rng.standard_normal()
                proposed[b, i] = z[b, i] + step * noise if walking else noise
                gains[b] += walking * (z[b, i] ** 2 - proposed[b, i] ** 2) / 2
        moved = _coefficients(fit, proposed)
        others = _misfits(problem, level, moved, slope, rest)
        for b in range(len(x)):
            if not exact or misfits[b] - others[b] - gains[b] < _exponential(rng):
                misfits[b] = others[b]
                _copy(proposed[b], z[b])
                _copy(moved[b], now[b])
    _copy(now.ravel(), x.ravel())


@inner
def _renew(
    problem: Problem, state: State, setting: Setting, rest: Floats, rng: np.random.Generator
) -> None:
    """Propose each area's effects on one term from the prior, whose tails the surrogate lacks.

    An area whose few people all answer alike bounds its effect on one side only.
    """
    level, own, freedom = problem.own, state.own, problem.freedom
    t = level.term[int(rng.random() * len(level.term))]
    if not _is_in(problem, setting, t):
        return
    new, weights, sums = own.copy(), np.empty(len(own)), np.empty(len(own))
    for a in range(len(own)):
        weights[a] = 2 * rng.standard_gamma(freedom / 2) / freedom
        spread = 1 / math.sqrt(weights[a] * _precision(problem, state, t))
        for i in range(len(level.term)):
            if level.term[i] == t:
                new[a, i] = spread * rng.standard_normal()
    before = _log_likelihoods(problem, _log_rates(problem, level, own), rest, sums)
    after = _log_likelihoods(problem, _log_rates(problem, level, new), rest, sums)
    for a in range(len(own)):
        if before[a] - after[a] < _exponential(rng):
            state.weights[a, t] = weights[a]
            _copy(new[a], own[a])


@lean
def _trade(problem: Problem, state: State, setting: Setting, rng: np.random.Generator) -> None:
    """Redraw how each sum is split between the two levels, which the likelihood does not see."""
    own, features, weights = state.own, problem.features, state.weights
    for i, c in enumerate(problem.twin):
        t = problem.own.term[c]
        if c < 0 or not _is_in(problem, setting, t):
            continue
        j, weight, pull = problem.shared.feature[i], 0.0, 0.0
        for a in range(len(own)):
            weight += weights[a, t] * features[j, a] ** 2
            pull += weights[a, t] * features[j, a] * own[a, c]
        above = _precision(problem, state, problem.shared.term[i])
        below = _precision(problem, state, t)
        precision = above + below * weight
        shift = (below * pull - above * state.shared[0, i]) / precision
        shift += rng.standard_normal() / math.sqrt(precision)
        state.shared[0, i] += shift
        for a in range(len(own)):
            own[a, c] -= shift * features[j, a]


@kernel
def sweep(
    problem: Problem,
    state: State,
    rules: Rules,
    setting: Setting,
    kept: Kept,
    thinning: int,
    tuning: bool,
    exact: bool,
    rng: np.random.Generator,
    halt: Bools,
) -> None:
    """Fill `kept`, with `thinning` sweeps for each row."""
    shared, own = problem.shared, problem.own
    for row in range(len(kept.on)):
        for turn in range(2 * thinning):
            if halt[0]:
                return
            level, other = (shared, own) if turn % 2 else (own, shared)
            x, y = (state.shared, state.own) if turn % 2 else (state.own, state.shared)
            draw_rates(rules, setting, rng)
            rest = _log_rates(problem, other, y)
            _move(problem, state, rules, setting, level, x, rest, tuning, exact, rng)
            if exact and not turn % 2:
                _renew(problem, state, setting, rest, rng)
            _trade(problem, state, setting, rng)
        eta, rest = _log_rates(problem, own, state.own), _log_rates(problem, shared, state.shared)
        kept.log_likelihood[row] = _log_likelihoods(problem, eta, rest, kept.log_sums[row]).sum()
        _copy(state.shared.ravel(), kept.shared[row])
        _copy(state.own.ravel(), kept.own[row].ravel())
        _copy(state.log_scales, kept.log_scales[row])
        for switch in range(len(setting.on)):
            kept.on[row, switch] = setting.on[switch]


@lean
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]
