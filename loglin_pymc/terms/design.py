"""Columns of T, held as two Kronecker halves."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints

WORTH_BLAS = 4096  # multiplications, below which a plain loop is faster


class Design(NamedTuple):
    """Column j of T is `kron(left[left_index[j]], right[right_index[j]])`.

    Many columns share a half, so T is applied in two small products and never formed. Row 0 of
    each half is constant. Entry i of the product belongs to the table's cell `cell_order[i]`.
    """

    left: Floats
    right: Floats
    left_index: Ints
    right_index: Ints
    cell_order: Ints

    def select(self, columns: Ints) -> "Design":
        """The design of some of the columns."""
        rows, left_index = np.unique(np.r_[0, self.left_index[columns]], return_inverse=True)
        others, right_index = np.unique(np.r_[0, self.right_index[columns]], return_inverse=True)
        return Design(
            self.left[rows], self.right[others], left_index[1:], right_index[1:], self.cell_order
        )

    def project(self, values: Floats) -> Floats:
        """Tᵀ values, for one value per cell of the table."""
        grid = values[self.cell_order].reshape(self.left.shape[1], -1)
        return (self.left @ grid @ self.right.T)[self.left_index, self.right_index]

    def rows(self, cells: Ints) -> Floats:
        """The rows of T for some of the table's cells."""
        i, j = np.divmod(np.argsort(self.cell_order)[cells], self.right.shape[1])
        return self.left.T[i][:, self.left_index] * self.right.T[j][:, self.right_index]
