"""Levels on a circle."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...arrays import Floats
from .base import Component, Declared, Levels, Symmetry, check_declared, in_order, span


@dataclass(frozen=True)
class Cyclic(Symmetry):
    """Levels that rotate, such as months. The components are frequencies: `month[1]`, ...

    `levels` gives their order, and may be left out where the data carries one.
    """

    levels: Declared = None

    def __post_init__(self) -> None:
        check_declared(self.levels)

    def arrange(self, levels: Levels, ordered: frozenset[str]) -> Levels:
        return {f: in_order(f, found, self.levels, f in ordered) for f, found in levels.items()}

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
            )
            for frequency in range(1, r // 2 + 1)
        ]


def _waves(r: int, frequency: int) -> Floats:
    angle = 2 * np.pi * (frequency * np.arange(r) % r) / r
    if 2 * frequency == r:
        return np.cos(angle)[None] / np.sqrt(r)
    return np.stack([np.cos(angle), np.sin(angle)]) * np.sqrt(2 / r)
