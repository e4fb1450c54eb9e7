"""How a chain shares its time between the moves. Efforts are in about nanoseconds."""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...kernels.jump import state
from ...kernels.jump.leapfrog import Metric
from ...kernels.jump.state import Conditionals, Problem, Schedule
from ...kernels.surrogate import Surrogate
from ...model.switches import Switches
from .anchors import tied_terms

_SLOW = 5  # the variance of a slow term's share, over that of an independent coin's
_MOST_VISITS = 24  # to one term in a sweep
_NEIGHBOURS, _LEAST_OVERLAP = 5, 0.02  # the terms that share a slow one's visits
_OPPOSED = -0.25  # the correlation of two indicators, below which their terms are partners
_SELDOM_OUT = 0.9  # the share of a term that leaves too seldom to show such a correlation

EVEN_ATTEMPT = 0.9  # the chance of trying a flip at even odds, where 1 would make it alternate
MOST_ANCESTRAL = 0.1  # the chance of an ancestral jump, and its share of the effort for jumps
_JUMPS_EFFORT, _SOLE_JUMPS_EFFORT = 2e4, 2e5  # the least for jumps, and if nothing else flips
_LEAST_JUMPING = 0.02  # the chance of a jump at a switch that `gibbs` flips freely
_SPARE = 0.4  # the effort for Hamiltonian moves and jumps, over that of `gibbs`
_REJECTED = 0.05, 0.4  # the least and most of the batches that are meant to be rejected
_ANCHOR_PERIOD = 3  # the most sweeps to a move of the anchors
_FREQUENT, _RARER = 10, 3  # a period of dense moves, below which they may be so much rarer
_COSTLY = 1e6  # the effort of a dense move that is too much for every sweep
RAREST = 250  # sweeps. A dense move that would be rarer is not worth its memory.
_NEVER = 2**40


class Statistics(NamedTuple):
    """What the chains have seen since they were last tuned."""

    surrogate: Surrogate
    included: Bools  # by draw and term
    shares: Floats  # of the time that each term was in
    variances: Floats  # of those shares, times the number of sweeps
    enough: float  # such a variance that needs no more visits
    log_scales: Floats  # their means
    tally: Floats
    load: Floats

    @property
    def slow(self) -> Bools:
        """The terms that flip, but soon flip back."""
        return self.variances > _SLOW * self.shares * (1 - self.shares)

    def correlation(self, term: int | np.integer, others: Ints) -> Floats:
        x = self.included[:, np.r_[term, others]] - self.shares[np.r_[term, others]]
        squares = (x * x).sum(axis=0) + 1
        return x[:, 0] @ x[:, 1:] / np.sqrt(squares[0] * squares[1:])


def schedule_of(
    problem: Problem,
    switches: Switches,
    seen: Statistics,
    given: Conditionals,
    metric: Metric,
    earlier: Ints,
    attempt: Floats,
) -> Schedule:
    """Costlier moves are made more rarely, so that none takes most of the time.

    A jump refactorises a dense matrix. So it is kept for the switches that `gibbs` seldom flips.
    `earlier` is the last scan.
    """
    sizes, cost = np.diff(problem.starts), problem.target.cost
    size, dimensions = float(seen.shares @ sizes), switches.dimensions(sizes[:-1])
    scan, partners = _scan(problem, switches, seen, given, earlier)

    # The efforts of each kind of move, as the kernels count them.
    visiting = _visit_efforts(sizes, seen.shares)[scan].sum() + 2000
    correcting = (seen.load[scan].clip(max=1).sum() + 0.5) * (cost + 500)
    anchored = 2000 + (30 * cost if len(metric.wide) else 5 * cost + len(given.anchors) ** 2)
    dense = size**2 * (4 + size / 80) + 6 * cost + size * sizes.sum() / 8 + 4000
    jumping = 1000 + size**2 * (1 + dimensions / 2 + size / 200)  # by switch
    added = np.array([sum(dimensions[needs]) for needs in switches.ancestry] + [0])
    jumping_ancestry = 1000 + added * (size + added) ** 2  # by term

    # Smaller batches are rejected less, and are worth it as far as corrections are cheap.
    rejected = float(np.clip(0.55 * correcting / (visiting + correcting), *_REJECTED))
    unreached = given.term_of < 0  # the switches that only jumps can flip
    budget = max(dense / 2, _SOLE_JUMPS_EFFORT if unreached.all() else _JUMPS_EFFORT)
    ancestral = MOST_ANCESTRAL * np.minimum(budget / jumping_ancestry, 1)
    ancestral *= np.diff(problem.rules.ancestry.start) > 1
    owners = switches.owners if switches.extra is None else None
    certain = owners is not None and not tied_terms(problem)[owners].any()  # if all are anchors
    if len(switches) and unreached.all() and not (certain and dense > _COSTLY):
        visits = given.visits if problem.target.prior.scales > 1 else scan[:0]
        return Schedule(visits, partners, rejected, np.ones(2, np.int64), attempt, ancestral)

    off, on = free = seen.tally[[state.FREE_OFF, state.FREE_ON]]
    sweeps, flips = (on + off).max(initial=1), seen.tally[state.FLIPPED]
    doubt = on * off / (on + off + 1)  # half the flips that an independent coin would make
    sticky = np.clip(2 - 2 * (flips + 0.1) / (doubt + 0.15), _LEAST_JUMPING, 1)
    wanted = np.where(unreached | seen.slow[given.term_of], 1, sticky)
    each = (free / sweeps * attempt + 1e-3).sum(axis=0) * jumping
    chance = wanted * min(1, budget / (wanted @ each + 1))
    jump_chance = chance * attempt
    jump_chance[0, unreached] = EVEN_ATTEMPT  # an anchor that leaves must soon be back

    spare = _SPARE * (visiting + correcting)
    short = min(math.ceil(anchored / spare), _ANCHOR_PERIOD)
    long = short * math.ceil((dense + chance @ each) / (short * spare / 2 + anchored))
    if long < _FREQUENT and _well_seen(problem, given, seen.shares):
        long *= _RARER  # as there is no tail to walk down
    periods = np.array([short, long if long < RAREST else _NEVER])
    return Schedule(scan, partners, rejected, periods, jump_chance, ancestral)


