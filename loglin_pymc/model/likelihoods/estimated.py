"""A map whose weights are unknown: chances of an error, or of a blank. They are nuisance."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Floats, Ints
from ...kernels.compile import Lists, Packed, inner, integers, matrix, reals, routine, slots
from ...kernels.target import EVALUATE, CompiledLikelihood
from ...table.chances import ROUNDED, THETA, THETA_DIM, Chances
from ...table.grid import observed_name
from ..parts import Nuisance, Tensor
from .summed import SUMMED, Summed, joined, summed

_OWN = "entries odds known known_constant base_offset parameters tilt tilt_values base base_values"
_AT = slots(" ".join([*SUMMED._fields, _OWN]))
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Estimated:
    rows: Summed
    chances: Chances

    is_concave = False

    @property
    def nuisance(self) -> list[Nuisance]:
        columns = np.zeros((self.chances.tilt.shape[1], 0))
        return [*self.rows.nuisance, Nuisance(THETA, THETA_DIM, columns, self.chances.precision)]

    @property
    def _known(self) -> Floats:
        """Under a `base`, the table has a row for each cell, and starts with its complete units."""
        known = self.chances.counts.copy()
        if self.chances.base is not None:
            known[:, 0] += self.rows.family.sample.counts[: len(known)]
        return known

    def compile(self, order: Ints) -> CompiledLikelihood:
        """The curvature between θ and all else is, for each θ, a difference of two squares."""
        (arrays, groups, signs, ranked), chances = self.rows.arrays(order), self.chances
        size = chances.tilt.shape[1]
        for name, sparse in {"tilt": chances.tilt, "base": chances.base}.items():
            listed = (csr_array((0, 0)) if sparse is None else sparse).tocoo()
            arrays |= {name: np.ravel(listed.coords, order="F"), f"{name}_values": listed.data}
        data = _AT.pack(
            **arrays,
            entries=chances.entries[ranked].ravel(),
            odds=chances.offset,
            known=self._known,
            known_constant=chances.constant,
            base_offset=np.zeros(0) if chances.base_offset is None else chances.base_offset,
            parameters=size,
        )
        groups = joined(groups, Lists.of([range(len(order) + size)] * 2 * size))
        return CompiledLikelihood(data, _estimated, groups, np.r_[signs, [1.0, -1.0] * size])

    def observe(self, eta: Tensor, poisson: bool) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        block, chances, known = self.nuisance[-1], self.chances, self._known.ravel()
        pm.modelcontext(None).add_coord(block.dim, np.arange(len(block.columns)))
        if block.precision:
            theta = pm.Normal(block.name, tau=block.precision, dims=block.dim)
        else:
            theta = pm.Flat(block.name, dims=block.dim)

        def times(sparse: csr_array) -> Tensor:
            listed, zeros = sparse.tocoo(), pt.zeros(sparse.shape[0], "float64")
            return (
                zeros[listed.row].inc(listed.data * theta[listed.col]).reshape(chances.offset.shape)
            )

        logs = chances.logs(times, pt).ravel()
        value = self.rows.potential(eta, poisson, logs[chances.entries].sum(axis=1))
        name = observed_name(self.rows.family.cells.levels)
        pm.Potential(
            name, value + logs[np.flatnonzero(known)] @ known[known > 0] + chances.constant
        )


@routine(EVALUATE)
def _estimated(data: Packed, eta: Floats, curvature: Floats) -> float:
    """θ follows η. The rows of the Hessian that belong to it are differences of the gradient."""
    size, parameters = len(eta), integers(data, _AT.parameters)[0]
    if not len(curvature):
        return _gradient(data, eta, curvature)
    cells, root = size - parameters, math.sqrt(reals(data, _AT.totals).sum())
    at = end = len(curvature) - 2 * parameters * size
    for k in range(cells, size):
        below, above = eta.copy(), eta.copy()
        below[k] -= _STEP
        above[k] += _STEP
        _gradient(data, below, curvature[:0])
        _gradient(data, above, curvature[:0])
        for i in range(size):
            half = (below[i] - above[i]) / (4 * _STEP * root) / (1 if i < cells else 2)
            curvature[at + i] = half + root * (i == k)
            curvature[at + size + i] = half - root * (i == k)
        at += 2 * size
    value = _gradient(data, eta, curvature[parameters:end])
    for i in range(size):
        curvature[i] = curvature[parameters + i] if i < cells else 0.0
    return value


@inner
def _gradient(data: Packed, eta: Floats, curvature: Floats) -> float:
    """As `Chances.logs`, and back again from the units that each place is expected to hold."""
    cells, width = len(eta) - integers(data, _AT.parameters)[0], matrix(data, _AT.odds).shape[1]
    theta, logs = eta[cells:], reals(data, _AT.odds).copy()
    base, held = reals(data, _AT.base_offset).copy(), reals(data, _AT.known).copy()
    _multiply(data, _AT.tilt, theta, logs, 0)
    _multiply(data, _AT.base, theta, base, 0)
    slopes = np.empty(len(base))
    for first in range(0, len(base), width):
        own = slice(first, first + width)
        _add_base(base[own], logs[own], slopes[own])
    value, chances = reals(data, _AT.known_constant)[0], np.empty(len(logs))
    for first in range(0, len(logs), width):
        top, total = -np.inf, 0.0
        for u in range(first, first + width):
            top = max(top, logs[u])
        for u in range(first, first + width):
            chances[u] = math.exp(logs[u] - top)
            total += chances[u]
        top += math.log(total)
        for u in range(first, first + width):
            logs[u] -= top
            chances[u] /= total
            value += held[u] * logs[u] if held[u] else 0.0

    entries, units = integers(data, _AT.entries), np.zeros(len(integers(data, _AT.fits)))
    depth, log_weights = len(entries) // len(units), units.copy()
    for k in range(len(entries)):
        log_weights[k // depth] += logs[entries[k]]
    value += summed(data, log_weights, eta[:cells], curvature, units)
    for k in range(len(entries)):
        held[entries[k]] += units[k // depth]

    for first in range(0, len(logs), width):
        total = 0.0
        for u in range(first, first + width):
            total += held[u]
        for u in range(first, first + width):
            held[u] -= total * chances[u]
        for u in range(first + 1, min(first + width, len(base))):
            base[u] = held[u] * base[u] + held[first] * slopes[u]
    for j in range(len(theta)):
        theta[j] = 0.0
    _multiply(data, _AT.tilt, held, theta, 1)
    _multiply(data, _AT.base, base, theta, 1)
    return value


@inner
def _add_base(base: Floats, logs: Floats, slopes: Floats) -> None:
    """Leaves in `base` the slope of each chance's log, and in `slopes` those of the first's."""
    left = none = 1.0
    for p in range(1, len(base)):
        slopes[p] = 1 / (1 + math.exp(-max(base[p], -700.0)))
        base[p] = 1 / (1 + math.exp(base[p]))
        logs[p] += math.log(slopes[p])
        left, none = left - slopes[p], none * base[p]
    root = math.sqrt(left**2 + ROUNDED * (none - left) ** 2) + 1e-300
    whole = (left + root) / 2 + 1e-300
    logs[0] += math.log(whole)
    for p in range(1, len(base)):
        by_overlap = ROUNDED * (none - left) * (base[p] - none) / (2 * whole)
        slopes[p] *= (by_overlap - base[p]) / root


@inner
def _multiply(data: Packed, slot: int, values: Floats, out: Floats, transposed: int) -> None:
    """Add a sparse matrix times `values`. The slot has its places, and the next its entries."""
    places, weights = integers(data, slot), reals(data, slot + 1)
    for k in range(len(weights)):
        out[places[2 * k + transposed]] += weights[k] * values[places[2 * k + 1 - transposed]]
