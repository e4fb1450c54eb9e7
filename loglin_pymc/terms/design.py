"""Columns of T, held as two Kronecker halves."""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints

WORTH_BLAS = 2048  # multiplications, below which a plain loop is faster

_FEW_HALVES = 12


def led_by_left(left_index: Ints, right_index: Ints) -> Bools:
    """Which columns to sum by their left half: those for which more columns share that one.

    T β is then a sum of few outer products, one for each half that leads some columns.
    """
    shared = np.bincount(left_index)[left_index] >= np.bincount(right_index)[right_index]
    return shared | (left_index.max(initial=0) < _FEW_HALVES)


def work(left_index: Ints, right_index: Ints, height: int, width: int) -> float:
    """About the nanoseconds that applying T takes, for halves of these lengths."""
    led = led_by_left(left_index, right_index)
    rank = len(np.unique(left_index[led])) + len(np.unique(right_index[~led]))
    product = rank * height * width
    by_blas = 150 + product / 16 + height * width / 3
    sums = (led.sum() * (width + 24) + (~led).sum() * (height + 24) + rank * (height + width)) / 6
    return sums + (by_blas if product > WORTH_BLAS else rank * height * (width + 16) / 5)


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
