"""What the moves of a chain over models share."""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from .compile import inner
from .surrogate import Surrogate
from .switches import Rules, Setting
from .target import Target

# The rows of a tally, which has a column for each switch. `gibbs` offers and flips, and the rest
# after those count jumps.
FREE_OFF, FREE_ON, OFFERED, FLIPPED, PROPOSED, TESTED, ACCEPTED, MISMATCH = range(8)


class Problem(NamedTuple):
    """The nuisance columns count as a last term, which is always in."""

    target: Target
    rules: Rules
    term_of: Ints  # by column
    starts: Ints  # of each term's columns
    own_scale: Bools  # whether a term has a learned scale to itself


class Conditionals(NamedTuple):
    """The surrogate as `gibbs` reads it, by rotated column."""

    visits: Ints  # the terms that it moves
    anchors: Ints  # the other columns
    switch_of: Ints  # by term; -1 if it may not flip the term
    term_of: Ints  # by switch
    rotation: Floats
    coupling: Floats  # the information between columns, and for an anchor its regression
    diagonal: Floats
    slope: Floats
    mean: Floats  # of the prior
    room: int  # the most numbers that one pass can change


class Tuning(NamedTuple):
    """What warm-up adapts for all the chains. None of it changes the stationary distribution."""

    surrogate: Surrogate
    conditionals: Conditionals
    passes: int  # of `gibbs` in each sweep
    attempt: Floats  # the chance of trying to turn a switch on (row 0) and off (row 1)
    jumping: Floats  # by switch, a further chance that applies to its jumps
    leaping: Floats  # by term, the chance of going on with a jump of its whole ancestry
    steps: Ints  # by switch, the length of the trajectory that carries its jump
    entry: Floats  # by scale, the shift (row 0) and slope (row 1) of `_rescale`


class State(NamedTuple):
    setting: Setting
    beta: Floats  # by column; 0 outside the model
    log_scales: Floats
    risk: Floats  # by term, the share of a batch that it takes up
    tally: Floats
    angle: Floats  # one number, like the three below: the step of the integrator
    size: Ints  # how many columns the model has
    log_likelihood: Floats
    effort: Floats  # a count of work, in units of about a nanosecond


@inner
def accept(log_ratio: float, rng: np.random.Generator) -> bool:
    """The Metropolis test. Every move ends here, and NaN fails it."""
    return log_ratio > -rng.standard_exponential()
