"""What a table's zeros leave undetermined: propriety, existence of estimates, identification."""

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import linprog
from scipy.sparse import eye_array, hstack

from ..arrays import Bools, Floats, Ints
from ..table.cells import Cells
from ..terms.design import Design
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


class Identification:
    """Compares what some of a design's columns can do to the observed cells, and to all of them."""

    def __init__(self, cells: Cells, design: Design) -> None:
        self._grams = [
            gram_within_strata(cells, design, rows) for rows in (cells.observed, cells.possible)
        ]

    def ranks(self, columns: Bools) -> tuple[int, int]:
        observed, possible = (rank(gram[np.ix_(columns, columns)]) for gram in self._grams)
        return observed, possible

    def holds(self, columns: Bools) -> bool:
        """Whether the observed cells determine the hidden ones."""
        observed, possible = self.ranks(columns)
        return observed == possible


def free_changes(cells: Cells, design: Design, pinned: Bools, others: Ints) -> Floats:
    """How the log means of `others` can move while those of the `pinned` cells stay put."""
    free = null_space(gram_within_strata(cells, design, pinned))
    if not free.size:
        return np.zeros((len(others), 0))
    anchor = np.zeros(len(cells.strata), int)  # a pinned cell of each stratum, which sets φ
    anchor[cells.stratum[pinned]] = np.flatnonzero(pinned)
    change = (design.rows(others) - design.rows(anchor)[cells.stratum[others]]) @ free
    return np.where(abs(change) < _ROUNDING, 0, change)


def vanishing_cells(cells: Cells, design: Design) -> Bools:
    """The cells whose means can run to zero while the likelihood only grows (§6 of the paper).

    Such a direction is zero where the count is positive and at most zero in the other cells. One
    linear programme makes it negative in as many as it can.
    """
    positive = cells.observed & (cells.counts > 0)
    empty = np.flatnonzero((cells.observed | cells.censored) & ~positive)
    vanishing = np.zeros(len(positive), bool)
    change = free_changes(cells, design, positive, empty) if len(empty) else np.zeros(0)
    if not change.any():
        return vanishing
    # Maximise Σ t, where change · direction + t ≤ 0 and 0 ≤ t ≤ 1.
    solution = linprog(
        np.r_[np.zeros(change.shape[1]), -np.ones(len(empty))],
        A_ub=hstack([change, eye_array(len(empty))]),
        b_ub=np.zeros(len(empty)),
        bounds=[(None, None)] * change.shape[1] + [(0, 1)] * len(empty),
    )
    if not solution.success:
        raise ValueError(f"Could not decide whether the estimate exists: {solution.message}")
    vanishing[empty] = solution.x[change.shape[1] :] > 0.5
    return vanishing
