"""`unidiff(A:B, C)`: one pattern of association, with a strength for each layer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np

from ...arrays import Floats
from ...errors import listing
from ...kernels.algebra import add_multiple, dot
from ...kernels.compile import Packed, matrix, pack, routine
from ...table.cells import Cells
from ...terms.basis import Basis
from ...terms.term import Extra, Term, quoted, term_of
from ..coding import Reading, independent
from ..parts import Tensor
from .summand import RIGHT, Context, Parse, Summand

_ATTEMPTS = 8  # the most further searches for a mode
_TINY = 1e-30


@routine(RIGHT)
def _strengths(constants: Packed, theta: Floats, slopes: int) -> Floats:
    layers = matrix(constants, 0)
    count, top, total = layers.shape[1], -np.inf, 0.0
    out, shares = np.empty((1 + slopes, count)), np.zeros(count)
    for k in range(len(theta)):
        add_multiple(shares, theta[k], layers[k], count)
    for c in range(count):
        top = max(top, shares[c])
    for c in range(count):
        shares[c] = math.exp(shares[c] - top)
        total += shares[c]
    for c in range(count):
        out[0, c] = count * shares[c] / total - 1
    for k in range(slopes):
        mean = dot(shares, layers[k], count) / total
        for c in range(count):
            out[1 + k, c] = count * shares[c] / total * (layers[k, c] - mean)
    return out


@dataclass(frozen=True, eq=False)
class Strengths(Summand):
    """What strengths add to a pattern that the model also has as a term of its own.

    They average 1. So the pattern is the average layer's, and stays finite as a strength nears 0.
    """

    layers: Floats  # what each coefficient adds to each layer's log strength

    name = "unidiff"
    routine = _strengths

    @classmethod
    def declare(cls, arguments: list[str], basis: Basis, parse: Parse) -> Extra:
        if len(arguments) != 2:
            raise ValueError("unidiff takes an association and its layers, as in unidiff(A:B, C).")
        pattern, layers = map(parse, arguments)
        inner, outer = (frozenset().union(*(t.factors for t in side)) for side in (pattern, layers))
        if not (pattern and layers) or inner & outer:
            raise ValueError(
                f"unidiff({', '.join(arguments)}) needs an association, and then layers of another "
                "factor that has several levels, as in unidiff(A:B, C)."
            )
        if any(t.extra for t in layers) or any(t.multiplies for t in pattern):
            raise ValueError(
                "The layers of unidiff must be factors, and its association factors or covariates."
            )
        label = f"unidiff({_spelling(pattern, basis)}, {_spelling(layers, basis)})"
        span = frozenset(a | b for s in pattern for t in layers for a in s.span for b in t.span)
        count = prod(basis.shape[factor] for factor in outer)
        dimension = sum(term.dimension for term in layers)
        # The log of the ratio of two layers' strengths then has a variance of 1.
        variance = (count - 1) / (2 * count * dimension)
        return Extra(cls.name, label, span, dimension, variance, (pattern, layers), tuple(pattern))

    @classmethod
    def of(cls, term: Term, details: tuple[list[Term], list[Term]], context: Context) -> Self:
        (pattern, layers), basis, own = details, context.basis, context.own
        if absent := listing(each for each in pattern if each not in own):
            raise ValueError(f"{term} has no pattern to scale, since fixed= absorbs {absent}.")
        (cells, row), (firsts, column) = (
            basis.margin({f for each in side for f in each.factors}) for side in details
        )
        left = [
            built.left[:, 0, built.row[cells]]
            if (built := context.built.get(each))
            else basis.columns([each], cells).T
            for each in pattern
        ]
        linear, logs = np.concatenate([own[t] for t in pattern]), basis.columns(layers, firsts).T
        return cls(linear, own[term], np.concatenate(left)[:, None], row, column, logs)

    @property
    def constants(self) -> Packed:
        return pack(self.layers)

    def right(self, theta: Tensor, xp: Any = np) -> Tensor:
        logs = theta @ self.layers
        strengths = xp.exp(logs - logs.max(axis=-1, keepdims=True))
        return (strengths / strengths.mean(axis=-1, keepdims=True) - 1)[..., None, :]

    def attempts(self, theta: Floats, rng: np.random.Generator) -> Iterator[tuple[Self, Floats]]:
        """A layer that contradicts the pattern is left weak, and its own may make a better mode."""
        strengths = self.right(theta)[0] + 1
        for c in np.argsort(strengths)[: np.clip((strengths < 0.5).sum(), 1, _ATTEMPTS)]:
            layer = self.layers[:, c]
            yield self, 2 * layer / (layer @ layer + _TINY)

    @classmethod
    def reading(
        cls,
        family: Sequence[Self],
        cells: Cells,
        terms: Sequence[Term],
        base: Mapping[str, int],
        averaged: bool,
    ) -> Reading:
        """Each layer's log strength against the reference layer's."""
        (own,) = family
        term, levels = terms[own.term(terms)], (cells.levels[f] for f in own.factors(cells))
        names = [", ".join(map(str, layer)) for layer in product(*levels)]
        first = own.column[np.ravel_multi_index([base[f] for f in cells.factors], cells.shape)]
        differences = own.layers.T - own.layers[:, first]
        chosen = independent(differences / abs(differences).max())
        rows = np.zeros((len(chosen), len(term_of(terms))))
        rows[:, own.nonlinear] = differences[chosen]
        return {f"{term}: log strength, {names[c]} vs {names[first]}": "" for c in chosen}, rows


def _spelling(terms: list[Term], basis: Basis) -> str:
    """One formula for these terms, however they were written."""
    if not any(term.extra for term in terms):
        factors = [quoted(f) for f in basis.factors if any(f in t.factors for t in terms)]
        whole = [t for t in basis.terms(len(factors)) if t.span == terms[-1].span]
        if set(whole) == set(terms) and terms[-1].order == len(factors):
            return ":".join(factors)
    return " + ".join(term.formula for term in terms)
