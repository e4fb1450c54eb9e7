"""From draws of coefficients to cells and their sums, on the log scale, in the table's order."""

import math

import numpy as np

from ..arrays import Floats, Ints
from .algebra import exp_nonpositive
from .compile import kernel
from .target import CompiledPredictor


@kernel
def log_rates(predictor: CompiledPredictor, order: Ints, beta: Floats, offset: Floats) -> Floats:
    """η + offset, for each row of `beta`."""
    out = np.empty((len(beta), len(offset)))
    for d in range(len(beta)):
        eta = predictor.apply(predictor.data, beta[d])
        for i in range(len(order)):
            out[d, order[i]] = eta[i] + offset[order[i]]
    return out


@kernel
def log_sums(values: Floats, group: Ints, count: int) -> Floats:
    """log Σ exp(values) over each group, for each row. Entries of negative groups are left out."""
    out, sums = np.full((len(values), count), -np.inf), np.empty(count)
    for d in range(len(values)):
        top = out[d]
        for i, g in enumerate(group):
            if g >= 0 and values[d, i] > top[g]:
                top[g] = values[d, i]
        sums[:] = 0.0
        for i, g in enumerate(group):
            if g >= 0 and values[d, i] > -np.inf:
                sums[g] += exp_nonpositive(values[d, i] - top[g])
        for g in range(count):
            top[g] += math.log(sums[g])
    return out
