"""The conjugate analysis of §2 of the paper."""

import numpy as np
from scipy.special import betaln

from ..arrays import Floats
from ..kernels.counts import log_gamma
from ..kernels.margins import log_sums
from ..model.record import Record
from ..table.cells import Cells


def dirichlet_evidence(cells: Cells, concentration: Floats) -> float:
    """The log Dirichlet-multinomial probability of the counts, given the stratum totals."""
    occupied, live = cells.counts > 0, cells.possible
    counts, alpha = cells.counts[occupied], concentration[occupied]
    sums = np.bincount(cells.stratum[live], concentration[live])
    by_stratum = np.log(cells.totals) + betaln(sums, cells.totals)
    return float(by_stratum.sum() - (np.log(counts) + betaln(alpha, counts)).sum())


def draw_dirichlet(
    record: Record, concentration: Floats, posterior: bool, size: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Independent draws of the gamma variables and of β.

    The data inform only the variables' shares of their stratum, whose sum keeps its prior.
    """
    cells, live = record.cells, record.cells.possible
    stratum = cells.stratum[live]
    logs = log_gamma((concentration + posterior * cells.counts)[live], size, rng)
    sums = log_gamma(np.bincount(stratum, concentration[live]), size, rng)
    logs += (sums - log_sums(logs, stratum, len(cells.strata)))[:, stratum]
    logits = np.zeros((size, len(live)))
    logits[:, live] = logs
    return np.exp(logs), np.array([record.design.project(row) for row in logits])
