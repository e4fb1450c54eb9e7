"""The linear predictor T β, with T held as two Kronecker halves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from ...arrays import Floats, Ints
from ...kernels.compile import (
    Packed,
    folded,
    inner,
    integers,
    matrix,
    reals,
    routine,
    slots,
)
from ...kernels.target import APPLY, GRAM, TRANSPOSE, CompiledPredictor
from ...table.cells import Cells
from ...terms.design import WORTH_BLAS, Design, led_by_left, work
from ...terms.term import Term
from ..coding import Reading, contrasts
from ..parts import Predictor, Tensor

HALVES = slots("left right left_index right_index slot lefts rights starts places steps")

_MANY_LEVELS = 64


@dataclass(frozen=True, eq=False)
class Kronecker(Predictor):
    design: Design

    @property
    def cell_order(self) -> Ints:
        return self.design.cell_order

    @property
    def cost(self) -> float:
        left, right, u, v, _ = self.design
        if self._steps.nnz:
            return 10 * len(u) + (2 + len(left) / 8) * len(self.cell_order)
        return work(u, v, left.shape[1], right.shape[1])

    @cached_property
    def _steps(self) -> csr_array:
        """Where the rows of the right half change, if seldom, as a factor's of many levels do."""
        right = self.design.right
        if min(right.shape) >= _MANY_LEVELS:
            steps = np.diff(right, prepend=0)
            if np.count_nonzero(steps) < steps.size / 16:
                return csr_array(steps)
        return csr_array((1, 1))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """What the routines read, by its name in `HALVES`."""
        left, right, u, v, _ = self.design
        led, steps = led_by_left(u, v) | bool(self._steps.nnz), self._steps
        (lefts, first), (rights, second) = (
            np.unique(x, return_inverse=True) for x in (u[led], v[~led])
        )
        slot = np.empty(len(u), np.int64)
        slot[led], slot[~led] = first, len(lefts) + second
        halves = {"left": left, "right": right, "left_index": u, "right_index": v}
        changes = {"starts": steps.indptr, "places": steps.indices, "steps": steps.data}
        return halves | {"slot": slot, "lefts": lefts, "rights": rights} | changes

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
        return CompiledPredictor(HALVES.pack(**self.arrays), _apply, _transpose, _gram)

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

    def reading(
        self, cells: Cells, terms: Sequence[Term], base: Mapping[str, int], averaged: bool
    ) -> Reading:
        least = 1 if cells.has_exposure else 2  # below which a term is a baseline, not an effect
        sums = self.design.project if averaged else None
        return contrasts(cells, terms, self.rows, base, sums, least)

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
    left, right = matrix(data, HALVES.left), matrix(data, HALVES.right)
    return left, right, integers(data, HALVES.left_index), integers(data, HALVES.right_index)


@inner
def _product(a: Floats, b: Floats) -> Floats:
    out = np.empty((a.shape[0], b.shape[1]))
    if a.shape[0] * b.size > WORTH_BLAS:
        return np.dot(a, b, out)  # which compiles quicker than `@`, and writes no zeros first
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            out[i, j] = 0.0
        for k in range(b.shape[0]):
            factor = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] += factor * b[k, j]
    return out


@inner
def _factors(data: Packed) -> tuple[Floats, Floats]:
    """A and B, for T β = Aᵀ B. Each pair of their rows has a leading half, and room for a sum."""
    left, right = matrix(data, HALVES.left), matrix(data, HALVES.right)
    lefts, rights = integers(data, HALVES.lefts), integers(data, HALVES.rights)
    if len(lefts) == len(left) and not len(rights):
        return left, np.zeros((len(left), right.shape[1]))
    rank = len(lefts) + len(rights)
    a, b = np.zeros((rank, left.shape[1])), np.zeros((rank, right.shape[1]))
    for s, u in enumerate(lefts):
        for k in range(left.shape[1]):
            a[s, k] = left[u, k]
    for s, v in enumerate(rights):
        row = b[len(lefts) + s]
        for k in range(right.shape[1]):
            row[k] = right[v, k]
    return a, b


