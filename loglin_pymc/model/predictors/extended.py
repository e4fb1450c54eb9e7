"""The predictor of a model with covariates or products: T β, and a summand for each of those."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from ...arrays import Bools, Floats, Ints
from ...errors import listing
from ...kernels.algebra import add_multiple, dot
from ...kernels.compile import Packed, inner, integers, matrix, routine, slots
from ...kernels.target import APPLY, GRAM, TRANSPOSE, CompiledPredictor
from ...table.cells import Cells
from ...table.table import Table
from ...terms.basis import Basis, check_parameters
from ...terms.covariates import Covariate
from ...terms.products import RowColumn, Unidiff
from ...terms.term import Term, term_of
from ..parts import Predictor, Tensor
from .kronecker import (
    HALVES,
    Kronecker,
    apply_halves,
    gram_of_halves,
    project_rows,
    transpose_halves,
)
from .summands import KINDS, Scores, Slopes, Strengths, Summand, compiled_right

_AT = slots(" ".join([*HALVES._fields, "plain", "codes"]))
_OWN = slots("left first second linear nonlinear places shape")  # of each summand, after those
_FIRST, _EACH = len(_AT), len(_OWN)


def predictor_of(table: Table, terms: Sequence[Term], held: Collection[Term]) -> Predictor:
    """`held` are the terms that no smaller model with a covariate will lack."""
    basis, owner = table.decomposition, term_of(terms)
    base = Kronecker(basis.design([term for term in terms if not term.extra]))
    if not any(term.extra for term in terms):
        return base
    check_parameters(len(owner), "Use fewer terms or fewer levels.")
    own = {term: np.flatnonzero(owner == t) for t, term in enumerate(terms)}
    summands: dict[Term, Summand] = {}
    for term in terms:
        match term.extra:
            case Covariate():
                summands[term] = _slopes(basis, term, own[term], held)
            case Unidiff():
                summands[term] = _strengths(basis, term, own, summands)
            case RowColumn(wide=wide, narrow=narrow, rank=rank):
                row, column = (basis.margin({factor})[1] for factor in (wide, narrow))
                summands[term] = Scores.of(own[term], row, column, rank, table.cells.counts)
    plain = np.flatnonzero([not terms[t].extra for t in owner])
    return Extended(base, plain, tuple(summands.values()), np.zeros(len(owner)))


def _slopes(basis: Basis, term: Term, own: Ints, held: Collection[Term]) -> Slopes:
    """The main effects that the model holds are taken out, so their prior cannot bend the slope."""
    covariate, (cells, row) = term.extra, basis.margin(term.factors)
    assert isinstance(covariate, Covariate)
    crossed = basis.term(basis.index(term))
    columns = basis.columns([term], cells).T
    mains = [
        other
        for other in held
        if not other.extra
        and set(crossed.parts) < set(other.parts)
        and other.factors <= term.factors
        and other.order == crossed.order + 1 < term.order
    ]
    span = basis.columns(basis.sort(mains), cells)
    lower = (span @ np.linalg.lstsq(span, columns.T)[0]).T
    return Slopes(
        own,
        own[:0],
        (columns - lower)[:, None],
        row,
        0 * row,
        basis.columns([crossed], cells).T,
        lower,
        covariate.effects,
        np.array(covariate.labels, str),
    )


def _strengths(
    basis: Basis, term: Term, own: dict[Term, Ints], summands: dict[Term, Summand]
) -> Strengths:
    assert isinstance(term.extra, Unidiff)
    pattern, layers = term.extra.parents, term.extra.layers
    if absent := [each for each in pattern if each not in own]:
        raise ValueError(f"{term} has no pattern to scale, since fixed= absorbs {listing(absent)}.")
    (cells, row), (firsts, column) = (
        basis.margin({f for each in side for f in each.factors}) for side in (pattern, layers)
    )
    left = [
        summands[each].left[:, 0, summands[each].row[cells]]
        if each.extra
        else basis.columns([each], cells).T
        for each in pattern
    ]
    linear, logs = np.concatenate([own[each] for each in pattern]), basis.columns(layers, firsts).T
    return Strengths(linear, own[term], np.concatenate(left)[:, None], row, column, logs)


@dataclass(frozen=True, eq=False)
class Extended(Predictor):
    base: Kronecker
    plain: Ints  # the coefficients of `base`
    summands: tuple[Summand, ...]
    origin: Floats  # where the search for the mode starts

    @property
    def cell_order(self) -> Ints:
        return self.base.cell_order

    @property
    def cost(self) -> float:
        sizes = (s.left.size / 5 + s.left.shape[1] * len(s.row) + 300 for s in self.summands)
        return self.base.cost + sum(sizes)

    @property
    def start(self) -> Floats:
        return self.origin

    @property
    def is_linear(self) -> bool:
        return all(isinstance(each, Slopes) for each in self.summands)

    @property
    def is_orthonormal(self) -> bool:
        return False

    @property
    def angles(self) -> Bools:
        own = [j for s in self.summands if isinstance(s, Scores) for j in s.nonlinear]
        return np.isin(np.arange(len(self.origin)), own)

    def select(self, columns: Ints) -> Predictor:
        place = np.full(len(self.origin), -1)
        place[columns] = np.arange(len(columns))
        plain = place[self.plain]
        base = self.base.select(np.flatnonzero(plain >= 0))
        kept = tuple(
            replace(each, linear=place[each.linear], nonlinear=place[each.nonlinear])
            for each in self.summands
            if (place[np.r_[each.linear, each.nonlinear]] >= 0).all()
        )
        return Extended(base, plain[plain >= 0], kept, self.origin[columns]) if kept else base

    def attempts(self) -> Iterator[Predictor]:
        rng = np.random.default_rng(0)  # a model must not depend on a seed
        for s, each in enumerate(self.summands):
            for tried, theta in each.attempts(self.origin[each.nonlinear], rng):
                start = self.origin.copy()
                start[each.linear], start[each.nonlinear] = 0, theta
                summands = (*self.summands[:s], tried, *self.summands[s + 1 :])
                yield replace(self, summands=summands, origin=start)

    def centred(self, beta: Floats) -> Predictor:
        moved = replace(self, summands=tuple(each.centred(beta) for each in self.summands))
        return replace(moved, origin=moved.restated(self, beta[None])[0])

    def restated(self, other: Predictor, beta: Floats) -> Floats:
        assert isinstance(other, Extended)
        beta = beta.copy()
        for ours, theirs in zip(self.summands, other.summands, strict=True):
            ours.restate(theirs, beta)
        return beta

    def compile(self) -> CompiledPredictor:
        order, own = self.cell_order, list[Any]()
        for each in self.summands:
            own += _OWN._replace(
                left=each.left.reshape(len(each.left), -1),
                first=each.constants[0],
                second=each.constants[1],
                linear=each.linear,
                nonlinear=each.nonlinear,
                places=np.r_[each.row[order], each.column[order]],
                shape=each.left.shape[1:],
            )
        codes = [each.code for each in self.summands]
        data = _AT.pack(*own, **self.base.arrays, plain=self.plain, codes=codes)
        return CompiledPredictor(data, _apply, _transpose, _gram)

    def graph(self, beta: Tensor) -> Tensor:
        import pytensor.tensor as pt

        eta = self.base.graph(beta[self.plain])
        for each in self.summands:
            left = beta[each.linear] @ each.left.reshape(len(each.left), -1)
            left, right = left.reshape(each.left.shape[1:]), each.right(beta[each.nonlinear], pt)
            eta += (left[:, each.row] * right[:, each.column]).sum(axis=0)
        return eta

    @cached_property
    def anywhere(self) -> Floats:
        spread = np.where(self.angles, 0.5, 0.5 * np.sqrt(len(self.cell_order) / len(self.origin)))
        return np.random.default_rng(0).standard_normal(len(self.origin)) * spread

    def rows(self, cells: Ints) -> Floats:
        out, beta = np.zeros((len(cells), len(self.origin))), self.anywhere
        out[:, self.plain] = self.base.rows(cells)
        for each in self.summands:
            theta, left = beta[each.nonlinear], each.left[..., each.row[cells]]
            right = compiled_right(each.code, *each.constants, theta, len(theta))
            right = right.reshape(len(right), left.shape[1], -1)[..., each.column[cells]]
            out[:, each.linear] += (left * right[0]).sum(axis=1).T
            out[:, each.nonlinear] += (
                (np.tensordot(beta[each.linear], left, 1) * right[1:]).sum(1).T
            )
        return out

    def coefficients(self, log_rates: Floats) -> Floats:
        beta = np.zeros(len(self.origin))
        beta[self.plain] = self.base.coefficients(log_rates)
        return beta

    def to_dataset(self) -> xr.Dataset:
        data = self.base.to_dataset().rename(coefficient="basis_plain_coefficient")
        data["basis_plain"] = "basis_plain_coefficient", self.plain
        data["basis_start"] = "coefficient", self.origin
        data["basis_kind"] = "basis_summand", np.array([each.code for each in self.summands])
        for s, each in enumerate(self.summands):
            for field in fields(each):
                name, values = f"basis_{s}_{field.name}", getattr(each, field.name)
                dims = [f"{name}_{axis}" for axis in range(values.ndim)]
                if values.dtype.kind == "U":
                    data, values = data.assign_coords({dims[0]: values}), np.arange(len(values))
                data[name] = dims, values
        return data

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        def read(name: str) -> Any:
            if name.endswith("labels"):
                return np.array(data[f"{name}_0"].values.tolist(), str)
            return np.array(data[name], float if data[name].dtype.kind == "f" else np.int64)

        summands = tuple(
            KINDS[code](*(read(f"basis_{s}_{field.name}") for field in fields(KINDS[code])))
            for s, code in enumerate(read("basis_kind"))
        )
        base = Kronecker.from_dataset(data, cells)
        return cls(base, read("basis_plain"), summands, read("basis_start"))


def may_multiply(predictor: CompiledPredictor) -> bool:
    """Whether its information may differ from the Hessian, on which Newton's method relies."""
    return predictor.apply is _apply


