"""The linear predictor of an outcome, for each distinct row of a table with `outcome=`.

A coefficient's column is a product of the predictors' features, times a contrast of the outcome.
With two levels, η is each row's log odds. With more, it lists every row for each level in turn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from ...arrays import Floats, Ints
from ...kernels.algebra import add_multiple, dot
from ...kernels.compile import Packed, inner, integers, matrix, reals, routine, slots
from ...kernels.target import APPLY, GRAM, TRANSPOSE, CompiledPredictor
from ...table.cells import Cells
from ...table.table import Table
from ...terms.basis import check_parameters
from ...terms.term import Part, Term, term_of
from ..coding import AT_REFERENCE, Reading, code_part, is_nominal
from ..parts import Predictor, Tensor
from .features import Chosen, Features

_AT = slots("columns column_of contrasts group shift mixing root")


class Working(NamedTuple):
    """Under a survey's design, the likelihood is taken at shift + mixing β. See `working.py`."""

    products: Ints  # of those coefficients, which `select` leaves whole
    shift: Floats
    mixing: Floats


@dataclass(frozen=True, eq=False)
class Regression(Predictor):
    features: Features
    products: Ints  # by coefficient
    working: Working | None = None
    # Only these rows have an η, and the others add `root` β to it. See `infer/condensed.py`.
    chosen: Chosen = field(default_factory=lambda: slice(None))
    root: Floats | None = None

    is_orthonormal = False

    @classmethod
    def of(cls, table: Table, terms: Sequence[Term]) -> Self:
        check_parameters(len(term_of(terms)), "Use fewer terms or fewer levels.")
        features = Features.of(table)
        return cls(features, features.products(table, terms))

    @property
    def unit(self) -> float:
        """The root mean square of a column."""
        levels, study = self.features.cells.levels, self.features.study
        return study.size(levels) ** -0.5

    def contrasts(self, products: Ints) -> Floats:
        """By product, and by each part of η."""
        values = self.features.contrasts(products, self.features.outcomes) * self.unit
        return np.diff(values) if values.shape[1] == 2 else values

    @cached_property
    def _parts(self) -> tuple[Ints, Ints, Floats]:
        """The distinct products of predictors, and each working coefficient's two parts."""
        products = self.working.products if self.working else self.products
        return *self.features.of_predictors(products), self.contrasts(products)

    @cached_property
    def count(self) -> int:
        return len(self.features.cells.codes[self.chosen])

    @cached_property
    def cell_order(self) -> Ints:
        further = 0 if self.root is None else len(self.root)
        return np.arange(self.count * self._parts[2].shape[1] + further)

    @property
    def cost(self) -> float:
        dense = [self.root, self.working and self.working.mixing]
        own = len(self.cell_order) * (3 + len(self._parts[0]) / 4)
        return own + sum(each.size / 4 for each in dense if each is not None)

    @property
    def start(self) -> Floats:
        return np.zeros(len(self.products))

    def select(self, columns: Ints) -> Self:
        working = self.working and self.working._replace(mixing=self.working.mixing[:, columns])
        root = None if self.root is None else self.root[:, columns]
        return replace(self, products=self.products[columns], working=working, root=root)

    def compile(self) -> CompiledPredictor:
        (distinct, column_of, contrasts), sets = self._parts, self.features.study.sets
        group = np.zeros(0, np.int64) if sets is None else sets
        if (levels := contrasts.shape[1]) > 1:
            group = np.tile(np.arange(self.count), levels)
        none = np.zeros((0, len(self.products)))
        data = _AT.pack(
            columns=self.features.columns(distinct, self.chosen),
            column_of=column_of,
            contrasts=contrasts,
            group=group,
            shift=self.working.shift if self.working else np.zeros(0),
            mixing=(self.working.mixing if self.working else none).T,
            root=(none if self.root is None else self.root).T,
        )
        return CompiledPredictor(data, _apply, _transpose, _gram)

    def graph(self, beta: Tensor) -> Tensor:
        import pytensor.tensor as pt

        distinct, column_of, contrasts = self._parts
        if self.working:
            beta = self.working.shift + pt.dot(self.working.mixing, beta)
        spread = contrasts.T[:, None] * (column_of == np.arange(len(distinct))[:, None])
        return pt.dot(pt.dot(spread, beta), self.features.columns(distinct, self.chosen)).ravel()

    def rows(self, cells: Ints) -> Floats:
        (distinct, column_of, contrasts), (level, row) = self._parts, np.divmod(cells, self.count)
        own = (self.features.columns(distinct, row)[column_of] * contrasts[:, level]).T
        return own @ self.working.mixing if self.working else own

    def scores(self, gradient: Floats, weights: Floats) -> Floats:
        """By row, a unit's gradient in β, from the gradient in η of rows with these weights."""
        (distinct, column_of, contrasts), by_unit = self._parts, gradient.reshape(-1, self.count)
        return (
            self.features.columns(distinct, self.chosen)[column_of]
            * (contrasts @ (by_unit / weights))
        ).T

    def spreads(self, draws: Floats) -> Floats:
        """By row, the variance of its η over some draws."""
        distinct, column_of, contrasts = self._parts
        deviations, columns = (
            draws - draws.mean(axis=0),
            self.features.columns(distinct, self.chosen),
        )
        own = column_of[:, None] == np.arange(len(distinct))
        return np.sum(
            [((deviations * each @ own @ columns) ** 2).mean(axis=0) for each in contrasts.T], 0
        )

    def coefficients(self, log_rates: Floats) -> Floats:
        raise ValueError("With outcome=, a prior takes no mean=, as the table has no cells.")

    def codings(self, term: Term, owned: Ints, base: Mapping[str, int]) -> dict[str, tuple]:
        """For each factor of a term: its contrasts' labels, and their weights by level."""
        features, cells, found = self.features, self.features.cells, {}
        for part in term.parts:
            for factor in part.factors & set(cells.factors):
                own = np.intersect1d(self.products[owned], features.of_factor(factor))
                vectors = features.values[own, : len(cells.levels[factor])].T
                found[factor] = code_part(part, cells, [factor], vectors, base)
        return found

    def reading(
        self, cells: Cells, terms: Sequence[Term], base: Mapping[str, int], averaged: bool
    ) -> Reading:
        """At the reference levels. To average over the sample takes draws: see `Standardised`."""
        features, owner, labels = self.features, term_of(terms), dict[str, str]()
        rows, scale = [], self.unit * (1 if features.outcomes else 2)

        def extends(parts: set[Part], term: Term) -> bool:
            further = (is_nominal(part, cells) for part in parts - set(term.parts))
            return set(term.parts) <= parts and all(further)

        for t, term in enumerate(terms):
            if not (term.dimension and (codings := self.codings(term, owner == t, base))):
                continue
            above = np.array([extends(set(other.parts), term) for other in terms])[owner]
            block = np.full((1, above.sum()), scale)
            for axis, factor in enumerate(cells.factors):
                own = np.where(features.owner[self.products] == axis, self.products, 0)[above]
                values = features.values[own.max(axis=1), : cells.shape[axis]].T
                coded = codings[factor][1] @ values if factor in codings else values[[base[factor]]]
                block = (block[:, None] * coded).reshape(-1, block.shape[1])
            rows.append(np.zeros((len(block), len(owner))))
            rows[-1][:, above] = block
            names = map(" × ".join, product(*(names for names, _ in codings.values())))
            labels |= dict.fromkeys(names, AT_REFERENCE if above.sum() > term.dimension else "")
        return labels, np.vstack([np.zeros((0, len(owner))), *rows])

    def to_dataset(self) -> xr.Dataset:
        data = self.features.to_dataset()
        data["basis_products"] = ("coefficient", "basis_depth"), self.products
        if self.working and len(self.working.products) == len(self.products):
            data["basis_shift"] = "coefficient", self.working.shift
            data["basis_mixing"] = ("basis_working", "coefficient"), self.working.mixing
        return data

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        products, working = np.array(data["basis_products"], np.int64), None
        if "basis_mixing" in data:
            working = Working(
                products, np.array(data["basis_shift"]), np.array(data["basis_mixing"])
            )
        return cls(Features(cells, np.array(data["basis_features"])), products, working)