@inner
def apply_halves(data: Packed, beta: Floats) -> Floats:
    left, right, left_index, right_index = _halves(data)
    slot, leading = integers(data, HALVES.slot), len(integers(data, HALVES.lefts))
    a, b = _factors(data)
    starts, places = integers(data, HALVES.starts), integers(data, HALVES.places)
    steps = reals(data, HALVES.steps)
    for j in range(len(beta)):
        s, u, v, value = slot[j], left_index[j], right_index[j], beta[j]
        if value == 0:
            continue
        if len(steps):
            for k in range(starts[v], starts[v + 1]):
                b[s, places[k]] += value * steps[k]
        elif s < leading:
            for k in range(right.shape[1]):
                b[s, k] += value * right[v, k]
        else:
            for k in range(left.shape[1]):
                a[s, k] += value * left[u, k]
    for s in range(leading if len(steps) else 0):
        for k in range(1, right.shape[1]):
            b[s, k] += b[s, k - 1]
    return _product(a.T, b).ravel()


@inner
def transpose_halves(data: Packed, values: Floats) -> Floats:
    left, right, left_index, right_index = _halves(data)
    slot, leading = integers(data, HALVES.slot), len(integers(data, HALVES.lefts))
    a, b = _factors(data)
    starts, places = integers(data, HALVES.starts), integers(data, HALVES.places)
    steps = reals(data, HALVES.steps)
    grid = folded(values, left.shape[1], right.shape[1])
    a, b = _product(b[leading:], grid.T) if leading < len(b) else a, _product(a[:leading], grid)
    for s in range(leading if len(steps) else 0):
        for k in range(right.shape[1] - 2, -1, -1):
            b[s, k] += b[s, k + 1]
    out = np.empty(len(slot))
    for j in range(len(out)):
        s, u, v, total = slot[j], left_index[j], right_index[j], 0.0
        if len(steps):
            for k in range(starts[v], starts[v + 1]):
                total += b[s, places[k]] * steps[k]
        elif s < leading:
            for k in range(right.shape[1]):
                total += b[s, k] * right[v, k]
        else:
            for k in range(left.shape[1]):
                total += a[s - leading, k] * left[u, k]
        out[j] = total
    return out


@inner
def gram_of_halves(data: Packed, columns: Ints, weights: Floats) -> Floats:
    """The left halves are summed out once for each pair of them."""
    left, right, left_index, right_index = _halves(data)
    starts, places = integers(data, HALVES.starts), integers(data, HALVES.places)
    steps = reals(data, HALVES.steps)
    size, width = len(columns), right.shape[1]
    grid = folded(weights, left.shape[1], width)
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
            block = np.empty((n_own, n_later))
            if len(steps):
                for j in range(n_later):
                    row = later_rows[j]
                    for k in range(width - 2, -1, -1):
                        row[k] += row[k + 1]
                    for i in range(n_own):
                        v, total = right_index[columns[own[i]]], 0.0
                        for k in range(starts[v], starts[v + 1]):
                            total += row[places[k]] * steps[k]
                        block[i, j] = total
            else:
                np.dot(own_rows[:n_own], later_rows[:n_later].T, block)
            for i in range(n_own):
                for j in range(n_later):
                    out[own[i], later[j]] = out[later[j], own[i]] = block[i, j]
    return out


@inner
def project_rows(data: Packed, columns: Ints, rows: Floats) -> Floats:
    """Tᵀ times each of many rows, for some columns of T. It has a row for each of those."""
    left, right, left_index, right_index = _halves(data)
    height, out = left.shape[1], np.empty((len(columns), len(rows)))
    partial = _product(right, folded(rows.ravel(), len(rows) * height, right.shape[1]).T)
    for j, column in enumerate(columns):
        u, v = left_index[column], right_index[column]
        for r in range(len(rows)):
            total = 0.0
            for i in range(height):
                total += left[u, i] * partial[v, np.uint64(r * height + i)]
            out[j, r] = total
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
