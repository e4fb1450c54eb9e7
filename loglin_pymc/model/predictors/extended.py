"""The predictor of a model with covariates or products: T β, and a summand for each of those."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numba import typeof

from ...arrays import Bools, Floats, Ints
from ...errors import listing
from ...kernels.algebra import add_multiple, dot
from ...kernels.compile import Packed, Routine, inner, integers, pack, routine, slots
from ...kernels.records import record
from ...kernels.target import APPLY, GRAM, TRANSPOSE, CompiledPredictor
from ...limits import MAX_PARAMETERS
from ...table.cells import Cells
from ...table.table import Table
from ...terms.basis import check_parameters
from ...terms.term import Part, Term, term_of
from ..coding import Reading
from ..kinds.summand import Context, Summand
from ..parts import Predictor, Tensor
from .kronecker import (
    HALVES,
    Kronecker,
    apply_halves,
    gram_of_halves,
    project_rows,
    transpose_halves,
)
from .linked import Linked, record_at

_AT = slots(" ".join([*HALVES._fields, "plain", "summands"]))


def predictor_of(
    table: Table, terms: Sequence[Term], held: Collection[Term], limit: int = MAX_PARAMETERS
) -> Predictor:
    """`held` are the terms that no smaller model with a covariate will lack."""
    basis, owner = table.decomposition, term_of(terms)
    base = Kronecker(basis.design([term for term in terms if not term.extra], limit))
    if not any(term.extra for term in terms):
        return base
    check_parameters(len(owner), "Use fewer terms or fewer levels.", limit)
    own = {term: np.flatnonzero(owner == t) for t, term in enumerate(terms)}
    context = Context(basis, table.cells, own, held, summands := dict[Term, Summand]())
    for term in terms:
        if extra := term.extra:
            summands[term] = Summand.kinds[extra.kind].of(term, extra.details, context)
    plain = np.flatnonzero([not terms[t].extra for t in owner])
    return Extended(base, plain, tuple(summands.values()), np.zeros(len(owner)))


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
        return all(each.is_linear for each in self.summands)

    @property
    def is_orthonormal(self) -> bool:
        return False

    @property
    def angles(self) -> Bools:
        own = [j for s in self.summands if s.has_angles for j in s.nonlinear]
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
        summands = [_compiled(each, self.cell_order) for each in self.summands]
        if any(typeof(each) != _SUMMAND for each in summands):
            raise TypeError("A kind of term needs packed `constants`, and a `@routine(RIGHT)`.")
        arrays = self.base.arrays | {"plain": self.plain}
        data = Linked.of([arrays[name] for name in _AT._fields[:-1]], summands)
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
            right = each.right_and_slopes(theta)[..., each.column[cells]]
            out[:, each.linear] += (left * right[0]).sum(axis=1).T
            out[:, each.nonlinear] += (
                (np.tensordot(beta[each.linear], left, 1) * right[1:]).sum(1).T
            )
        return out

    def coefficients(self, log_rates: Floats) -> Floats:
        beta = np.zeros(len(self.origin))
        beta[self.plain] = self.base.coefficients(log_rates)
        return beta

    def reading(
        self, cells: Cells, terms: Sequence[Term], base: Mapping[str, int], averaged: bool
    ) -> Reading:
        owner, families = term_of(terms), dict[Part, list[Summand]]()
        plain = [terms[t] for t in np.unique(owner[self.plain])]
        labels, own = self.base.reading(cells, plain, base, averaged)
        raw = np.eye(len(owner))[self.plain]  # the coefficients of T beside whole covariates
        for each in sorted(self.summands, key=lambda each: not each.is_linear):
            raw[:, each.linear] -= each.borrowed(self.base)
            families.setdefault(terms[each.term(terms)].parts[0], []).append(each)
        blocks = [own @ raw]
        for family in families.values():
            names, block = family[0].reading(family, cells, terms, base, averaged)
            labels, blocks = labels | names, [*blocks, block]
        return labels, np.vstack(blocks)

    def to_dataset(self) -> xr.Dataset:
        names, kinds = np.unique([each.name for each in self.summands], return_inverse=True)
        labels = {"basis_kind_name": names}
        own: dict[str, Any] = {
            "basis_plain": ("basis_plain_coefficient", self.plain),
            "basis_start": ("coefficient", self.origin),
            "basis_kind": ("basis_summand", kinds),
            "basis_kinds": ("basis_kind_name", np.arange(len(names))),
        }
        for s, each in enumerate(self.summands):
            for field in fields(each):
                name, values = f"basis_{s}_{field.name}", getattr(each, field.name)
                dims = [f"{name}_{axis}" for axis in range(values.ndim)]
                if values.dtype.kind == "U":
                    labels[dims[0]], values = values, np.arange(len(values))
                own[name] = dims, values
        base = self.base.to_dataset().rename(coefficient="basis_plain_coefficient")
        return xr.Dataset({**base.variables, **own}, labels)

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        def read(name: str) -> Any:
            if f"{name}_0" in data.coords and data[f"{name}_0"].dtype.kind in "OUT":
                return np.array(data[f"{name}_0"].values.tolist(), str)
            return np.array(data[name], float if data[name].dtype.kind == "f" else np.int64)

        names = data["basis_kind_name"].values[read("basis_kind")].tolist()
        if absent := listing(set(names) - set(Summand.kinds)):
            raise ValueError(
                f"This result needs the kind of term {absent}. Import its module first."
            )
        summands = tuple(
            kind(*(read(f"basis_{s}_{field.name}") for field in fields(kind)))
            for s, kind in enumerate(Summand.kinds[name] for name in names)
        )
        base = Kronecker.from_dataset(data, cells)
        return cls(base, read("basis_plain"), summands, read("basis_start"))


@record
class _CompiledSummand(NamedTuple):
    linear: Ints
    nonlinear: Ints
    left: Floats  # by coefficient, and by d and row together
    rows: Ints  # of each entry of η
    columns: Ints
    depth: int  # the number of values of d
    constants: Packed
    right: Routine


def _compiled(each: Summand, order: Ints) -> _CompiledSummand:
    places = each.linear, each.nonlinear, each.row[order], each.column[order]
    linear, nonlinear, rows, columns = (np.array(place, np.int64) for place in places)
    left = np.array(each.left.reshape(len(linear), -1), float, order="C")
    return _CompiledSummand(
        linear, nonlinear, left, rows, columns, each.left.shape[1], each.constants, each.routine
    )


_INTS, _REALS = np.zeros(0, np.int64), np.zeros((0, 0))
_SUMMAND = typeof(_CompiledSummand(_INTS, _INTS, _REALS, _INTS, _INTS, 0, pack(), Summand.routine))


@inner
def _gather(values: Floats, places: Ints) -> Floats:
    out = np.empty(len(places))
    for j in range(len(places)):
        out[j] = values[places[j]]
    return out


@inner
def _sides(each: _CompiledSummand, beta: Floats, slopes: np.bool_) -> tuple[Floats, Floats]:
    """A summand's left side, and its right side with or without the derivatives."""
    left, theta = np.zeros(each.left.shape[1]), _gather(beta, each.nonlinear)
    for k, j in enumerate(each.linear):
        add_multiple(left, beta[j], each.left[k], len(left))
    return left, each.right(each.constants, theta, len(theta) if slopes else 0)


