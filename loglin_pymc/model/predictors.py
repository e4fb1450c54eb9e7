"""The linear predictor T β, with T held as two Kronecker halves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from ..arrays import Floats, Ints
from ..kernels.compile import Packed, inner, integers, matrix, pack, routine
from ..kernels.target import APPLY, GRAM, TRANSPOSE, CompiledPredictor
from ..table.cells import Cells
from ..terms.design import WORTH_BLAS, Design
from .parts import Predictor, Tensor


@dataclass(frozen=True, eq=False)
class Kronecker(Predictor):
    design: Design

    @property
    def cell_order(self) -> Ints:
        return self.design.cell_order

    @property
    def cost(self) -> float:
        design = self.design
        return (
            len(design.left_index) * design.right.shape[1]
            + len(design.left) * len(design.cell_order) / 4
        ) / 5

    @property
    def start(self) -> Floats:
        return np.zeros(len(self.design.left_index))

    @property
    def is_orthonormal(self) -> bool:
        return self.unmixing is None

    @cached_property
    def unmixing(self) -> Floats | None:
        """(TᵀT)⁻¹, unless it is the identity."""
        left, right, u, v, _ = self.design
        probe, core = np.cos(np.arange(len(u))), np.zeros((len(left), len(right)))
        core[u, v] = probe
        if np.allclose((left @ (left.T @ (core @ right)) @ right.T)[u, v], probe, 0, 1e-9):
            return None
        return np.linalg.inv((left @ left.T)[np.ix_(u, u)] * (right @ right.T)[np.ix_(v, v)])

    def select(self, columns: Ints) -> "Kronecker":
        return Kronecker(self.design.select(columns))

    def compile(self) -> CompiledPredictor:
        return CompiledPredictor(pack(*self.design[:4]), _apply, _transpose, _gram)

    def graph(self, beta: Tensor) -> Tensor:
        import pytensor.tensor as pt

        left, right, left_index, right_index, order = self.design
        core = pt.zeros((len(left), len(right)), "float64")[left_index, right_index].set(beta)
        return (left.T @ (core @ right)).ravel()[pt.constant(np.argsort(order))]

    def rows(self, cells: Ints) -> Floats:
        return self.design.rows(cells)

    def coefficients(self, log_rates: Floats) -> Floats:
        products = self.design.project(log_rates)
        return products if self.unmixing is None else self.unmixing @ products

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset(
            {
                "basis_left": (("basis_left_vector", "basis_left_cell"), self.design.left),
                "basis_right": (("basis_right_vector", "basis_right_cell"), self.design.right),
                "basis_left_index": ("coefficient", self.design.left_index),
                "basis_right_index": ("coefficient", self.design.right_index),
            }
        )

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        left, right = (np.array(data[f"basis_{side}"], float) for side in ("left", "right"))
        rows, others = (
            np.array(data[f"basis_{side}_index"], np.int64) for side in ("left", "right")
        )
        order = np.argsort(data["basis_position"].values.ravel())
        if len(order) != left.shape[1] * right.shape[1]:
            raise ValueError(
                "This result was cut along a factor, so it no longer holds its table. Pass the "
                "whole result, and select from what comes back."
            )
        return cls(Design(left, right, rows, others, order))


@inner
def _halves(data: Packed) -> tuple[Floats, Floats, Ints, Ints]:
    return matrix(data, 0), matrix(data, 1), integers(data, 2), integers(data, 3)


@inner
def _product(a: Floats, b: Floats) -> Floats:
    if a.shape[0] * b.size > WORTH_BLAS:
        return a @ b
    out = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(b.shape[0]):
            factor = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] += factor * b[k, j]
    return out


@inner
def apply_halves(data: Packed, beta: Floats) -> Floats:
    left, right, left_index, right_index = _halves(data)
    partial = np.zeros((len(left), right.shape[1]))
    for j in range(len(beta)):
        u, v, value = left_index[j], right_index[j], beta[j]
        if value != 0:
            for k in range(right.shape[1]):
                partial[u, k] += value * right[v, k]
    return _product(left.T, partial).ravel()


@inner
def transpose_halves(data: Packed, values: Floats) -> Floats:
    left, right, left_index, right_index = _halves(data)
    partial = _product(left, values.reshape(left.shape[1], right.shape[1]))
    out = np.empty(len(left_index))
    for j in range(len(out)):
        u, v, total = left_index[j], right_index[j], 0.0
        for k in range(right.shape[1]):
            total += partial[u, k] * right[v, k]
        out[j] = total
    return out


@inner
def gram_of_halves(data: Packed, columns: Ints, weights: Floats) -> Floats:
    """The left halves are summed out once for each pair of them."""
    left, right, left_index, right_index = _halves(data)
    size, width = len(columns), right.shape[1]
    grid = weights.reshape(left.shape[1], width)
    out = np.empty((size, size))
    own, later = np.empty(size, np.int64), np.empty(size, np.int64)
    own_rows, later_rows = np.empty((size, width)), np.empty((size, width))
    for u in range(len(left)):
        pairs = np.empty((len(left) - u, left.shape[1]))
        for i in range(len(pairs)):
            for k in range(left.shape[1]):
                pairs[i, k] = left[u, k] * left[u + i, k]
        summed = _product(pairs, grid)
        n_own = n_later = 0
        for j in range(size):
            i, v = left_index[columns[j]] - u, right_index[columns[j]]
            if i == 0:
                for k in range(width):
                    own_rows[n_own, k] = right[v, k]
                own[n_own] = j
                n_own += 1
            if i >= 0:
                for k in range(width):
                    later_rows[n_later, k] = right[v, k] * summed[i, k]
                later[n_later] = j
                n_later += 1
        if n_own:
            block = own_rows[:n_own] @ later_rows[:n_later].T
            for i in range(n_own):
                for j in range(n_later):
                    out[own[i], later[j]] = out[later[j], own[i]] = block[i, j]
    return out


@routine(APPLY)
def _apply(data: Packed, beta: Floats) -> Floats:
    return apply_halves(data, beta)


@routine(TRANSPOSE)
def _transpose(data: Packed, beta: Floats, values: Floats) -> Floats:
    return transpose_halves(data, values)


@routine(GRAM)
def _gram(data: Packed, beta: Floats, columns: Ints, weights: Floats) -> Floats:
    return gram_of_halves(data, columns, weights)
