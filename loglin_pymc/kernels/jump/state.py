"""What the moves of a chain over models share."""

from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from ..compile import inner
from ..records import record
from ..surrogate import Surrogate
from ..switches import Rules, Setting
from ..target import CompiledPrior, Target, log_linkage
from .leapfrog import Metric

# The rows of a tally, which has a column for each switch: the sweeps in which its parents were on
# and it was off or on; the flips that `gibbs` offered and made; the jumps proposed and accepted.
FREE_OFF, FREE_ON, OFFERED, FLIPPED, PROPOSED, ACCEPTED = range(6)
ANCHORS, WHOLE, TERM = range(3)  # what a Hamiltonian move covers
WEAK = 3.0  # the curvature along a direction: about the mean count of the cells that it moves


@record
class Problem(NamedTuple):
    """The nuisance columns count as a last term, which is always in."""

    target: Target
    rules: Rules
    term_of: Ints  # by column
    starts: Ints  # of each term's columns
    own_scale: Bools  # whether a term has a learned scale to itself


@record
class Conditionals(NamedTuple):
    """The surrogate as `gibbs` reads it, by rotated column."""

    visits: Ints  # the terms that it moves
    anchors: Ints  # the other columns
    switch_of: Ints  # by term; -1 if it may not flip the term
    term_of: Ints  # by switch
    rotation: Floats
    coupling: np.ndarray  # in 32 bits: the information, and for an anchor its regression
    diagonal: Floats
    slope: Floats
    mean: Floats  # of the prior
    nodes: Ints  # by term, the size of its grid of scales
    root: Floats  # the Cholesky factor of the anchors' precision


@record
class Schedule(NamedTuple):
    """How a chain shares its time between the kinds of move."""

    scan: Ints  # the terms that `gibbs` visits in each sweep, some of them several times
    partners: Ints  # by term, one whose place it may take in some of those visits, or -1
    rejected: float  # the share of its batches that warm-up aims to have rejected
    periods: Ints  # the sweeps to a move of the anchors, and to one of the whole, with its jumps
    jump_chance: Floats  # of trying a jump that turns a switch on (row 0) and off (row 1)
    ancestral: Floats  # by term, the chance of an ancestral jump, once it is picked
    ancestral_tries: int = 1  # how many terms are picked for that, each time


@record
class Tuning(NamedTuple):
    """What warm-up adapts for all the chains. None of it changes the stationary distribution."""

    surrogate: Surrogate
    conditionals: Conditionals
    metric: Metric  # of the anchors, in the place of their dense factor
    schedule: Schedule
    rescaling: Floats  # by scale, the chance of its random walk in a sweep
    attempt: Floats  # the chance that `gibbs` tries to turn a switch on (row 0) and off (row 1)
    scale_map: Floats  # by scale, the shift (row 0) and slope (row 1) of `_rescale`


@record
class State(NamedTuple):
    setting: Setting
    beta: Floats  # by column; 0 outside the model
    log_scales: Floats
    load: Floats  # by term, the share of a batch that it takes up
    tally: Floats
    step_sizes: Floats  # of the integrator, for each kind of Hamiltonian move
    size: Ints  # one number, like the two below: how many columns are in the Gaussian
    log_likelihood: Floats
    effort: Floats  # a count of work, in units of about a nanosecond


@inner
def accept(log_ratio: float, rng: np.random.Generator) -> bool:
    """The Metropolis test. Every move ends here, and NaN fails it."""
    return log_ratio > -rng.standard_exponential()


@inner
def linkage(prior: CompiledPrior, columns: Ints, beta: Floats) -> float:
    """Proposals treat the coefficients as independent, and acceptance corrects for that."""
    values, unused = np.empty(len(columns)), np.zeros(len(columns))
    for j, column in enumerate(columns):
        values[j] = beta[column]
    return log_linkage(prior, columns, values, unused)
