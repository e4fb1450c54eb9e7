"""How far counts lie from their means."""

import math

import numpy as np

from ..arrays import Floats, Ints
from .compile import kernel

DISCREPANCIES = ("chi_squared", "deviance", "freeman_tukey")


@kernel
def compare(
    log_pi: Floats, level: Floats, cells: Ints, stratum: Ints, counts: Ints, replicates: Ints
) -> tuple[Floats, Floats]:
    """By draw: the discrepancies of the counts and a replicate; each cell's residual and mean.

    The log mean of a cell is `log_pi` plus its stratum's `level`.
    """
    totals = np.zeros((len(log_pi), 2, len(DISCREPANCIES)))
    by_cell = np.empty((len(log_pi), 2, len(cells)))
    for d in range(len(log_pi)):
        for i, cell in enumerate(cells):
            log_mean = max(log_pi[d, cell] + level[d, stratum[i]], -600.0)
            root = math.exp(log_mean / 2)
            mean = root * root
            for k, y in enumerate((counts[i], replicates[d, cell])):
                totals[d, k, 0] += (y - mean) ** 2 / mean
                totals[d, k, 1] += 2 * (mean - y + (y * (math.log(y) - log_mean) if y else 0.0))
                totals[d, k, 2] += 4 * (math.sqrt(y) - root) ** 2
            by_cell[d, 0, i], by_cell[d, 1, i] = (counts[i] - mean) / root, mean
    return totals, by_cell