@routine(APPLY)
def _apply(data: Packed, beta: Floats) -> Floats:
    columns, contrasts = matrix(data, _AT.columns), matrix(data, _AT.contrasts)
    column_of, mixing, root = (
        integers(data, _AT.column_of),
        matrix(data, _AT.mixing),
        matrix(data, _AT.root),
    )
    count, levels = columns.shape[1], contrasts.shape[1]
    eta, working = np.zeros(levels * count + root.shape[1]), reals(data, _AT.shift).copy()
    for j in range(len(beta)):
        if beta[j]:
            add_multiple(working, beta[j], mixing[j], len(working))
            add_multiple(eta[levels * count :], beta[j], root[j], root.shape[1])
    own, core = working if len(working) else beta, np.zeros((len(columns), levels))
    for j in range(len(own)):
        add_multiple(core[column_of[j]], own[j], contrasts[j], levels)
    for c in range(len(columns)):
        for k in range(levels):
            if core[c, k]:
                add_multiple(eta[k * count :], core[c, k], columns[c], count)
    return eta


@routine(TRANSPOSE)
def _transpose(data: Packed, beta: Floats, values: Floats) -> Floats:
    columns, contrasts = matrix(data, _AT.columns), matrix(data, _AT.contrasts)
    column_of, mixing, root = (
        integers(data, _AT.column_of),
        matrix(data, _AT.mixing),
        matrix(data, _AT.root),
    )
    count, levels = columns.shape[1], contrasts.shape[1]
    core, own, out = np.empty((len(columns), levels)), np.empty(len(contrasts)), np.empty(len(beta))
    for c in range(len(columns)):
        for k in range(levels):
            core[c, k] = dot(columns[c], values[k * count :], count)
    for j in range(len(own)):
        own[j] = dot(core[column_of[j]], contrasts[j], levels)
    for j in range(len(beta)):
        out[j] = dot(mixing[j], own, len(own)) if mixing.shape[1] else own[j]
        out[j] += dot(root[j], values[levels * count :], root.shape[1])
    return out


