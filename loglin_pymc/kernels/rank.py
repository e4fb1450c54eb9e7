"""What a table's zeros leave undetermined: propriety, existence of estimates, identification."""

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import linprog
from scipy.sparse import eye_array, hstack

from ..arrays import Bools, Floats
from ..data.cells import Cells
from ..structure.design import Design
from .likelihood import Likelihood, information

_ROUNDING = 1e-10  # the columns are orthonormal, so eigenvalues lie between 0 and 1


def gram_within_strata(cells: Cells, design: Design, rows: Bools) -> Floats:
    """TᵀT over some cells, after centring in each stratum."""
    likelihood = Likelihood.of(cells, design)
    uncensored = likelihood._replace(design=design, censored=likelihood.censored[:0])
    return information(uncensored, uncensored.columns, rows[design.cell_order].astype(float))


def rank(gram: Floats) -> int:
    return len(gram) - null_space(gram).shape[1]


def null_space(gram: Floats) -> Floats:
    return eigh(gram, subset_by_value=(-1, _ROUNDING))[1] if len(gram) else gram


def unidentified(cells: Cells, design: Design) -> Bools:
    """The columns that can change the hidden cells while leaving the observed ones alone."""
    free = null_space(gram_within_strata(cells, design, cells.observed))
    moved = free @ (free.T @ gram_within_strata(cells, design, cells.possible) @ free)
    return abs(moved).max(axis=1, initial=0) > 100 * _ROUNDING


def vanishing_cells(cells: Cells, design: Design) -> Bools:
    """The cells whose means can run to zero while the likelihood only grows (§6 of the paper).

    Such a direction is zero where the count is positive and at most zero in the other cells. One
    linear programme makes it negative in as many as it can.
    """
    positive = cells.observed & (cells.counts > 0)
    empty = np.flatnonzero((cells.observed | cells.censored) & ~positive)
    vanishing = np.zeros(len(positive), bool)
    free = (
        null_space(gram_within_strata(cells, design, positive)) if len(empty) else np.empty((0, 0))
    )
    if not free.size:
        return vanishing
    anchor = np.zeros(len(cells.strata), int)  # a positive cell of each stratum, which sets φ
    anchor[cells.stratum[positive]] = np.flatnonzero(positive)
    change = (design.rows(empty) - design.rows(anchor)[cells.stratum[empty]]) @ free
    change[abs(change) < _ROUNDING] = 0
    # Maximise Σ t, where change · direction + t ≤ 0 and 0 ≤ t ≤ 1.
    solution = linprog(
        np.r_[np.zeros(free.shape[1]), -np.ones(len(empty))],
        A_ub=hstack([change, eye_array(len(empty))]),
        b_ub=np.zeros(len(empty)),
        bounds=[(None, None)] * free.shape[1] + [(0, 1)] * len(empty),
    )
    if not solution.success:
        raise ValueError(f"Could not decide whether the estimate exists: {solution.message}")
    vanishing[empty] = solution.x[free.shape[1] :] > 0.5
    return vanishing
