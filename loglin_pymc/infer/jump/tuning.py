"""What warm-up learns for the chain over models. None of it changes the stationary distribution."""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...kernels.jump import state
from ...kernels.laplace import Laplace
from ...kernels.jump.leapfrog import Metric
from ...kernels.jump.state import Conditionals, Problem, Schedule, Tuning
from ...kernels.surrogate import Surrogate
from ...kernels.target import precisions
from ...model.switches import Switches
from .anchors import SURE, anchors_of, conditionals_of, metric_of, tied_terms

_LEAST_ATTEMPT, _MOST_ATTEMPT = 0.05, 0.9  # at even odds, certain attempts would alternate
_SURE_ATTEMPT = 0.99  # at long odds
_LONGEST_JUMP = 48  # steps
_RAREST = 250  # sweeps. A dense move that would be rarer is not worth its memory.
_DEAR = 1e6  # the effort of a dense move that is too much for every sweep
_LONG_RUN = 2500  # draws, which show a term's place better than the surrogate does
_ENOUGH = 0.3  # the variance of a share, times the sweeps, that needs no more visits
_MOST_TURNS, _NEIGHBOURS = 24, 5


class Experience(NamedTuple):
    """What the chains have seen since they were last tuned."""

    surrogate: Surrogate
    included: Bools  # by draw and term
    shares: Floats  # of the time that each term was in
    variances: Floats  # of those shares, times the number of sweeps
    log_scales: Floats  # their means
    tally: Floats
    risk: Floats

    @property
    def slow(self) -> Bools:
        """The terms that flip, but soon flip back."""
        return self.variances > 5 * self.shares * (1 - self.shares)

    def correlation(self, term: int | np.integer, others: Ints) -> Floats:
        x = self.included[:, np.r_[term, others]] - self.shares[np.r_[term, others]]
        squares = (x * x).sum(axis=0) + 1
        return x[:, 0] @ x[:, 1:] / np.sqrt(squares[0] * squares[1:])


def tune(
    problem: Problem, switches: Switches, seen: Experience, earlier: Tuning | Laplace
) -> Tuning:
    """The first tuning starts from the largest model's fit, and the others from the one before."""
    if isinstance(earlier, Laplace):
        entry = np.array([earlier.log_scales, np.minimum(0.8 * earlier.spreads, 1)])
        steps, rota = np.zeros(len(switches), np.int64), np.zeros(0, np.int64)
    else:
        entry, steps, rota = earlier.entry, earlier.steps, earlier.schedule.rota
    prior, surrogate, tally = problem.target.prior, seen.surrogate, seen.tally
    precision = precisions(prior, np.arange(len(problem.term_of)), seen.log_scales)
    off, on = tally[state.FREE_OFF], tally[state.FREE_ON]
    reached = np.ones(len(seen.shares), bool)  # the terms that could explain another away
    if switches.owners is not None:
        reached[switches.owners] = on + off >= (on + off).max(initial=0) / 4
    anchored = anchors_of(problem, surrogate, precision, seen.shares, reached)
    if isinstance(earlier, Tuning) and len(seen.included) >= _LONG_RUN:
        anchored |= _sure_parents(problem, switches, seen, earlier)
    conditionals = conditionals_of(problem, switches, surrogate, precision, anchored)
    attempt = attempts(on, off)
    if switches.extra is not None:  # or barred models block the way
        attempt = attempt.clip(0.3)
    # Lengthen the jumps whose outcome the surrogate foretells badly.
    mismatch = tally[state.MISMATCH] / (tally[state.TESTED] + 1)
    steps = np.where(mismatch > 1.2, np.clip(2 * steps, 3, _LONGEST_JUMP), steps)

    rescaling, metric = rescalings(problem, conditionals), metric_of(problem, conditionals)
    schedule = _schedule(problem, switches, seen, conditionals, metric, rota, attempt)
    return Tuning(surrogate, conditionals, metric, schedule, rescaling, attempt, steps, entry)


