"""A table's terms as a multilevel model: coefficients that areas share, and each area's own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, softmax

from ..arrays import Floats, Ints
from ..kernels.counts import log_gamma
from ..kernels.multilevel import Kept, Level, Problem
from ..model.model import Model
from ..model.priors.adaptive import SPREAD
from ..model.spaces.space import Space
from ..table.table import Table
from ..terms.term import Term, term_of

FREEDOM = 4.0  # of the Student t from which an area draws its effects

_LOG_CONCENTRATIONS = np.linspace(-6, 12, 721)
_CONCENTRATION_SD = 3.0  # of the normal prior on its logarithm


@dataclass(frozen=True, eq=False)
class Layout:
    """Arrays by area have a column for each cell of the other factors.

    The areas' own effects are independent. `beta` has their contrasts, and their mean goes to the
    shared term of the same factors.
    """

    table: Table
    area: str
    model: Model

    def by_area(self, values: np.ndarray) -> np.ndarray:
        table = values.reshape(self.table.shape)
        moved = np.moveaxis(table, self.table.factors.index(self.area), 0)
        return np.ascontiguousarray(moved.reshape(len(moved), -1))

    @cached_property
    def counts(self) -> Floats:
        cells = self.table.cells
        return self.by_area(cells.design.effective if cells.design else cells.counts.astype(float))

    @cached_property
    def offset(self) -> Floats:
        design = self.table.cells.design
        return self.by_area(-np.log(design.scale)) if design else np.zeros(self.counts.shape)

    def _within(self, term: Term) -> Term:
        """The part of a term that varies within an area."""
        basis = self.table.decomposition
        pairs = zip(basis.blocks, basis.index(term), strict=True)
        return basis.term(tuple(i * (self.area not in block.factors) for block, i in pairs))

    @cached_property
    def _cells(self) -> Ints:
        return self.by_area(np.arange(self.counts.size))

    @cached_property
    def _vectors(self) -> dict[Term, Floats]:
        """Of each such part: rows of length 1, over the cells of an area."""
        parts = [part for part in dict.fromkeys(map(self._within, self.model.terms)) if part.parts]
        rows = self.table.decomposition.columns(parts, self._cells[0]).T * len(self.counts) ** 0.5
        return {part: rows[term_of(parts) == p] for p, part in enumerate(parts)}

    @cached_property
    def _features(self) -> dict[str, Floats]:
        """The constant and each covariate, with a column for each area."""
        found = {"": np.ones((1, len(self.counts)))}
        for term in self.model.terms:
            if term.extra and term.extra.columns is not None:
                found[term.extra.label] = term.extra.columns[self._cells[:, 0]].T
        return found

    @cached_property
    def features(self) -> Floats:
        return np.vstack([*self._features.values()]).copy("C") / len(self.counts) ** 0.5

    @cached_property
    def _owned(self) -> list[int]:
        terms = enumerate(self.model.terms)
        return [t for t, term in terms if self.area in term.factors and self._is_mixed(term)]

    def _is_mixed(self, term: Term) -> bool:
        return not term.extra and term.order > 1

    def _level(self, terms: list[int], shared: bool) -> Level:
        """Without a surrogate."""
        owner = np.array([name for name, own in self._features.items() for _ in own])
        rows = [
            (vector, j, t)
            for t, term in zip(terms, (self.model.terms[t] for t in terms), strict=True)
            for j in np.flatnonzero(owner == (term.extra.label if term.extra else ""))
            for vector in self._vectors[self._within(term)]
        ]
        columns, feature, term = map(np.array, zip(*rows, strict=True))
        return Level(columns, feature if shared else feature[:0], term, np.zeros(0), np.zeros(0))

    @cached_property
    def own(self) -> Level:
        return self._level(self._owned, shared=False)

    @cached_property
    def shared(self) -> Level:
        terms = enumerate(self.model.terms)
        return self._level(
            [t for t, term in terms if term.extra or self.area not in term.factors], True
        )

    @cached_property
    def twin(self) -> Ints:
        same = self.shared.columns @ self.own.columns.T > 0.999
        return np.where(same.any(axis=1), same.argmax(axis=1), -1)

    def log_rates(self, shared: Floats, own: Floats) -> Floats:
        core = np.zeros((len(self.features), self.counts.shape[1]))
        np.add.at(core, self.shared.feature, shared[:, None] * self.shared.columns)
        return self.features.T @ core + own @ self.own.columns

    def problem(self, space: Space, eta: Floats, shares: Floats) -> Problem:
        """With the surrogate whose gradient at these log rates is that of these shares."""
        expected = self.counts.sum(axis=1, keepdims=True) * shares
        residuals = self.counts - expected + expected * (eta - (shares * eta).sum(1, keepdims=True))
        columns, (vectors, feature, *_), features = self.own.columns, self.shared, self.features
        cross = expected[:, None] * (columns - (shares @ columns.T)[:, :, None])
        own = self.own._replace(information=cross @ columns.T, slope=residuals @ columns.T)

        means = (shares @ vectors.T) * features[feature].T
        information = -means.T * self.counts.sum(axis=1) @ means
        for j, each in enumerate(features):
            sums = (features * each) @ expected
            information[feature == j] += vectors[feature == j] @ (vectors * sums[feature]).T
        slope = ((features @ residuals)[feature] * vectors).sum(axis=1)
        shared = self.shared._replace(information=information[None], slope=slope[None])

        first = np.searchsorted(self.model.term_of, np.arange(len(self.model.terms)))
        variance = 1 / self.model.prior.compile(np.zeros(0)).precision[first]
        switch = np.array([each[0] if each else -1 for each in space.switches.term_switches])
        data = self.counts, self.offset, features, shared, own, cross, self.twin
        return Problem(*data, variance, switch, 2 * np.log(SPREAD), FREEDOM)

    def beta(self, kept: Kept, rng: np.random.Generator) -> Floats:
        """Rows of the model's coefficients."""
        owner, count = self.model.term_of, len(self.counts)
        beta, shared = np.empty((len(kept.on), len(owner))), kept.shared.copy()
        takes = (self.shared.feature == 0) & (self.twin >= 0)
        shared[:, takes] += kept.own.sum(axis=1)[:, self.twin[takes]] / count**0.5
        beta[:, np.isin(owner, self.shared.term)] = shared
        factors = [block.factors[0] for block in self.table.decomposition.blocks]
        for t, term in enumerate(self.model.terms):
            if t in self._owned:
                effects = kept.own[:, :, self.own.term == t]
            elif term.factors == {self.area} and not term.extra:
                sizes = self._log_sizes(len(beta), rng) - kept.log_sums
                effects = sizes[:, :, None] * self.counts.shape[1] ** 0.5
            else:
                continue
            basis, place = self.table.decomposition, factors.index(self.area)
            before = basis.term(tuple(i * (b < place) for b, i in enumerate(basis.index(term))))
            contrasts = _contrasts(effects).reshape(len(beta), count - 1, before.dimension, -1)
            start = np.searchsorted(owner, t)
            beta[:, start : start + term.dimension] = contrasts.swapaxes(1, 2).reshape(
                len(beta), -1
            )
        return beta

    def _log_sizes(self, draws: int, rng: np.random.Generator) -> Floats:
        """The areas' shares, up to a constant, under a Dirichlet prior of learned concentration.

        So an area's size says nothing of how its people divide.
        """
        sizes = self.counts.sum(axis=1)
        distinct, times = np.unique(sizes, return_counts=True)
        alpha = np.exp(_LOG_CONCENTRATIONS)
        logs = (gammaln(alpha[:, None] + distinct) - gammaln(alpha)[:, None]) @ times
        logs += gammaln(len(sizes) * alpha) - gammaln(len(sizes) * alpha + sizes.sum())
        logs -= (_LOG_CONCENTRATIONS / _CONCENTRATION_SD) ** 2 / 2
        shapes = rng.choice(alpha, (draws, 1), p=softmax(logs)) + sizes
        return log_gamma(shapes.ravel(), 1, rng).reshape(shapes.shape)


def _contrasts(effects: Floats) -> Floats:
    """Helmert's, along the second axis: each area against those before it."""
    before = np.arange(1.0, effects.shape[1])[:, None]
    sums = effects[:, :-1].cumsum(axis=1)
    sums -= before * effects[:, 1:]
    sums /= np.sqrt(before * (before + 1))
    return sums
