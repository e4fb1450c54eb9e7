"""A model of one- and two-way terms that is read row by row, with no table.

Each factor has *features*: its basis vectors, scaled to a mean square of 1. A column of T is then
the product of two features, of which one may be the constant, over the root of the number of cells.
That root is left out, of the coefficients and of their prior, as it can be as large as 10²⁰.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import permutations, product
from typing import Self

import numpy as np
import xarray as xr
from scipy.linalg import block_diag
from scipy.sparse import lil_array

from ..arrays import Bools, Floats, Ints
from ..model.coding import (
    AT_REFERENCE,
    AVERAGED,
    Reading,
    code_part,
    fitted_line,
    is_nominal,
    varies,
)
from ..model.model import write_parts
from ..model.parts import ModelPart
from ..model.priors.normal import Normal
from ..table.cells import Cells
from ..table.observations import Codes
from ..terms.basis import Basis
from ..terms.term import Term


@dataclass(frozen=True, eq=False)
class Pairwise(ModelPart):
    """Features and dummies are numbered alike: the constant, and then those of each factor."""

    starts: Ints  # of each factor's features, and the end
    mixing: Floats  # from the dummies of a row to its features
    left: Ints  # by coefficient, a feature
    right: Ints  # and a later one, or for a main effect the constant

    @classmethod
    def of(cls, basis: Basis, terms: Sequence[Term]) -> Self:
        starts = np.cumsum([1, *(block.size - 1 for block in basis.blocks)])
        features = [b.vectors(np.arange(1, b.size)) * np.sqrt(b.size) for b in basis.blocks]
        mixing = block_diag(1.0, *(each[:, 1:] - each[:, :1] for each in features))
        mixing[1:, 0] = np.concatenate([each[:, 0] for each in features])
        places = {
            part.label: starts[b] - 1 + np.arange(*block.starts[i : i + 2])
            for b, block in enumerate(basis.blocks)
            for i, part in enumerate(block.components)
        }
        pairs = [
            (*pair, 0)[:2]
            for term in terms
            for pair in product(*(places[p.label] for p in term.parts))
        ]
        return cls(starts, mixing, *np.array(pairs, np.int64).T.copy())

    @property
    def angles(self) -> Bools:
        """The coefficients that a prior's scale leaves alone, of which there are none."""
        return np.zeros(len(self.left), bool)

    @cached_property
    def owner(self) -> Ints:
        """The factor of each feature but the constant."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def levels(self, factor: int) -> Floats:
        """The matrix that turns a row's dummies into an indicator of each level of a factor."""
        own = np.eye(len(self.mixing))[self.starts[factor] : self.starts[factor + 1]]
        return np.r_[np.eye(1, len(self.mixing)) - own.sum(axis=0), own]

    def dummies(self, codes: Codes) -> np.ndarray:
        """A column for each row. A missing answer is put at the first level."""
        level = np.arange(1, len(self.mixing)) - self.starts[self.owner] + 1
        dummies = np.ones((len(self.mixing), len(codes)), np.float32)
        dummies[1:] = codes.T[self.owner] == level[:, None].astype(np.int8)
        return dummies

    def codes(self, dummies: np.ndarray) -> Codes:
        numbering = np.zeros((len(self.starts) - 1, len(dummies)), np.float32)
        places = np.arange(1, len(dummies))
        numbering[self.owner, places] = places - self.starts[self.owner] + 1
        return (dummies.T @ numbering.T).astype(np.int8)

    def features(self, dummies: np.ndarray) -> np.ndarray:
        return self.mixing.astype(dummies.dtype) @ dummies

    def couplings(self, beta: Floats) -> Floats:
        """The symmetric S for which a row's log rate is dᵀ S d / 2, where d is its dummies."""
        core = np.zeros((*beta.shape[:-1], *self.mixing.shape))
        core[..., self.left, self.right] = core[..., self.right, self.left] = beta
        return self.mixing.T @ core @ self.mixing

    def sums(self, products: np.ndarray) -> Floats:
        """The sums of T's columns over some rows, from those of d dᵀ."""
        return (self.mixing @ products @ self.mixing.T)[self.left, self.right]

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset(
            {
                "basis_mixing": (("basis_feature", "basis_dummy"), self.mixing),
                "basis_left_index": ("coefficient", self.left),
                "basis_right_index": ("coefficient", self.right),
            }
        )

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        sides = (np.array(data[f"basis_{side}_index"], np.int64) for side in ("left", "right"))
        starts = np.cumsum([1, *np.subtract(cells.shape, 1)])
        return cls(starts, np.array(data["basis_mixing"], float), *sides)


