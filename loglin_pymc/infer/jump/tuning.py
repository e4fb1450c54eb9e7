"""What warm-up learns for the chain over models. None of it changes the stationary distribution."""

import numpy as np

from ...arrays import Bools, Floats
from ...kernels.jump import state
from ...kernels.jump.state import Conditionals, Problem, Tuning
from ...kernels.laplace import Laplace
from ...kernels.target import precisions
from ...model.switches import Switches
from .anchors import SURE, anchors_of, conditionals_of, metric_of
from .schedule import EVEN_ATTEMPT, RAREST, Statistics, schedule_of

_LEAST_ATTEMPT, _MOST_ATTEMPT = 0.05, 0.99  # the chances of trying to flip a switch at long odds
_LONG_ODDS = 0.3, 1  # the log odds over which the most rises from `EVEN_ATTEMPT` to that
_EAGERNESS = 4  # the chance of trying a flip, over the odds of where it leads
_BARRED_ATTEMPT = 0.3  # the least where some models are barred, as those block the way
_SCALE_SLOPE = 0.8  # of the map of a log scale, over its posterior standard deviation
_GRIDDED_WALK = 1 / 8  # the chance of a scale's random walk, if `gibbs` also draws it on a grid
_LONG_RUN = 2500  # draws, which show a term's place better than the surrogate does


def tune(
    problem: Problem, switches: Switches, seen: Statistics, earlier: Tuning | Laplace
) -> Tuning:
    """The first tuning starts from the largest model's fit, and the others from the one before."""
    if isinstance(earlier, Laplace):
        scale_map = np.array([earlier.log_scales, np.minimum(_SCALE_SLOPE * earlier.spreads, 1)])
        scan = np.zeros(0, np.int64)
    else:
        scale_map, scan = earlier.scale_map, earlier.schedule.scan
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
    if switches.extra is not None:
        attempt = attempt.clip(_BARRED_ATTEMPT)

    rescaling, metric = rescalings(problem, conditionals), metric_of(problem, conditionals)
    schedule = schedule_of(problem, switches, seen, conditionals, metric, scan, attempt)
    return Tuning(surrogate, conditionals, metric, schedule, rescaling, attempt, scale_map)


def _sure_parents(problem: Problem, switches: Switches, seen: Statistics, earlier: Tuning) -> Bools:
    """The terms that have hardly left, and that a slow term needs or that were anchors before.

    Where margins are uneven a term largely repeats its parents, and cannot move unless they follow.
    There are none unless jumps are being made, by which they could still leave.
    """
    found = np.isin(np.arange(len(seen.shares)), problem.term_of[earlier.conditionals.anchors])
    if switches.owners is not None:
        for term in np.flatnonzero(seen.slow & (seen.variances > seen.enough)):
            found[switches.owners[switches.ancestry[term]]] = True
    return found & (seen.shares > SURE) & (earlier.schedule.periods[state.WHOLE] < RAREST)


def attempts(on: Floats, off: Floats) -> Floats:
    """Seldom try to leave a setting that is nearly always right. The way back gets likelier."""
    odds = (on + 1) / (off + 1)
    most = np.interp(abs(np.log(odds)), _LONG_ODDS, [EVEN_ATTEMPT, _MOST_ATTEMPT])
    return np.clip([_EAGERNESS * odds, _EAGERNESS / odds], _LEAST_ATTEMPT, most)


def rescalings(problem: Problem, given: Conditionals) -> Floats:
    """The chance of each scale's random walk."""
    prior, gridded = problem.target.prior, given.visits[given.nodes[given.visits] > 1]
    chances = np.ones(prior.scales)
    chances[prior.scale_of[problem.starts[gridded]]] = _GRIDDED_WALK
    return chances