@inner
def _gather(values: Floats, places: Ints) -> Floats:
    out = np.empty(len(places))
    for j in range(len(places)):
        out[j] = values[places[j]]
    return out


@inner
def _sides(data: Packed, s: int, beta: Floats, slopes: np.bool_) -> tuple[Floats, Floats]:
    """Summand s's left side, and its `compiled_right`."""
    at = _FIRST + _EACH * s
    columns, linear = matrix(data, at + _OWN.left), integers(data, at + _OWN.linear)
    left, theta = np.zeros(columns.shape[1]), _gather(beta, integers(data, at + _OWN.nonlinear))
    for k in range(len(linear)):
        add_multiple(left, beta[linear[k]], columns[k], len(left))
    first, second = matrix(data, at + _OWN.first), matrix(data, at + _OWN.second)
    return left, compiled_right(
        integers(data, _AT.codes)[s], first, second, theta, len(theta) if slopes else 0
    )


@inner
def _add_products(data: Packed, s: int, left: Floats, right: Floats, out: Floats) -> None:
    at = _FIRST + _EACH * s
    places, shape = integers(data, at + _OWN.places), integers(data, at + _OWN.shape)
    size, width = len(out), len(right) // shape[0]
    for d in range(shape[0]):
        for i in range(size):
            out[i] += left[d * shape[1] + places[i]] * right[d * width + places[size + i]]


