"""The symmetries of one factor's levels: nominal, on a line, and on a circle."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np
from scipy.linalg import helmert

from ..arrays import Floats
from .symmetry import (
    TRIVIAL,
    Component,
    Declared,
    Levels,
    Symmetry,
    check_declared,
    complement,
    in_order,
    scores,
    span,
)


@dataclass(frozen=True)
class Ordinal(Symmetry):
    """Ordered levels. The components are `dose[1]`, ..., `dose[degree]` and `dose[rest]`.

    Parameters
    ----------
    levels
        A list of the levels in order, which spaces them equally, or a mapping from each level to
        its score. Scores may tie. It may be left out where the data carries an order, and then
        numbers are their own scores.
    degree
        The highest degree of polynomial that has a component of its own.

    Returns
    -------
    Ordinal
        A symmetry, for `symmetry=` of a table.

    Examples
    --------
    >>> table = ll.Table([9, 14, 22, 40], factors=["dose"], symmetry={"dose": ll.Ordinal()})
    >>> list(table.components.index)
    ['1', 'dose[1]', 'dose[rest]']
    """

    levels: Declared = None
    degree: int = 1

    can_drop_levels = True

    def __post_init__(self) -> None:
        check_declared(self.levels)
        if not isinstance(self.degree, Integral) or self.degree < 1:
            raise ValueError(f"degree= must be a whole number from 1 up, not {self.degree!r}.")

    def arrange(self, levels: Levels, ordered: frozenset[str]) -> Levels:
        return {f: in_order(f, found, self.levels, f in ordered) for f, found in levels.items()}

    def pinned(self, levels: Levels) -> "Ordinal":
        (found,) = levels.values()
        return replace(self, levels=dict(zip(found, scores(found, self.levels), strict=True)))

    def components(self, levels: Levels) -> list[Component]:
        ((factor, found),) = levels.items()
        values = scores(found, self.levels)
        degree = min(self.degree, len(set(values)) - 1)
        basis = polynomials(values, degree)
        labels = [f"{factor}[{k}]" for k in range(1, degree + 1)]
        powers = [
            Component(
                label,
                1,
                span([factor]),
                partial(np.copy, basis[[k + 1]]),
                tuple(labels[k - 1 : k]),
                TRIVIAL if k % 2 else "sign",
                role="departure" if k else "trend" if len(found) > 2 else "plain",
            )
            for k, label in enumerate(labels)
        ]
        rest = Component(
            f"{factor}[rest]",
            len(found) - 1 - degree,
            span([factor]),
            partial(complement, basis),
            tuple(labels[-1:]),
            role="departure" if labels else "plain",
        )
        return [*powers, rest]


def polynomials(x: Floats, degree: int) -> Floats:
    """Orthonormal polynomials of degree 0 to `degree` at `x`, by Arnoldi's iteration."""
    x = x - x.mean()
    rows = np.full((degree + 1, len(x)), len(x) ** -0.5)
    for k in range(1, degree + 1):
        row = x * rows[k - 1]
        for _ in range(2):  # a second pass removes what rounding left
            row -= rows[:k].T @ (rows[:k] @ row)
        rows[k] = row / np.linalg.norm(row)
    return rows


@dataclass(frozen=True)
class Nominal(Symmetry):
    """Unordered levels. The factor is one component, named after it.

    Returns
    -------
    Nominal
        A symmetry, for `symmetry=` of a table. Declare it for a factor that would otherwise be
        taken as ordered.

    Examples
    --------
    >>> table = ll.Table([9, 14, 22, 40], factors=["site"], symmetry={"site": ll.Nominal()})
    >>> list(table.components.index)
    ['1', 'site']
    """

    can_drop_levels = True

    def components(self, levels: Levels) -> list[Component]:
        ((factor, found),) = levels.items()
        r = len(found)
        return [Component(factor, r - 1, span([factor]), lambda: helmert(r), (), factor)]


@dataclass(frozen=True)
class Cyclic(Symmetry):
    """Levels that rotate, such as months. The components are frequencies: `month[1]`, ...

    Parameters
    ----------
    levels
        Every level of the cycle, in order. It may be left out where the data carries an order and
        has no gaps.

    Returns
    -------
    Cyclic
        A symmetry, for `symmetry=` of a table.

    Examples
    --------
    >>> table = ll.Table([31, 24, 12, 20], factors=["season"], symmetry={"season": ll.Cyclic()})
    >>> list(table.components.index)
    ['1', 'season[1]', 'season[2]']
    """

    levels: Declared = None

    def __post_init__(self) -> None:
        check_declared(self.levels)

    def arrange(self, levels: Levels, ordered: frozenset[str]) -> Levels:
        ((factor, found),) = levels.items()
        steps = abs(np.diff(scores(found, None)))
        if (
            self.levels is None
            and (gaps := np.flatnonzero(steps > 1.5 * steps.min(initial=np.inf))).size
        ):
            raise ValueError(
                f"The cycle of {factor!r} has a gap between {found[gaps[0]]} and "
                f"{found[gaps[0] + 1]}. List every level of the cycle in order, in levels=. Those "
                "that the data lacks count 0, unless they are declared in unobserved=."
            )
        return {factor: in_order(factor, found, self.levels, factor in ordered)}

    def components(self, levels: Levels) -> list[Component]:
        ((factor, found),) = levels.items()
        r = len(found)
        return [
            Component(
                f"{factor}[{frequency}]",
                1 if 2 * frequency == r else 2,
                span([factor]),
                partial(_waves, r, frequency),
                representation=f"frequency {frequency}",
                role="departure" if frequency > 1 else "trend" if r > 3 else "plain",
            )
            for frequency in range(1, r // 2 + 1)
        ]


def _waves(r: int, frequency: int) -> Floats:
    angle = 2 * np.pi * (frequency * np.arange(r) % r) / r
    if 2 * frequency == r:
        return np.cos(angle)[None] / np.sqrt(r)
    return np.stack([np.cos(angle), np.sin(angle)]) * np.sqrt(2 / r)
