"""Predictors in which a class has a share, and within it the items have a log-linear model.

In a plain log-linear model the share would depend on every item's coefficients, so its prior would
grow wilder with each item. Here the terms of the class and the groups alone are its log odds.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, log
from typing import Self

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from ...arrays import Floats, Ints
from ...errors import listing
from ...kernels.compile import Packed, inner, integers, routine
from ...kernels.margins import log_sums
from ...kernels.target import APPLY, GRAM, TRANSPOSE, CompiledPredictor
from ...limits import MAX_LATENT_CELLS, chunks
from ...table.cells import Cells
from ...table.table import Table
from ...terms.basis import Basis
from ...terms.design import Design
from ...terms.term import Term, term_of
from ..coding import Reading
from ..parts import Predictor, Tensor
from ..predictors.kronecker import (
    HALVES,
    Kronecker,
    apply_halves,
    gram_of_halves,
    transpose_halves,
)
from ..relabelling import Relabelling
from .answers import Answers

_BLOCK, _SIZES = len(HALVES), len(HALVES) + 1  # slots after those of the halves


def latent_predictor(table: Table, terms: Sequence[Term]) -> "Classes":
    if extra := [term for term in terms if term.extra]:
        raise ValueError(f"With latent=, a model cannot have {listing(extra)}. Leave it out.")
    answers = Answers(table.cells)
    if table.cells.grid.listed:
        base = Kronecker(table.decomposition.design(terms))
        return Classwise(base, answers)
    return Itemwise.of(answers, table.decomposition, terms)


@dataclass(frozen=True, eq=False)
class Classes(Predictor):
    """What the two predictors share: their starts, and the alignment of their draws."""

    base: Kronecker
    answers: Answers

    @abstractmethod
    def from_slots(self, logits: Floats) -> Floats:
        """The values of `base` for some logits by class and slot."""

    @abstractmethod
    def by_class(self, rows: Floats) -> Floats:
        """The rows of the design of `base`, by class first."""

    @abstractmethod
    def profiles(self, beta: Floats) -> Floats:
        """By draw, class and slot: the class's share of a group, or the chance of an answer."""

    @property
    def cell_order(self) -> Ints:
        return self.base.cell_order

    @property
    def is_orthonormal(self) -> bool:
        return False

    @property
    def is_linear(self) -> bool:
        return False

    def starts(self, flat: bool = False) -> list[Floats]:
        """The best fits of local independence, and for a `flat` prior some less smoothed ones."""
        fits = [*self.answers.optima, *(self.answers.fits(0.01) if flat else ())]
        return [self.coefficients(self.from_slots(logits)) for logits in fits]

    @cached_property
    def start(self) -> Floats:
        return self.starts()[0]

    @property
    def anywhere(self) -> Floats:
        """Where the Jacobian is that of `base`."""
        return np.zeros(len(self.base.start))

    @cached_property
    def relabelling(self) -> Relabelling:
        return Relabelling(self.by_class(self.rows(np.arange(len(self.cell_order)))))

    def shares(self, profiles: Floats) -> Floats:
        """Of the classes, over all the groups."""
        return profiles[..., : self.answers.ends[0]] @ self.answers.group_shares

    def aligned(self, beta: Floats) -> Floats:
        """Each draw with its classes matched to the others' by profile, and by falling mean share.

        Sorting each draw's own shares would mix up two classes of about the same size.
        """
        profiles = self.profiles(beta)
        roots = np.sqrt(profiles * self.shares(profiles)[..., None])  # for Hellinger's distance
        roots[..., : self.answers.ends[0]] = np.sqrt(profiles[..., : self.answers.ends[0]])
        draws, centre, orders = np.arange(len(beta))[:, None], roots[0], np.zeros(0, int)
        for _ in range(10):
            likeness, before = centre @ roots.transpose(0, 2, 1), orders
            orders = np.array([linear_sum_assignment(each, True)[1] for each in likeness])
            centre = roots[draws, orders].mean(axis=0)
            if np.array_equal(orders, before):
                break
        orders = orders[:, np.argsort(-self.shares(profiles)[draws, orders].mean(axis=0))]
        distinct, which = np.unique(orders, axis=0, return_inverse=True)
        out = np.empty_like(beta)
        for k, order in enumerate(distinct):
            out[which == k] = beta[which == k] @ self.relabelling.matrix(order).T
        return np.where((beta == 0) & (abs(out) < 1e-8), 0, out)  # a term that is out stays out

    def select(self, columns: Ints) -> Self:
        return replace(self, base=self.base.select(columns))

    def rows(self, cells: Ints) -> Floats:
        return self.base.rows(cells)

    def coefficients(self, log_rates: Floats) -> Floats:
        return self.base.coefficients(log_rates)

    def to_dataset(self) -> xr.Dataset:
        return self.base.to_dataset()


