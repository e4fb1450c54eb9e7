"""From draws of coefficients to cells and their sums, on the log scale, in the table's order."""

import math

import numpy as np

from ..arrays import Floats, Ints
from ..model.record import Record
from ..terms.design import Design
from .compile import kernel
from .exponential import exp_nonpositive
from .transform import apply


@kernel
def log_rates(design: Design, beta: Floats, offset: Floats) -> Floats:
    """T β + offset, for each row of `beta`."""
    out, columns = np.empty((len(beta), len(offset))), np.arange(beta.shape[1])
    for d in range(len(beta)):
        eta = apply(design, columns, beta[d])
        for i, cell in enumerate(design.cell_order):
            out[d, cell] = eta[i] + offset[cell]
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


def log_probabilities(record: Record, beta: Floats) -> tuple[Floats, Floats]:
    """log π for each row of `beta`, and what was taken from each stratum to make it sum to one."""
    cells = record.cells
    eta = log_rates(record.design, beta, np.where(cells.possible, cells.offset, -np.inf))
    sums = log_sums(eta, cells.stratum, len(cells.strata))
    eta -= sums[:, np.maximum(cells.stratum, 0)] if len(cells.strata) > 1 else sums
    return eta, sums
