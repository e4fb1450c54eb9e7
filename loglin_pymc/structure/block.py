"""The components of the factors that share one symmetry."""

from collections import Counter
from math import prod

import numpy as np

from ..arrays import Floats
from .symmetries.base import TRIVIAL, Component, Levels, Symmetry, span


class Block:
    """One Kronecker factor of T. Components go by their position, and 0 is the constant."""

    def __init__(self, symmetry: Symmetry, levels: Levels) -> None:
        self.factors = tuple(levels)
        self.shape = {factor: len(found) for factor, found in levels.items()}
        self.size = size = prod(self.shape.values())
        constant = Component("1", 1, span([]), lambda: np.full((1, size), size**-0.5), (), TRIVIAL)
        declared = symmetry.components(levels)
        self.components = [constant, *(part for part in declared if part.dimension > 0)]
        self.orders = [part.order for part in self.components]
        self.starts = np.cumsum([0] + [part.dimension for part in self.components])

        position = {part.label: i for i, part in enumerate(self.components)}
        self.parents = [list[int]()] + [
            [position[label] for label in part.parents if label in position] or [0]
            for part in self.components[1:]
        ]
        self.names = {label: frozenset([i]) for label, i in position.items() if i} | {
            name: frozenset(position[label] for label in labels if label in position)
            for name, labels in symmetry.shorthands(levels).items()
        }
        sharers = Counter(part.span for part in self.components)
        self.variances = [
            self._total_variance(part) / (sharers[part.span] * part.dimension)
            for part in self.components
        ]

    def _total_variance(self, component: Component) -> float:
        """Dimension times 1 / (2ᵏ m), summed over the nominal terms that the component splits."""
        return sum(
            prod((self.shape[factor] - 1) / (2 * self.shape[factor]) for factor in factors)
            for factors in component.span
        )

    def vectors(self, numbers: np.ndarray) -> Floats:
        """Basis vectors by number, counting through the components in order."""
        owner = np.searchsorted(self.starts, numbers, side="right") - 1
        vectors = np.empty((len(numbers), self.size))
        for i in np.unique(owner):
            vectors[owner == i] = self.components[i].vectors()[numbers[owner == i] - self.starts[i]]
        return vectors