class Classwise(Classes):
    """For listed cells. T β is normalised within each group and class, to its mean there."""

    @cached_property
    def _slots(self) -> Ints:
        shape = self.answers.cells.shape
        return self.answers.slots_of(np.indices(shape).reshape(len(shape), -1).T)

    @cached_property
    def _class(self) -> Ints:
        return np.arange(len(self._slots)) % self.answers.classes

    @property
    def cost(self) -> float:
        return 2 * self.base.cost + 10 * len(self.cell_order)

    def from_slots(self, logits: Floats) -> Floats:
        return logits[self._class[:, None], self._slots].sum(axis=1)

    def itemwise(self) -> "Itemwise | None":
        """The same predictor without cells, if the items are independent within each class."""
        answers, rows = self.answers, self.by_class(self.rows(np.arange(len(self.cell_order))))
        seen = answers.indicators(self._slots[:: answers.classes])
        logits = seen.T @ rows / seen.sum(axis=0)[:, None]
        logits[:, answers.ends[0] :] -= rows.mean(axis=1, keepdims=True)
        if not np.allclose(seen @ logits, rows):
            return None
        return Itemwise.of_columns(logits.reshape(-1, rows.shape[2]).T.copy(), answers)

    def by_class(self, rows: Floats) -> Floats:
        return rows.reshape(-1, self.answers.classes, rows.shape[1]).transpose(1, 0, 2)

    def profiles(self, beta: Floats) -> Floats:
        answers, count, parts = self.answers, self.answers.classes, []
        offset, group = np.where(answers.cells.possible, 0, -np.inf), self._slots[:, 0]
        seen = answers.indicators(self._slots[::count]) * answers.group_shares[group[::count], None]
        for rows in chunks(len(beta), len(offset)):
            eta = self.log_rates(beta[rows], offset)
            sums = np.nan_to_num(log_sums(eta, group, answers.ends[0]))
            pi = np.exp(eta - sums[:, group]).reshape(len(eta), -1, count)
            parts.append(answers.normalised(pi.transpose(0, 2, 1) @ seen + 1e-300))
        return np.concatenate(parts)

    def compile(self) -> CompiledPredictor:
        block = (self._slots[:, 0] * self.answers.classes + self._class)[self.cell_order]
        data = HALVES.pack(block, np.bincount(block), **self.base.arrays)
        return CompiledPredictor(data, _apply, _transpose, _gram)

    def graph(self, beta: Tensor) -> Tensor:
        import pytensor.tensor as pt

        cells = self.answers.cells
        eta = self.base.graph(beta).reshape(cells.shape)
        items = tuple(map(cells.factors.index, self.answers.items))
        means = eta.mean(axis=items, keepdims=True)
        return (eta - pt.logsumexp(eta - means, axis=items, keepdims=True)).ravel()

    def reading(
        self, cells: Cells, terms: Sequence[Term], base: Mapping[str, int], averaged: bool
    ) -> Reading:
        """The class's own log odds are those of its share, whatever the answers."""
        labels, matrix = self.base.reading(cells, terms, base, averaged)
        own = np.array([t.factors.isdisjoint(self.answers.items) for t in terms])[term_of(terms)]
        matrix[np.ix_(own, ~own)] = 0
        return labels | {label: "" for label, o in zip(labels, own, strict=True) if o}, matrix

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        return cls(Kronecker.from_dataset(data, cells), Answers(cells))


