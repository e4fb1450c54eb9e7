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
        The levels in order, or a mapping from each to its score. Either adds the linear-by-linear
        component `trend`.

    Returns
    -------
    Square
        A symmetry, for `symmetry=` of a table.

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
        trend = scores(found, self.levels) if self.levels is not None and r > 3 else None
        main, interaction = span([row], [column]), span([row, column])

        def component(
            name: str, dimension: int, vectors: Callable[[], Floats], representation: str | None
        ) -> Component:
            if name == "skew":
                parents = ["shift", *_SYMMETRIC]
            else:
                parents = ["margins"] if name == "shift" else _SYMMETRIC[: _SYMMETRIC.index(name)]
            return Component(
                _label(name, levels),
                dimension,
                main if name in ("margins", "shift") else interaction,
                lambda: vectors().reshape(dimension, r * r),
                tuple(_label(parent, levels) for parent in parents),
                representation,
                held=name != "shift",
            )

        n_trend = int(trend is not None)
        return [
            component("margins", r - 1, partial(_sides, r, 1), "standard"),
            component("shift", r - 1, partial(_sides, r, -1), "standard with sign"),
            component("agreement", int(r > 1), lambda: _diagonals(r)[0], TRIVIAL),
            component(
                "agreement_by_level", (r - 1) * (r > 2), lambda: _diagonals(r)[1:], "standard"
            ),
            component("trend", n_trend, lambda: _before_exchange(r, trend)[-1], None),
            component("exchange", r * (r - 3) // 2 - n_trend, partial(_exchange, r, trend), None),
            component("skew", (r - 1) * (r - 2) // 2, partial(_products, r, -1), None),
        ]

    def shorthands(self, levels: Levels) -> dict[str, list[str]]:
        unions = {"diagonal": _SYMMETRIC[1:3], "symmetric": _SYMMETRIC}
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


def _before_exchange(r: int, trend: Floats | None) -> Floats:
    """Both agreements, and then the linear-by-linear table orthogonalised against them."""
    diagonals = _diagonals(r)
    if trend is None:
        return diagonals
    table = np.outer(trend - trend.mean(), trend - trend.mean())
    table -= np.tensordot(np.tensordot(diagonals, table), diagonals, 1)
    return np.concatenate([diagonals, _unit(table[None])])


def _products(r: int, sign: int) -> Floats:
    """g(i) h(j) ± h(i) g(j): the symmetric or the antisymmetric part of the interaction."""
    g, h = helmert(r)[np.array(np.triu_indices(r - 1, int(sign < 0)))]
    tables = g[:, :, None] * h[:, None, :]
    return _unit(tables + sign * tables.transpose(0, 2, 1))


def _exchange(r: int, trend: Floats | None) -> Floats:
    symmetric = _products(r, 1).reshape(-1, r * r)
    return complement(_before_exchange(r, trend).reshape(-1, r * r) @ symmetric.T) @ symmetric
