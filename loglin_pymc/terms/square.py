"""Two factors with the same levels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import helmert

from ..arrays import Floats
from ..errors import listing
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

_SYMMETRIC = ["margins", "agreement", "agreement_by_level", "trend", "exchange"]


@dataclass(frozen=True)
class Square(Symmetry):
    """A mobility, agreement or before-and-after table, declared on a pair of factors.

    The group permutes the levels of both factors together, and transposes.

    Parameters
    ----------
    levels
        The levels in order, or a mapping from each to its score. Either adds the component
        `trend`, which is uniform (linear-by-linear) association.

    Returns
    -------
    Square
        A symmetry, for `symmetry=` of a table.

    Notes
    -----
    The components are orthogonal, but for `trend` and the two agreements, and `trend` has the prior
    variance of the whole interaction. A 2×2 table has only `margins`, `shift` and `agreement`. A
    3×3 table has no `exchange`, and its `trend` takes one dimension from `agreement_by_level`,
    becomes a parent of it, and is part of `diagonal`.

    Examples
    --------
    >>> square = {("right", "left"): ll.Square()}
    >>> table = ll.read_table(ll.datasets.path("vision"), counts="count", symmetry=square)
    >>> "agreement(right, left)" in table.components.index
    True
    """

    levels: Declared = None

    n_factors = 2

    def __post_init__(self) -> None:
        check_declared(self.levels)

    def arrange(self, levels: Levels, ordered: frozenset[str]) -> Levels:
        (row, rows), (column, columns) = levels.items()
        if self.levels is not None:
            return {f: in_order(f, found, self.levels, True) for f, found in levels.items()}
        if len(rows.difference(columns)) and len(columns.difference(rows)):
            raise ValueError(
                f"Square needs the same levels on both sides, but {row!r} has {listing(rows)} and "
                f"{column!r} has {listing(columns)}. Relabel them, or list them all as its levels."
            )
        return dict.fromkeys(levels, max(rows, columns, key=len))

    def components(self, levels: Levels) -> list[Component]:
        (row, found), (column, _) = levels.items()
        r = len(found)
        trend = scores(found, self.levels) if self.levels is not None and r > 2 else None
        main, interaction = span([row], [column]), span([row, column])
        # With three levels the diagonal spans the trend, which so takes one of its dimensions.
        within = trend is not None and r == 3
        needs = dict.fromkeys(["shift", "agreement", "trend"], _SYMMETRIC[:1]) | {
            "agreement_by_level": ["margins", "agreement", *["trend"] * within],
            "exchange": _SYMMETRIC[:-1],
            "skew": ["shift", *_SYMMETRIC],
        }

        def component(
            name: str, dimension: int, vectors: Callable[[], Floats], representation: str | None
        ) -> Component:
            return Component(
                _label(name, levels),
                dimension,
                main if name in ("margins", "shift") else interaction,
                lambda: vectors().reshape(dimension, r * r),
                tuple(_label(parent, levels) for parent in needs.get(name, [])),
                representation,
                held=name != "shift",
                shares=name != "trend",  # which is often the whole of the association
            )

        n_trend = int(trend is not None)
        by_level = component(
            "agreement_by_level", (r - 1) * (r > 2), lambda: _diagonals(r)[1:], "standard"
        )
        linear = component("trend", n_trend, partial(_trend, trend), None)
        middle = [by_level, linear]
        if within:
            middle = [linear, component("agreement_by_level", 1, partial(_rest, trend), None)]
        return [
            component("margins", r - 1, partial(_sides, r, 1), "standard"),
            component("shift", r - 1, partial(_sides, r, -1), "standard with sign"),
            component("agreement", int(r > 1), lambda: _diagonals(r)[0], TRIVIAL),
            *middle,
            component(
                "exchange", max(r * (r - 3) // 2 - n_trend, 0), partial(_exchange, r, trend), None
            ),
            component("skew", (r - 1) * (r - 2) // 2, partial(_products, r, -1), None),
        ]

    def shorthands(self, levels: Levels) -> dict[str, list[str]]:
        within = self.levels is not None and len(next(iter(levels.values()))) == 3
        unions = {"diagonal": _SYMMETRIC[1 : 3 + within], "symmetric": _SYMMETRIC}
        return {
            _label(name, levels): [_label(part, levels) for part in parts]
            for name, parts in unions.items()
        }


def _label(name: str, levels: Levels) -> str:
    return f"{name}({', '.join(levels)})"


def _unit(tables: Floats) -> Floats:
    return tables / np.linalg.norm(tables, axis=(1, 2), keepdims=True)


def _sides(r: int, sign: int) -> Floats:
    """h(i) ± h(j), for each contrast h."""
    h = helmert(r)
    return _unit(h[:, :, None] + sign * h[:, None, :])


def _diagonals(r: int) -> Floats:
    """The constant and then each contrast, laid on the diagonal, with the margins taken out."""
    tables = helmert(r, full=True)[: r if r > 2 else 1, :, None] * np.eye(r)
    tables -= tables.mean(axis=1, keepdims=True)
    return _unit(tables - tables.mean(axis=2, keepdims=True))


def _trend(scores: Floats | None) -> Floats:
    """Linear by linear. It is not made orthogonal to the diagonal, so either can stand alone."""
    assert scores is not None
    return _unit(np.outer(scores - scores.mean(), scores - scores.mean())[None])


def _products(r: int, sign: int) -> Floats:
    """g(i) h(j) ± h(i) g(j): the symmetric or the antisymmetric part of the interaction."""
    g, h = helmert(r)[np.array(np.triu_indices(r - 1, int(sign < 0)))]
    tables = g[:, :, None] * h[:, None, :]
    return _unit(tables + sign * tables.transpose(0, 2, 1))


def _exchange(r: int, scores: Floats | None) -> Floats:
    return _symmetric_beyond([_diagonals(r), *([] if scores is None else [_trend(scores)])])


def _rest(scores: Floats | None) -> Floats:
    return _symmetric_beyond([_diagonals(3)[:1], _trend(scores)])


def _symmetric_beyond(tables: list[Floats]) -> Floats:
    """The symmetric interactions that are orthogonal to these."""
    r = tables[0].shape[-1]
    symmetric = _products(r, 1).reshape(-1, r * r)
    return complement(np.concatenate(tables).reshape(-1, r * r) @ symmetric.T) @ symmetric