@routine(APPLY)
def _apply(data: Packed, beta: Floats) -> Floats:
    eta = apply_halves(data, _gather(beta, integers(data, _AT.plain)))
    for s in range(len(integers(data, _AT.codes))):
        left, right = _sides(data, s, beta, np.bool_(False))
        _add_products(data, s, left, right[0], eta)
    return eta


@routine(TRANSPOSE)
def _transpose(data: Packed, beta: Floats, values: Floats) -> Floats:
    out, plain, size = np.zeros(len(beta)), integers(data, _AT.plain), len(values)
    for j, total in enumerate(transpose_halves(data, values)):
        out[plain[j]] = total
    for s in range(len(integers(data, _AT.codes))):
        at, (left, right) = _FIRST + _EACH * s, _sides(data, s, beta, np.bool_(True))
        places, shape = integers(data, at + _OWN.places), integers(data, at + _OWN.shape)
        by_row, by_column = np.zeros(len(left)), np.zeros(right.shape[1])
        for d in range(shape[0]):
            first_row, first_column = d * shape[1], d * (len(by_column) // shape[0])
            for i in range(size):
                row, column = first_row + places[i], first_column + places[size + i]
                by_row[row] += values[i] * right[0, column]
                by_column[column] += values[i] * left[row]
        columns = matrix(data, at + _OWN.left)
        for k, j in enumerate(integers(data, at + _OWN.linear)):
            out[j] += dot(columns[k], by_row, len(by_row))
        for k, j in enumerate(integers(data, at + _OWN.nonlinear)):
            out[j] += dot(right[1 + k], by_column, len(by_column))
    return out


@routine(GRAM)
def _gram(data: Packed, beta: Floats, columns: Ints, weights: Floats) -> Floats:
    """J is T plus the summands' derivatives, of which only the second is ever formed."""
    size, plain, count = len(columns), integers(data, _AT.plain), len(integers(data, _AT.codes))
    place, slot, owner = np.full(len(beta), -1), np.full(len(beta), -1), np.empty(size, np.int64)
    for j in range(size):
        place[columns[j]] = j
    chosen, where, used, formed = np.empty(size, np.int64), np.empty(size, np.int64), 0, 0
    for k in range(len(plain)):
        if place[plain[k]] >= 0:
            chosen[used], where[used], used = k, place[plain[k]], used + 1
    for s in range(count):
        for side in _OWN.linear, _OWN.nonlinear:
            for j in integers(data, _FIRST + _EACH * s + side):
                if place[j] >= 0 and slot[j] < 0:
                    slot[j], owner[formed], formed = formed, place[j], formed + 1
    slopes, weighted = np.zeros((formed, len(weights))), np.empty((formed, len(weights)))
    for s in range(count):
        at, (left, right) = _FIRST + _EACH * s, _sides(data, s, beta, np.bool_(True))
        for k, j in enumerate(integers(data, at + _OWN.linear)):
            if slot[j] >= 0:
                _add_products(data, s, matrix(data, at + _OWN.left)[k], right[0], slopes[slot[j]])
        for k, j in enumerate(integers(data, at + _OWN.nonlinear)):
            if slot[j] >= 0:
                _add_products(data, s, left, right[1 + k], slopes[slot[j]])

    for a in range(formed):
        for i in range(len(weights)):
            weighted[a, i] = slopes[a, i] * weights[i]
    out, chosen, where = np.zeros((size, size)), chosen[:used], where[:used]
    _add_block(out, where, where, gram_of_halves(data, chosen, weights))
    if formed:
        across, owner = project_rows(data, chosen, weighted), owner[:formed]
        _add_block(out, where, owner, across)
        _add_block(out.T, where, owner, across)
        _add_block(out, owner, owner, np.dot(weighted, slopes.T, np.empty((formed, formed))))
    return out


@inner
def _add_block(out: Floats, rows: Ints, columns: Ints, block: Floats) -> None:
    for a, row in enumerate(rows):
        for b, column in enumerate(columns):
            out[np.uint64(row), np.uint64(column)] += block[a, b]