def _sure_parents(problem: Problem, switches: Switches, seen: Experience, earlier: Tuning) -> Bools:
    """The terms that have hardly left, and that a slow term needs or that were anchors before.

    Where margins are uneven a term largely repeats its parents, and cannot move unless they follow.
    There are none unless jumps are being made, by which they could still leave.
    """
    found = np.isin(np.arange(len(seen.shares)), problem.term_of[earlier.conditionals.anchors])
    if switches.owners is not None:
        for term in np.flatnonzero(seen.slow & (seen.variances > _ENOUGH)):
            found[switches.owners[switches.ancestry[term]]] = True
    return found & (seen.shares > SURE) & (earlier.schedule.periods[state.WHOLE] < _RAREST)


def attempts(on: Floats, off: Floats) -> Floats:
    """Seldom try to leave a setting that is nearly always right. The way back gets likelier."""
    odds = (on + 1) / (off + 1)
    most = np.interp(abs(np.log(odds)), [0.3, 1], [_MOST_ATTEMPT, _SURE_ATTEMPT])
    return np.clip([4 * odds, 4 / odds], _LEAST_ATTEMPT, most)


def rescalings(problem: Problem, given: Conditionals) -> Floats:
    """The chance of each scale's random walk. A grid through a scale serves for several sweeps."""
    prior, gridded = problem.target.prior, given.visits[given.nodes[given.visits] > 1]
    chances = np.ones(prior.scales)
    chances[prior.scale_of[problem.starts[gridded]]] = 1 / 8
    return chances


def _visit_efforts(sizes: Ints, shares: Floats) -> Floats:
    """About the nanoseconds of a visit to each term, which costs only while the term is in."""
    return shares * (400 + sizes * sizes.sum() / 6)


def _rota(
    problem: Problem, switches: Switches, seen: Experience, given: Conditionals, earlier: Ints
) -> tuple[Ints, Ints]:
    """More visits for the few terms that hold the errors up, and for those they trade off with.

    Also each one's rival: the closest of those that is seldom in together with it. A term
    that has hardly left cannot show that, so its rival is any that largely repeats it.
    """
    sizes, starts = np.diff(problem.starts), problem.starts
    wanted = np.bincount(earlier, minlength=len(sizes)).clip(1) * seen.variances / _ENOUGH
    visited = np.isin(np.arange(len(sizes)), given.visits)
    turns = np.where(visited, wanted.clip(1, _MOST_TURNS), 0.0)
    precision = given.diagonal + problem.target.prior.precision / 3 + 1e-300
    rivals, flippable = np.full(len(sizes), -1), given.switch_of >= 0

    def overlaps(term: int | np.integer) -> Floats:
        """The sum of its squared correlations with each other term."""
        own = slice(*starts[term : term + 2])
        squares = (given.coupling[own] ** 2 / precision[own, None]).sum(axis=0) / precision
        return np.bincount(problem.term_of, squares, len(sizes)) * visited

    for term, count in zip(np.flatnonzero(turns > 1.5), turns[turns > 1.5], strict=True):
        overlap = overlaps(term) * seen.shares
        near = np.argsort(-overlap)[:_NEIGHBOURS]
        near = near[overlap[near] > 0.02]
        turns[near] = np.maximum(turns[near], count)
        near = near[flippable[near] & (seen.correlation(term, near) < -0.25)]
        rivals[term] = near[0] if len(near) and flippable[term] else -1
    for term in np.flatnonzero(flippable & (seen.shares > 0.9) & (rivals < 0)):
        overlap, switch = overlaps(term) * flippable, given.switch_of[term]
        for other in np.argsort(-overlap)[: np.sum(overlap > sizes[term] / 2)]:
            if (
                switch not in switches.ancestry[other]
                and given.switch_of[other] not in switches.ancestry[term]
            ):
                rivals[term] = other
                break
    cost = _visit_efforts(sizes, seen.shares) + seen.risk * problem.target.cost
    more, usual = (turns - visited) @ cost, cost @ visited + problem.target.cost
    turns = visited + (turns - visited) * min(1, usual / (more + 1))
    return np.repeat(np.arange(len(sizes)), turns.round().astype(int)), rivals


