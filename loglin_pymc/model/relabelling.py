"""What renaming the levels of a factor does to the coefficients."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats


class Relabelling:
    """`rows` is a design matrix by the factor's level, any other place, and coefficient."""

    def __init__(self, rows: Floats) -> None:
        flat = rows.reshape(-1, rows.shape[-1])
        gram = np.linalg.pinv(flat.T @ flat, hermitian=True)
        self._blocks = np.array([[gram @ (new.T @ old) for old in rows] for new in rows])
        self.levels = len(rows)

    def matrix(self, order: Sequence[int]) -> Floats:
        """It turns β into that in which level k is what level `order[k]` was."""
        return self._blocks[np.arange(self.levels), list(order)].sum(axis=0)

    def images(self, beta: Floats, orders: Sequence[Sequence[int]]) -> Floats:
        """One β under each of many orders."""
        return (self._blocks @ beta)[np.arange(self.levels), np.array(orders)].sum(axis=1)