class Itemwise(Classes):
    """For local independence without cells: η is the logits, by class and slot.

    Its columns have a mean square of 1, where those of T have a sum of squares of 1.
    """

    @classmethod
    def of(cls, answers: Answers, basis: Basis, terms: Sequence[Term]) -> Self:
        latent, ends, columns = answers.cells.factors[-1], np.r_[0, answers.ends], []
        owners = [[*answers.groups, latent], *([item, latent] for item in answers.items)]
        for term in terms:
            at = next((k for k, own in enumerate(owners) if term.factors <= set(own)), None)
            blocks = [b for b in basis.blocks if at is not None and set(b.factors) <= {*owners[at]}]
            if at is None or len(blocks) < len(owners[at]):
                raise ValueError(
                    f"{term} links observed factors, which a latent model can do only if they have "
                    f"at most {MAX_LATENT_CELLS:,} cells. Leave it out, or choose fewer factors=."
                )
            margin = Basis(blocks, owners[at])
            rows = margin.columns([term], np.arange(margin.size)) * np.sqrt(margin.size)
            column = np.zeros((term.dimension, answers.classes, ends[-1]))
            column[..., ends[at] : ends[at + 1]] = rows.reshape(-1, answers.classes, len(rows.T)).T
            columns.append(column.reshape(term.dimension, -1))
        return cls.of_columns(np.concatenate(columns), answers)

    @classmethod
    def of_columns(cls, columns: Floats, answers: Answers) -> Self:
        count, size = columns.shape
        right, index = np.r_[np.ones((1, size)), columns], np.arange(count)
        design = Design(np.ones((1, 1)), right, 0 * index, 1 + index, np.arange(size))
        return cls(Kronecker(design), answers)

    @property
    def cost(self) -> float:
        return self.base.cost + 2 * self.answers.slots.size * self.answers.classes

    def from_slots(self, logits: Floats) -> Floats:
        return logits.ravel()

    def by_class(self, rows: Floats) -> Floats:
        return rows.reshape(self.answers.classes, -1, rows.shape[1])

    def profiles(self, beta: Floats) -> Floats:
        logits = self.log_rates(beta, np.zeros(len(self.cell_order)))
        return np.exp(self.answers.log_chances(logits.reshape(len(beta), self.answers.classes, -1)))

    def compile(self) -> CompiledPredictor:
        return self.base.compile()

    def graph(self, beta: Tensor) -> Tensor:
        return self.base.graph(beta)

    def reading(
        self, cells: Cells, terms: Sequence[Term], base: Mapping[str, int], averaged: bool
    ) -> Reading:
        raise ValueError(
            "A latent model of so many items has no table of coefficients. Use ll.odds_ratios of "
            f"an item and {cells.latent!r}, or ll.class_profiles."
        )

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        columns = np.array(data["basis_right"], float)[data["basis_right_index"].values]
        return cls.of_columns(columns, Answers(cells))


@inner
def _linear(data: Packed, beta: Floats) -> Floats:
    return apply_halves(data, beta)


@inner
def _projected(data: Packed, values: Floats) -> Floats:
    return transpose_halves(data, values)


@inner
def _normalise(data: Packed, eta: Floats) -> Floats:
    """Changes η, and returns the derivative of what each cell's block lost, in that cell's own."""
    block, sizes = integers(data, _BLOCK), integers(data, _SIZES)
    means, sums, slopes = np.zeros(len(sizes)), np.zeros(len(sizes)), np.empty(len(eta))
    for i in range(len(eta)):
        means[block[i]] += eta[i] / sizes[block[i]]
    for i in range(len(eta)):
        slopes[i] = exp(min(eta[i] - means[block[i]], 690.0))
        sums[block[i]] += slopes[i]
    for b in range(len(sizes)):
        means[b] = log(sums[b])
    for i in range(len(eta)):
        eta[i] -= means[block[i]]
        slopes[i] = slopes[i] / sums[block[i]] - 1 / sizes[block[i]]
    return slopes


@routine(APPLY)
def _apply(data: Packed, beta: Floats) -> Floats:
    eta = _linear(data, beta)
    _normalise(data, eta)
    return eta


@routine(TRANSPOSE)
def _transpose(data: Packed, beta: Floats, values: Floats) -> Floats:
    block, totals = integers(data, _BLOCK), np.zeros(len(integers(data, _SIZES)))
    slopes = _normalise(data, _linear(data, beta))
    for i in range(len(values)):
        totals[block[i]] += values[i]
    for i in range(len(values)):
        slopes[i] = values[i] - slopes[i] * totals[block[i]]
    return _projected(data, slopes)


@routine(GRAM)
def _gram(data: Packed, beta: Floats, columns: Ints, weights: Floats) -> Floats:
    """In each block the Jacobian is T less one row, `lost`."""
    block, slopes = integers(data, _BLOCK), _normalise(data, _linear(data, beta))
    out = gram_of_halves(data, columns, weights)
    for b in range(len(integers(data, _SIZES))):
        own, weighed, total = np.zeros(len(block)), np.zeros(len(block)), 0.0
        for i in range(len(block)):
            if block[i] == b:
                own[i], weighed[i], total = slopes[i], weights[i], total + weights[i]
        lost, sums = _projected(data, own), _projected(data, weighed)
        for j, u in enumerate(columns):
            for k, v in enumerate(columns):
                out[j, k] += lost[u] * (total * lost[v] - sums[v]) - sums[u] * lost[v]
    return out
