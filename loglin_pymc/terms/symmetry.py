"""What every symmetry provides, and the handling of declared levels that several share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from ..arrays import Floats
from ..errors import listing
from ..labels import text
from .term import Span

type Levels = dict[str, pd.Index]
type Declared = Sequence[Any] | Mapping[Any, float] | None
# Real effects are mostly smooth: a trend carries much of one, and a departure from it little.
type Role = Literal["plain", "trend", "departure"]

TRIVIAL = "trivial"


@dataclass(frozen=True, eq=False)
class Component:
    """An invariant subspace of the cells of one or more factors."""

    label: str
    dimension: int
    span: Span  # the nominal terms, as sets of factors, in whose sum it lies
    vectors: Callable[[], Floats]  # an orthonormal basis, in rows; built only when needed
    parents: tuple[str, ...] = ()
    representation: str | None = None  # shared by copies, whose bases must be aligned
    held: bool = True  # if it is a main effect, whether the default spaces always hold it
    shares: bool = True  # its span's prior variance with other components, or has all of it
    role: Role = "plain"

    @property
    def order(self) -> int:
        """The number of factors that it involves."""
        return max(len(factors) for factors in self.span)


class Symmetry(ABC):
    """A group of permutations of the levels of one factor, or of the cells of several."""

    n_factors: ClassVar[int | None] = 1
    can_drop_levels: ClassVar[bool] = False

    def arrange(self, levels: Levels, ordered: frozenset[str]) -> Levels:
        """The factors' levels in the order that the group needs."""
        return levels

    def pinned(self, levels: Levels) -> "Symmetry":
        """The symmetry as it must remain if some of these arranged levels are then dropped."""
        return self

    @abstractmethod
    def components(self, levels: Levels) -> list[Component]:
        """Independent components that span all but the constant, parents first."""

    def shorthands(self, levels: Levels) -> dict[str, list[str]]:
        """Names that formulas may use for unions of components."""
        return {}


def span(*terms: Sequence[str]) -> Span:
    return frozenset(frozenset(term) for term in terms)


def complement(rows: Floats) -> Floats:
    """An orthonormal basis of everything orthogonal to the independent `rows`."""
    return np.linalg.qr(rows.T, mode="complete").Q.T[len(rows) :]


def check_declared(levels: Declared) -> None:
    """Refuse declared levels that give no single order."""
    if levels is None:
        return
    if isinstance(levels, str | set | frozenset) or not hasattr(levels, "__len__"):
        raise TypeError(f"levels= takes the levels in order, as a list, not {levels!r}.")
    if len(set(map(text, levels))) < len(levels):
        raise ValueError(f"levels= names a level twice: {listing(levels)}.")
    if isinstance(levels, Mapping):
        scores = pd.to_numeric(pd.Series(list(levels.values())), errors="coerce")
        if not (np.isfinite(scores).all() and scores.nunique() >= min(2, len(scores))):
            raise ValueError(
                f"levels= needs a finite score for each level, not all alike: {levels}."
            )


def _keys(levels: Any, numeric: bool) -> pd.Index:
    """Declared levels in the type of the data's, so that 1, 1.0 and "1" all match."""
    spelt = pd.Index(list(map(text, levels)))
    numbers = pd.to_numeric(spelt, errors="coerce")
    return numbers if numeric and not numbers.hasnans else spelt


def in_order(factor: str, found: pd.Index, declared: Declared, ordered: bool) -> pd.Index:
    """The declared levels, or else the data's own where they carry an order."""
    if declared is None:
        if not ordered:
            raise ValueError(
                f"symmetry= needs the order of the levels of {factor!r} ({listing(found)}), and "
                "text carries none. List them in order, or make the column an ordered Categorical."
            )
        return found
    keys = _keys(declared, pd.api.types.is_numeric_dtype(found))
    if len(left_out := found.difference(keys, sort=False)):
        raise ValueError(
            f"levels= for {factor!r} leaves out {listing(left_out)}, which the data has. "
            f"It lists {listing(declared)}. Codes for a missing answer go in na_values=."
        )
    return keys


def scores(found: pd.Index, declared: Declared) -> Floats:
    """Each level's declared score. Failing that, numbers are their own, and text has its rank."""
    if declared is None:
        in_line = found.is_monotonic_increasing or found.is_monotonic_decreasing
        if found.dtype.kind in "if" and in_line and np.isfinite(found).all():
            return found.to_numpy(float)
        return np.arange(len(found), dtype=float)
    values = list(declared.values()) if isinstance(declared, Mapping) else range(len(declared))
    keys = _keys(declared, pd.api.types.is_numeric_dtype(found))
    return np.array(values, dtype=float)[keys.get_indexer(found)]