def _well_seen(problem: Problem, given: Conditionals, shares: Floats) -> bool:
    """Whether the data pin down every coefficient of the terms that are often in."""
    curvatures = given.diagonal.copy()
    curvatures[given.anchors] = np.diag(given.root) ** 2
    return bool((curvatures[shares[problem.term_of] > 0.1] > state.WEAK).all())


def _visit_efforts(sizes: Ints, shares: Floats) -> Floats:
    """A visit to a term costs only while the term is in."""
    return shares * (400 + sizes * sizes.sum() / 6)


def _overlaps(problem: Problem, given: Conditionals, term: int | np.integer) -> Floats:
    """The sum of a term's squared correlations with each term that `gibbs` visits."""
    precision = given.diagonal + problem.target.prior.precision / 3 + 1e-300
    own = slice(*problem.starts[term : term + 2])
    squares = (given.coupling[own] ** 2 / precision[own, None]).sum(axis=0) / precision
    squares[given.anchors] = 0
    return np.bincount(problem.term_of, squares, len(given.nodes))


def _scan(
    problem: Problem, switches: Switches, seen: Statistics, given: Conditionals, earlier: Ints
) -> tuple[Ints, Ints]:
    """More visits for the few terms that hold the errors up, and for those they trade off with.

    Also each one's partner in swaps: the closest of those that is seldom in together with it. A
    term that has hardly left cannot show that, so its partner is any that largely repeats it.
    """
    sizes = np.diff(problem.starts)
    wanted = np.bincount(earlier, minlength=len(sizes)).clip(1) * seen.variances / seen.enough
    visited = np.isin(np.arange(len(sizes)), given.visits)
    visits = np.where(visited, wanted.clip(1, _MOST_VISITS), 0.0)
    partners, flippable = np.full(len(sizes), -1), given.switch_of >= 0
    for term, count in zip(np.flatnonzero(visits > 1.5), visits[visits > 1.5], strict=True):
        overlap = _overlaps(problem, given, term) * seen.shares
        near = np.argsort(-overlap)[:_NEIGHBOURS]
        near = near[overlap[near] > _LEAST_OVERLAP]
        visits[near] = np.maximum(visits[near], count)
        near = near[flippable[near] & (seen.correlation(term, near) < _OPPOSED)]
        partners[term] = near[0] if len(near) and flippable[term] else -1
    for term in np.flatnonzero(flippable & (seen.shares > _SELDOM_OUT) & (partners < 0)):
        overlap, switch = _overlaps(problem, given, term) * flippable, given.switch_of[term]
        for other in np.argsort(-overlap)[: np.sum(overlap > sizes[term] / 2)]:
            if (
                switch not in switches.ancestry[other]
                and given.switch_of[other] not in switches.ancestry[term]
            ):
                partners[term] = other
                break
    # The further visits may at most double the effort.
    cost = _visit_efforts(sizes, seen.shares) + seen.load * problem.target.cost
    more, usual = (visits - visited) @ cost, cost @ visited + problem.target.cost
    visits = visited + (visits - visited) * min(1, usual / (more + 1))
    return np.repeat(np.arange(len(sizes)), visits.round().astype(int)), partners