def _well_seen(problem: Problem, given: Conditionals, shares: Floats) -> bool:
    """Whether the data pin down every coefficient of the terms that are often in."""
    curvatures = given.diagonal.copy()
    curvatures[given.anchors] = np.diag(given.root) ** 2
    return bool((curvatures[shares[problem.term_of] > 0.1] > state.WEAK).all())


def _schedule(
    problem: Problem,
    switches: Switches,
    seen: Experience,
    given: Conditionals,
    metric: Metric,
    earlier: Ints,
    attempt: Floats,
) -> Schedule:
    """Dearer moves are made more rarely, so that none takes most of the time.

    A jump refactorises a dense matrix. So it is kept for the switches that the cheap moves seldom
    flip, and gets more time the more those hold the errors up.
    """
    sizes, cost = np.diff(problem.starts), problem.target.cost
    rota, rivals = _rota(problem, switches, seen, given, earlier)
    size, dimensions = float(seen.shares @ sizes), switches.dimensions(sizes[:-1])
    moving = _visit_efforts(sizes, seen.shares)[rota].sum() + 2000
    correcting = (seen.risk[rota].clip(max=1).sum() + 0.5) * (cost + 500)
    anchored = 2000 + (30 * cost if len(metric.wide) else 5 * cost + len(given.anchors) ** 2)
    dense = size**2 * (4 + size / 80) + 6 * cost + size * sizes.sum() / 8 + 4000
    # Smaller batches are rejected less, and are worth it as far as corrections are cheap.
    rejected = float(np.clip(0.55 * correcting / (moving + correcting), 0.05, 0.4))

    off, on = free = seen.tally[[state.FREE_OFF, state.FREE_ON]]
    sweeps, unreached = (on + off).max(initial=1), given.term_of < 0
    budget = max(dense / 2, 2e5 if unreached.all() else 2e4)
    whole = np.array([sum(dimensions[needs]) for needs in switches.ancestry] + [0])
    leaping = np.clip(0.1 * budget / (1000 + whole * (size + whole) ** 2), 0, 0.1)
    leaping *= np.diff(problem.rules.ancestry.start) > 1
    owners = switches.owners if switches.extra is None else None
    certain = (
        owners is not None and not tied_terms(problem)[owners].any()
    )  # if they are all anchors
    if len(switches) and unreached.all() and not (certain and dense > _DEAR):  # only jumps can flip
        visits = given.visits if problem.target.prior.scales > 1 else rota[:0]
        return Schedule(visits, rivals, rejected, np.ones(2, np.int64), attempt, leaping)

    doubt, flips = on * off / (on + off + 1), seen.tally[state.FLIPPED]
    sticky = np.clip(2 - 2 * (flips + 0.1) / (doubt + 0.15), 0.02, 1)
    wanted = np.where(unreached | seen.slow[given.term_of], 1, sticky)
    each = (free / sweeps * attempt + 1e-3).sum(axis=0)
    each *= 1000 + size**2 * (1 + dimensions / 2 + size / 200)
    chance = wanted * min(1, budget / (wanted @ each + 1))
    jumping = chance * attempt
    jumping[0, unreached] = _MOST_ATTEMPT  # an anchor that leaves must soon be back

    # The variance that a switch would add under those flips alone, over an independent coin's.
    slowest = (16 * doubt**2 / sweeps / (flips + 1)).max(initial=0)
    spare = 0.4 * (moving + correcting) * np.clip(slowest / 4, 1, 10)
    short = min(math.ceil(anchored / spare), 3)
    long = short * math.ceil((dense + chance @ each) / (short * spare / 2 + anchored))
    if long < 10 and slowest < 4 and _well_seen(problem, given, seen.shares):
        long *= 3  # as nothing waits on a jump or a stride
    long = long if long < _RAREST else 2**40
    return Schedule(rota, rivals, rejected, np.array([short, long]), jumping, leaping)
