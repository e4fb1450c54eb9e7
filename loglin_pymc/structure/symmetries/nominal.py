"""Levels that any permutation may relabel."""

from dataclasses import dataclass

from scipy.linalg import helmert

from .base import Component, Levels, Symmetry, span


@dataclass(frozen=True)
class Nominal(Symmetry):
    """Unordered levels. The factor is one component, named after it."""

    can_drop_levels = True

    def components(self, levels: Levels) -> list[Component]:
        ((factor, found),) = levels.items()
        r = len(found)
        return [Component(factor, r - 1, span([factor]), lambda: helmert(r), (), factor)]
