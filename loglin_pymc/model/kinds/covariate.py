"""A covariate's slopes. The table declares it, so a formula needs only its name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...arrays import Floats, Ints
from ...table.cells import Cells
from ...terms.covariates import Effects
from ...terms.term import Term, term_of
from ..coding import Reading, contrasts
from ..parts import Predictor
from .summand import Context, Summand


@dataclass(frozen=True, eq=False)
class Slopes(Summand):
    """A covariate's vectors, each times the columns of a term of factors, less `lower`."""

    crossed: Floats  # those columns
    lower: Floats  # the part that the model's lower terms already give
    effects: Floats
    labels: np.ndarray

    name = "covariate"
    is_linear = True

    @classmethod
    def of(cls, term: Term, details: Effects, context: Context) -> Self:
        """Main effects that the model holds are taken out, so their prior cannot bend a slope."""
        basis, own = context.basis, context.own[term]
        cells, row = basis.margin(term.factors)
        crossed = basis.term(basis.index(term))
        columns = basis.columns([term], cells).T
        mains = [
            other
            for other in context.held
            if not other.extra
            and set(crossed.parts) < set(other.parts)
            and other.factors <= term.factors
            and other.order == crossed.order + 1 < term.order
        ]
        span = basis.columns(basis.sort(mains), cells)
        lower = (span @ np.linalg.lstsq(span, columns.T)[0]).T
        return cls(
            own,
            own[:0],
            (columns - lower)[:, None],
            row,
            0 * row,
            basis.columns([crossed], cells).T,
            lower,
            details.effects,
            np.array(details.labels, str),
        )

    def borrowed(self, plain: Predictor) -> Floats:
        return np.array([plain.coefficients(each[self.row]) for each in self.lower]).T

    @classmethod
    def reading(
        cls,
        family: Sequence[Self],
        cells: Cells,
        terms: Sequence[Term],
        base: Mapping[str, int],
        averaged: bool,
    ) -> Reading:
        """A covariate's effects, and their contrasts over the factors that it is crossed with."""
        first = family[0]
        whole = [terms[each.term(terms)] for each in family]
        crossed = [Term(t.parts[1:], len(s.crossed)) for t, s in zip(whole, family, strict=True)]

        def rows(at: Ints) -> Floats:
            return np.hstack([s.crossed.T[s.row[at]] for s in family])

        def sums(values: Floats) -> Floats:
            return np.hstack([s.crossed @ np.bincount(s.row, values) for s in family])

        names, weights = contrasts(cells, crossed, rows, base, sums if averaged else None, 0)
        columns = np.hstack([each.linear.reshape(len(first.effects), -1) for each in family])
        matrix = np.zeros((columns.size, len(term_of(terms))))
        matrix[:, columns.T.ravel()] = np.kron(weights, first.effects)
        effects = [f"{whole[0].parts[0].label}: {label}" for label in first.labels]
        return {
            e + f" × {name}" * bool(name): names[name] for name in names for e in effects
        }, matrix