@inner
def _add_squares(out: Floats, sign: float, rows: Floats) -> None:
    if rows.size:
        squares = np.dot(rows, rows.T, np.empty(out.shape))
        add_multiple(out.ravel(), sign, squares.ravel(), out.size)


@routine(GRAM)
def _gram(data: Packed, beta: Floats, chosen: Ints, weights: Floats) -> Floats:
    """Each column is centred within groups: the levels of a row's outcome, or a matched set.

    Their totals are fixed. The likelihood leaves that to this routine, as it has so many groups.
    """
    columns, contrasts = matrix(data, _AT.columns), matrix(data, _AT.contrasts)
    column_of, mixing, root = (
        integers(data, _AT.column_of),
        matrix(data, _AT.mixing),
        matrix(data, _AT.root),
    )
    count, levels, group = columns.shape[1], contrasts.shape[1], integers(data, _AT.group)
    size, groups = mixing.shape[1] or len(chosen), group[-1] + 1 if len(group) else 0
    out, scaled, roots = np.zeros((size, size)), np.empty((size, count)), np.empty(count)
    means, totals = np.zeros((size, groups)), np.full(groups, 1e-300)
    for e in range(len(group)):
        totals[group[e]] += weights[e]
    for k in range(levels):
        for i in range(count):
            roots[i] = np.sqrt(weights[k * count + i])
        for a in range(size):
            j = a if mixing.shape[1] else chosen[a]
            column, contrast = columns[column_of[j]], contrasts[j, k]
            for i in range(count):
                scaled[a, i] = contrast * column[i] * roots[i]
            for i in range(count if groups else 0):
                means[a, group[k * count + i]] += scaled[a, i] * roots[i]
        _add_squares(out, 1.0, scaled)
    for g in range(groups):
        totals[g] = 1 / np.sqrt(totals[g])
    for a in range(size):
        for g in range(groups):
            means[a, g] *= totals[g]
    _add_squares(out, -1.0, means)
    mixed, further = (
        np.zeros((len(chosen), mixing.shape[1])),
        np.zeros((len(chosen), root.shape[1])),
    )
    for a in range(len(chosen)):
        add_multiple(mixed[a], 1.0, mixing[chosen[a]], mixing.shape[1])
        add_multiple(further[a], 1.0, root[chosen[a]], root.shape[1])
    if mixed.size:
        out = np.dot(np.dot(mixed, out), mixed.T)
    elif mixing.shape[1]:
        out = np.zeros((0, 0))
    _add_squares(out, 1.0, further)
    return out
