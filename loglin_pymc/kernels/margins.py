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
            cell = np.uint64(order[i])  # unsigned spares a check
            out[d, cell] = eta[i] + offset[cell]
    return out


@kernel
def log_sums(values: Floats, group: Ints, count: int) -> Floats:
    """log Σ exp(values) over each group, for each row. Entries of negative groups are left out."""
    out, sums, terms = np.empty((len(values), count)), np.empty(count), np.empty(len(group))
    for d in range(len(values)):
        top, row = out[d], values[d]
        for g in range(count):
            top[g], sums[g] = -np.inf, 0.0
        for i, g in enumerate(group):
            if g >= 0 and row[i] > top[np.uint64(g)]:
                top[g] = row[i]
        for i, g in enumerate(group):
            terms[i] = row[i] - top[np.uint64(g)] if g >= 0 else -np.inf
        for i in range(len(terms)):  # on its own, this loop vectorises
            terms[i] = exp_nonpositive(terms[i])
        last, total = 0, 0.0
        for i, g in enumerate(group):  # a run of one group is summed in a register
            if g != last and g >= 0:
                sums[last] += total
                last, total = g, 0.0
            total += terms[i]
        if count:
            sums[last] += total
        for g in range(count):
            top[g] += math.log(sums[g])
    return out