def for_features(prior: Normal, size: int) -> Normal:
    """A prior on the coefficients of T, for a table of `size` cells, as one on those here."""
    return replace(prior, variance=prior.variance / float(size))


@dataclass(frozen=True, eq=False)
class Simulated(ModelPart):
    """The likelihood of distinct rows, with rows from the posterior that stand for the cells."""

    cells: Cells
    simulated: Codes
    products: Floats  # the mean of d dᵀ, over many more rows than are kept
    centre: Floats  # the posterior mean of β that would give those products

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset(
            {
                "table_simulated": (("table_simulated_row", "table_factor"), self.simulated),
                "basis_products": (("basis_feature", "basis_dummy"), self.products),
                "basis_centre": ("coefficient", self.centre),
            }
        )

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        names = "table_simulated", "basis_products", "basis_centre"
        return cls(cells, *(data[name].values for name in names))


@dataclass(frozen=True, eq=False)
class PairwiseModel:
    """What a result keeps of a questionnaire's model. No sampler runs on it."""

    terms: list[Term]
    predictor: Pairwise
    likelihood: Simulated
    prior: Normal

    @property
    def cells(self) -> Cells:
        return self.likelihood.cells

    def to_dataset(self) -> xr.Dataset:
        return write_parts(self.cells, self.terms, [self.predictor, self.likelihood, self.prior])

    def reading(self, base: Mapping[str, int], averaged: bool) -> Reading:
        """As a table's model gives it, but with a sparse matrix."""
        cells, terms, predictor = self.cells, self.terms, self.predictor
        ends = np.cumsum([0, *(t.dimension for t in terms)])
        features = predictor.mixing @ predictor.dummies(np.array([[*base.values()]], np.int8))
        mains = {term.parts[0]: t for t, term in enumerate(terms) if term.order == 1}
        codings, at_base, vectors_of, fitted = {}, {}, {}, {}
        for part, t in mains.items():
            (factor,), own = part.factors, predictor.left[ends[t] : ends[t + 1]]
            codes = np.outer(range(len(cells.levels[factor])), np.equal(cells.factors, factor))
            vectors = (predictor.mixing[own] @ predictor.dummies(codes)).T
            names, weights = code_part(part, cells, [factor], vectors, base)
            codings[part], at_base[part] = (names, weights @ vectors), features[own].T
            answers = cells.codes[:, cells.factors.index(factor)] + 1
            sizes = np.bincount(answers, cells.weights, len(vectors) + 1)[1:]
            vectors_of[part], fitted[part] = vectors, fitted_line(part, weights, vectors, sizes)
        labels, matrix = dict[str, str](), lil_array((ends[-1], ends[-1]))
        alike = dict[frozenset[str], list[int]]()
        for t, term in enumerate(terms):
            alike.setdefault(term.factors, []).append(t)
        for t, term in enumerate(terms):
            names, blocks = zip(*(codings[part] for part in term.parts), strict=True)
            matrix[ends[t] : ends[t + 1], ends[t] : ends[t + 1]] = reduce(np.kron, blocks)
            bends = [u for u in alike[term.factors] if u != t and varies(terms[u], term)]
            bends *= averaged and term.order > 1
            for u in bends:
                sides = zip(term.parts, terms[u].parts, strict=True)
                block = reduce(
                    np.kron, (fitted[ours] @ vectors_of[theirs] for ours, theirs in sides)
                )
                matrix[ends[t] : ends[t + 1], ends[u] : ends[u + 1]] = block
            where = AVERAGED if bends else AT_REFERENCE if term.order == 1 else ""
            labels |= dict.fromkeys(map(" × ".join, product(*names)), where)
            for held, part in permutations(term.parts, 2):
                if is_nominal(held, cells):
                    block = reduce(
                        np.kron, (at_base[p] if p == held else codings[p][1] for p in term.parts)
                    )
                    matrix[ends[mains[part]] : ends[mains[part] + 1], ends[t] : ends[t + 1]] = block
        return labels, matrix.tocsr()