@inner
def _add_products(each: _CompiledSummand, left: Floats, right: Floats, out: Floats) -> None:
    rows, columns = each.rows, each.columns
    height, width = len(left) // each.depth, len(right) // each.depth
    for d in range(each.depth):
        for i in range(len(out)):
            out[i] += left[d * height + rows[i]] * right[d * width + columns[i]]


@routine(APPLY)
def _apply(data: Packed, beta: Floats) -> Floats:
    eta = apply_halves(data, _gather(beta, integers(data, _AT.plain)))
    for address in integers(data, _AT.summands):
        each = record_at(address, _SUMMAND)
        left, right = _sides(each, beta, np.bool_(False))
        _add_products(each, left, right[0], eta)
    return eta


@routine(TRANSPOSE)
def _transpose(data: Packed, beta: Floats, values: Floats) -> Floats:
    out, plain = np.zeros(len(beta)), integers(data, _AT.plain)
    for j, total in enumerate(transpose_halves(data, values)):
        out[plain[j]] = total
    for address in integers(data, _AT.summands):
        each = record_at(address, _SUMMAND)
        (left, right), rows, columns = _sides(each, beta, np.bool_(True)), each.rows, each.columns
        by_row, by_column = np.zeros(len(left)), np.zeros(right.shape[1])
        height, width = len(by_row) // each.depth, len(by_column) // each.depth
        for d in range(each.depth):
            for i in range(len(values)):
                row, column = d * height + rows[i], d * width + columns[i]
                by_row[row] += values[i] * right[0, column]
                by_column[column] += values[i] * left[row]
        for k, j in enumerate(each.linear):
            out[j] += dot(each.left[k], by_row, len(by_row))
        for k, j in enumerate(each.nonlinear):
            out[j] += dot(right[1 + k], by_column, len(by_column))
    return out


@routine(GRAM)
def _gram(data: Packed, beta: Floats, columns: Ints, weights: Floats) -> Floats:
    """J is T plus the summands' derivatives, of which only the second is ever formed."""
    size, plain, summands = len(columns), integers(data, _AT.plain), integers(data, _AT.summands)
    place, slot, owner = np.full(len(beta), -1), np.full(len(beta), -1), np.empty(size, np.int64)
    for j in range(size):
        place[columns[j]] = j
    chosen, where, used, formed = np.empty(size, np.int64), np.empty(size, np.int64), 0, 0
    for k in range(len(plain)):
        if place[plain[k]] >= 0:
            chosen[used], where[used], used = k, place[plain[k]], used + 1
    for address in summands:
        each = record_at(address, _SUMMAND)
        for side in each.linear, each.nonlinear:
            for j in side:
                if place[j] >= 0 and slot[j] < 0:
                    slot[j], owner[formed], formed = formed, place[j], formed + 1
    slopes, weighted = np.zeros((formed, len(weights))), np.empty((formed, len(weights)))
    for address in summands:
        each = record_at(address, _SUMMAND)
        left, right = _sides(each, beta, np.bool_(True))
        for k, j in enumerate(each.linear):
            if slot[j] >= 0:
                _add_products(each, each.left[k], right[0], slopes[slot[j]])
        for k, j in enumerate(each.nonlinear):
            if slot[j] >= 0:
                _add_products(each, left, right[1 + k], slopes[slot[j]])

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
