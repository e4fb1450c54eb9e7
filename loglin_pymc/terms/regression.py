"""The terms of an outcome given its predictors, some of which may be numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import comb, prod

import numpy as np

from ..arrays import Floats
from .basis import Basis, Block
from .formula import parse
from .symmetry import TRIVIAL, Component, Levels, Symmetry, span
from .term import Term

# Quantiles, as Harrell places the knots of a natural spline.
_KNOTS = np.linspace(0.05, 0.95, 6)
# In place of a factor's share of a term's variance. A standard deviation counts as half the
# difference between two levels, since a balanced binary factor's levels are two of them apart.
_SHARES = {"trend": 1 / 16, "departure": 1 / 2}
_CROWD = 3  # pairs of predictors, beyond which their interactions share one variance
_MOST_CROSSED = 60  # parameters of the curves that differ between the levels of a factor


def knots_of(values: Floats) -> Floats:
    """Six round numbers that span a covariate, or its own values if they are no more than that."""
    if len(distinct := np.unique(values)) <= len(_KNOTS):
        return distinct
    knots = np.unique(np.quantile(values, _KNOTS, method="nearest"))
    if len(knots) < 4:  # most of it is one value
        knots = np.unique(np.r_[knots, np.quantile(distinct, _KNOTS[2::2], method="nearest")])
    digits = int(np.ceil(-np.log10(np.diff(knots).min() / 4)))
    return knots.round(digits)


def interpolation(knots: Floats, values: Floats) -> Floats:
    """By knot and value: the weights that give a natural cubic spline from its values at them."""

    def basis(x: Floats) -> Floats:
        x, at = ((each - knots[0]) / (knots[-1] - knots[0]) for each in (x, knots[:-1, None]))
        inside, beyond = (x.clip(max=1) - at).clip(0), (x - 1).clip(0)
        cubes = inside * inside * (inside + 3 * beyond) / (1 - at)
        bends = cubes[:-1] - cubes[-1]  # which go on straight past the last knot
        return np.vstack([np.ones(len(x)), x, bends])

    return np.linalg.inv(basis(knots)) @ basis(values)


@dataclass(frozen=True, eq=False)
class Numeric(Symmetry):
    """A covariate whose levels are its knots. `age[1]` is its slope, and `age[rest]` its curve.

    The rows of `vectors` are values at the knots. Over the sample the slope has a variance of 1,
    and the curves have no mean and no slope, and are the smaller the more they wiggle.
    """

    vectors: Floats

    @classmethod
    def of(cls, knots: Floats, values: Floats, weights: Floats) -> "Numeric":
        by_knot, count = interpolation(knots, values), len(knots)
        gram = by_knot * (weights / weights.sum()) @ by_knot.T
        line = knots - gram.sum(axis=0) @ knots
        line /= np.sqrt(line @ gram @ line)
        # Waves along the ranks of the knots, so that a skewed covariate bends where its data are.
        order = np.arange(1, count)[:, None]
        waves = np.cos(np.pi * order * np.linspace(0, 1, count)) / order**2
        straight = np.array([np.ones(count), line])
        waves -= waves @ gram @ straight.T @ straight
        squares, axes = (each[..., :0:-1] for each in np.linalg.eigh(waves @ gram @ waves.T))
        curves = axes.T @ waves * np.sqrt(len(squares) / max(squares.sum(), 1e-300))
        return cls(np.vstack([line, curves]))

    def components(self, levels: Levels) -> list[Component]:
        ((name, knots),) = levels.items()
        line, curves = np.split(self.vectors / np.sqrt(len(knots)), [1])
        own, slope = span([name]), f"{name}[1]"
        return [
            Component(slope, 1, own, line.copy, (), TRIVIAL, role="trend"),
            Component(f"{name}[rest]", len(curves), own, curves.copy, (slope,), role="departure"),
        ]


class OutcomeBasis(Basis):
    """Its terms are those that involve an outcome. Each block is of one factor.

    Unless it is `tabular`, its columns have a mean square of 1, and not a length of 1.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        outcomes: Sequence[str],
        numeric: Sequence[str],
        tabular: bool,
    ) -> None:
        super().__init__(blocks, [block.factors[0] for block in blocks])
        self.outcomes, self.numeric, self.tabular = tuple(outcomes), set(numeric), tabular
        self.size = self.size if tabular else 1
        self._predictors = [
            b for b, f in enumerate(self.factors) if f not in outcomes and self.shape[f] > 1
        ]

    def is_curve(self, term: Term) -> bool:
        return any(part.label in (f"{name}[rest]" for name in self.numeric) for part in term.parts)

    def terms(self, max_order: int | None = None, blocks: int | None = None) -> Iterator[Term]:
        """A curve is crossed only with one factor, and only while such terms are few."""
        most = len(self.factors) if max_order is None else max_order
        outcomes = [self.factors.index(name) for name in self.outcomes]
        curves = sum(self.shape[name] - 2 for name in self.numeric)
        levels = sum(
            n - 1 for f, n in self.shape.items() if f not in {*self.numeric, *self.outcomes}
        )
        crossed = (
            curves * levels * (prod(self.shape[f] for f in self.outcomes) - 1) <= _MOST_CROSSED
        )
        for count in range(1, most + 1):
            for held in range(1, min(count, len(outcomes)) + 1):
                sides = combinations(outcomes, held), combinations(self._predictors, count - held)
                for first, second in product(*sides):
                    choices = [
                        range(1, len(block.components)) if b in first + second else [0]
                        for b, block in enumerate(self.blocks)
                    ]
                    for term in map(self.term, product(*choices)):
                        alone = len(term.factors & self.numeric) == 1 and count == 3 and crossed
                        if count == 2 or alone or not self.is_curve(term):
                            yield term

    def unit_variance(self, term: Term) -> float:
        """Many predictors have so many interactions that each must be smaller."""
        variance = float(self.size)
        for block, i in zip(self.blocks, self.index(term), strict=True):
            part, numeric = block.components[i], i and block.factors[0] in self.numeric
            variance *= _SHARES[part.role] / part.dimension if numeric else block.variances[i]
        crossed = len(term.factors - set(self.outcomes))
        if crossed > 1 and not self.tabular:
            variance *= min(1, _CROWD / comb(len(self._predictors), crossed))
        return variance


def parse_regression(formula: str, basis: Basis, argument: str) -> list[Term]:
    """It may also be `y ~ a + b`, or only `a + b`. A binary outcome's intercept goes unsaid."""
    assert isinstance(basis, OutcomeBasis)
    outcomes = list(map("`{}`".format, basis.outcomes))
    left, _, right = formula.rpartition("~") if isinstance(formula, str) else ("", "", formula)
    terms = parse(right, basis, argument)
    if left.strip() or all(term.factors.isdisjoint(basis.outcomes) for term in terms):
        if any(
            term.factors.isdisjoint(basis.outcomes)
            for term in parse(f"1 + {left or 1}", basis, argument)
        ):
            raise ValueError(
                f"In {argument}, only {' and '.join(basis.outcomes)} may stand before ~."
            )
        own = left.strip() or " + ".join(outcomes)
        terms = parse(
            f"{left.strip() or ' * '.join(outcomes)} + ({own}) * ({right})", basis, argument
        )
    binary = " + ".join(name for name in outcomes if basis.shape[name[1:-1]] == 2)
    return basis.sort({*terms, *parse(binary or "1", basis, argument)})
