"""What a model of pairs leaves out of each cell.

Higher terms make some cells fuller than the pairs say, so people are less often unique. Each cell's
rate is therefore multiplied by a Gamma(a, a) variable, and the sample's repeated records inform a.
Only the occupied cells are read, as zero-truncated negative binomial counts.
"""

import numpy as np
from scipy.special import gammaln, softmax

from ...arrays import Floats, Ints

_SPREADS = np.geomspace(0.003, 3, 60)  # standard deviations of the multiplier
_MEAN_SPREAD = 0.25  # of their exponential prior
_SHAPES = _SPREADS**-2


def shape_chances(counts: Ints, means: Floats) -> Floats:
    """The posterior of a, averaged over some draws of the counts' `means`."""
    logs = np.empty((len(means), len(_SHAPES)))
    for k, a in enumerate(_SHAPES):
        excess = np.log1p(means / a)
        seen = gammaln(a + counts) - gammaln(a) - counts * np.log(a) - (a + counts) * excess
        logs[:, k] = (seen - np.log(-np.expm1(-a * excess).clip(max=-1e-300))).sum(axis=1)
    return softmax(logs + np.log(_SPREADS) - _SPREADS / _MEAN_SPREAD, axis=1).mean(axis=0)


def multipliers(counts: Ints, means: Floats, chances: Floats, rng: np.random.Generator) -> Floats:
    """By draw and cell, given its count."""
    a = rng.choice(_SHAPES, (len(means), 1), p=chances)
    return rng.gamma(a + counts) / (a + means)
