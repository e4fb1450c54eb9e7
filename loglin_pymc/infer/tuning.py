"""What warm-up learns for the chain over models. None of it changes the stationary distribution."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..arrays import Bools, Floats
from ..kernels import state
from ..kernels.laplace import Laplace
from ..kernels.state import Conditionals, Problem, Tuning
from ..kernels.surrogate import Surrogate
from ..kernels.target import precisions
from ..model.switches import Switches

_LEAST_ATTEMPT, _MOST_ATTEMPT = 0.05, 0.9  # certain attempts could make the chain periodic
_LONGEST_JUMP = 48  # steps
_CERTAIN = 8.0  # the log Bayes factor past which a term may be an anchor
_MOST_PASSES = 3


def tune(
    problem: Problem,
    switches: Switches,
    surrogate: Surrogate,
    shares: Floats,
    log_scales: Floats,
    tally: Floats,
    earlier: Tuning | Laplace,
) -> Tuning:
    """From a window of warm-up: how often each term was in, the mean log scales and the tally.

    The first tuning starts from the largest model's fit, and the others from the one before.
    """
    if isinstance(earlier, Laplace):
        entry = np.array([earlier.log_scales, np.minimum(0.8 * earlier.spreads, 1)])
        passes, steps = 1, np.zeros(len(switches), np.int64)
    else:
        entry, passes, steps = earlier.entry, max(earlier.passes, 1), earlier.steps
    flips = tally[state.FLIPPED] / passes
    precision = precisions(problem.target.prior, np.arange(len(problem.term_of)), log_scales)
    anchored = _anchors(problem, surrogate, precision, shares)
    conditionals = _conditionals(problem, switches, surrogate, precision, anchored)

    # Seldom try to leave a setting that is nearly always right. The way back gets likelier.
    on, off = tally[state.FREE_ON], tally[state.FREE_OFF]
    least = _LEAST_ATTEMPT if switches.extra is None else 0.3  # or barred models block the way
    attempt = np.clip([3 * (on + 1) / (off + 1), 3 * (off + 1) / (on + 1)], least, _MOST_ATTEMPT)
    # Lengthen the jumps whose outcome the surrogate foretells badly.
    mismatch = tally[state.MISMATCH] / (tally[state.TESTED] + 1)
    steps = np.where(mismatch > 1.2, np.clip(2 * steps, 3, _LONGEST_JUMP), steps)

    tried = (on * attempt[1] + off * attempt[0] + 1) / ((on + off).max(initial=0) + 1)
    sticky = np.clip(2 - 2 * (flips + 0.1) / (on * off / (on + off + 1) + 0.15), 0.02, 1)
    wanted = np.where(conditionals.term_of >= 0, sticky, np.where(off > 0, 1, 0.1))
    passes, jumping, leaping = _share_time(problem, switches, conditionals, shares, tried, wanted)
    return Tuning(surrogate, conditionals, passes, attempt, jumping, leaping, steps, entry)


def _share_time(
    problem: Problem,
    switches: Switches,
    conditionals: Conditionals,
    shares: Floats,
    tried: Floats,
    wanted: Floats,
) -> tuple[int, Floats, Floats]:
    """The passes of cheap moves in a sweep, and the chances of jumps and of leaps.

    A jump refactorises a dense matrix. So it is kept for the switches that are `wanted`, which the
    cheap moves seldom flip, and jumps get at most a fifth of a large sweep's time.
    """
    sizes, cost, visits = np.diff(problem.starts), problem.target.cost, conditionals.visits
    size, dimensions = float(shares @ sizes), switches.dimensions(sizes[:-1])
    dense = size**2 * (4 + size / 80) + 5 * cost
    cheap = 1 + (shares * sizes)[visits].sum() * sizes.sum() / 4 + len(visits) * (300 + cost / 8)
    passes = int(np.clip(dense / cheap, 1, _MOST_PASSES)) * bool(len(visits))
    budget = max((dense + passes * cheap) / 4, 2e5)
    each = tried * (1000 + size**2 * (1 + dimensions / 2 + size / 200))
    whole = np.array([sum(dimensions[needs]) for needs in switches.ancestry] + [0])
    leaping = np.clip(0.1 * budget / (1000 + whole * (size + whole) ** 2), 0, 0.1)
    leaping *= np.diff(problem.rules.ancestry.start) > 1
    if problem.target.prior.scales == 1 and each.sum() < budget:  # jumps alone mix best
        return 0, np.ones(len(switches)), leaping
    if (conditionals.term_of < 0).all():  # jumps are the only way between models
        return passes, np.ones(len(switches)), leaping
    return passes, wanted * min(1, budget / (wanted @ each + 1)), leaping


def _anchors(problem: Problem, surrogate: Surrogate, precision: Floats, shares: Floats) -> Bools:
    """The terms that are surely in and that the data pin down, and those that cannot move alone."""
    prior, starts = problem.target.prior, problem.starts
    anchored = np.bincount(problem.term_of, (prior.linked >= 0) | (precision == 0), len(shares)) > 0
    anchored[-1] = True
    columns = np.flatnonzero(shares[problem.term_of] > 0.99)
    covariance = np.linalg.inv(
        surrogate.information[np.ix_(columns, columns)] + np.diag(precision[columns])
    )
    mean = covariance @ (surrogate.slope + precision * prior.mean)[columns]
    for term in np.flatnonzero((shares > 0.99) & ~anchored):
        own = slice(*np.searchsorted(columns, starts[term : term + 2]))
        relative = covariance[own, own] * precision[starts[term]]
        log_factor = (
            mean[own] @ np.linalg.solve(covariance[own, own], mean[own])
            + np.linalg.slogdet(relative)[1]
        ) / 2
        informed = not problem.own_scale[term] or np.diag(relative).mean() < 0.5
        anchored[term] = (not problem.rules.needed[term] and (informed or len(relative) < 4)) or (
            informed and log_factor > _CERTAIN
        )
    return anchored


def _conditionals(
    problem: Problem, switches: Switches, surrogate: Surrogate, precision: Floats, anchored: Bools
) -> Conditionals:
    starts, mean = problem.starts, problem.target.prior.mean.copy()
    anchors, visits = np.flatnonzero(anchored[problem.term_of]), np.flatnonzero(~anchored)
    matrix, slope = surrogate
    root = cho_factor(
        matrix[np.ix_(anchors, anchors)] + np.diag(precision[anchors]), check_finite=False
    )
    regression = cho_solve(root, matrix[anchors], check_finite=False)
    slope = slope - (slope + precision * mean)[anchors] @ regression
    coupling = matrix - matrix[anchors].T @ regression
    coupling[:, anchors] = regression.T
    sizes = np.diff(starts)
    rotation = np.ones((len(slope), sizes[visits].max(initial=1)))
    for term in visits[sizes[visits] > 1]:
        own = slice(*starts[term : term + 2])
        rotation[own, : sizes[term]] = turn = np.linalg.eigh(coupling[own, own])[1].T
        coupling[own], slope[own], mean[own] = (
            turn @ coupling[own],
            turn @ slope[own],
            turn @ mean[own],
        )
        coupling[:, own] = coupling[:, own] @ turn.T

    switch_of, term_of, room = np.full(len(sizes), -1), np.full(len(switches), -1), sizes + 1
    if (owner := switches.owners) is not None and switches.extra is None:
        below = problem.rules.descendants
        for switch, term in enumerate(owner):
            family = owner[[switch, *below.items[below.start[switch] : below.start[switch + 1]]]]
            if not anchored[family].any():
                switch_of[term], term_of[switch], room[term] = (
                    switch,
                    term,
                    (sizes[family] + 1).sum(),
                )
    diagonal = np.diag(coupling).clip(0)
    return Conditionals(
        visits,
        anchors,
        switch_of,
        term_of,
        rotation,
        coupling,
        diagonal,
        slope,
        mean,
        int(room.sum()),
    )
