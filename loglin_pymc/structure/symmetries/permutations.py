"""A group given by its generators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ...arrays import Ints
from ...data.labels import text
from ...errors import listing, unknown
from ...limits import MAX_PERMUTED_CELLS
from .base import Component, Levels, Symmetry, span
from .irreducibles import irreducibles

type Generator = Sequence[Any] | Mapping[Any, Any] | Callable[[Any], Any]


@dataclass(frozen=True)
class Permutations(Symmetry):
    """The group that `generators` generate, on one factor's levels or on the cells of several.

    A generator is a mapping from level to level (levels left out stay put), a function from
    level to level, or a sequence of images: levels, or positions from 0. A sequence needs data
    whose levels carry an order. On several factors a "level" is a tuple, and positions count with
    the last factor fastest.

    The components are irreducible and numbered, smoothest first: `A[1]`, or `cells(A, B)[1]`.
    """

    generators: Sequence[Generator]

    n_factors = None

    def __post_init__(self) -> None:
        if isinstance(self.generators, str | Mapping) or not hasattr(self.generators, "__len__"):
            raise TypeError(f"generators= takes a list of permutations, not {self.generators!r}.")

    def arrange(self, levels: Levels, ordered: frozenset[str]) -> Levels:
        by_position = any(not isinstance(g, Mapping) and not callable(g) for g in self.generators)
        if by_position and (unordered := [factor for factor in levels if factor not in ordered]):
            raise ValueError(
                f"A sequence in generators= needs the order of the levels of {unordered[0]!r}, "
                "and text carries none. Map level to level, as in {'a': 'b', 'b': 'a'}, or make "
                "the column an ordered Categorical."
            )
        return levels

    def components(self, levels: Levels) -> list[Component]:
        factors = list(levels)
        shape = tuple(len(found) for found in levels.values())
        if np.prod(shape) > MAX_PERMUTED_CELLS:
            raise ValueError(
                f"Permutations acts on at most {MAX_PERMUTED_CELLS:,} cells, but "
                f"{listing(factors)} have {np.prod(shape):,}. Declare a symmetry for each factor."
            )
        several = len(factors) > 1
        points = list(product(*levels.values()) if several else levels[factors[0]])
        name = f"cells({', '.join(factors)})" if several else factors[0]
        images = [_positions(generator, points) for generator in self.generators]

        # Copies are split arbitrarily, so work on sorted levels: the rows' order must not matter.
        by_label = np.arange(len(points)).reshape(shape)
        by_label = by_label[np.ix_(*(found.argsort() for found in levels.values()))].ravel()
        rank = np.argsort(by_label)
        parts = irreducibles([rank[image[by_label]] for image in images], shape)

        components: list[Component] = []
        for number, part in enumerate(parts, 1):
            terms = span(*([factors[axis] for axis in axes] for axes in part.axes))
            parents = [
                earlier.label
                for earlier in components
                if earlier.order < max(map(len, terms))
                and any(small < large for small in earlier.span for large in terms)
            ]
            components.append(
                Component(
                    f"{name}[{number}]",
                    len(part.vectors),
                    terms,
                    partial(np.copy, part.vectors[:, rank]),
                    tuple(parents),
                    part.representation,
                )
            )
        return components


def _text(point: Any) -> str:
    return ", ".join(map(text, point if isinstance(point, tuple | list) else [point]))


def _positions(generator: Generator, points: list[Any]) -> Ints:
    """Where a generator sends each point."""
    position = {_text(point): i for i, point in enumerate(points)}

    def locate(point: Any) -> int:
        if _text(point) not in position:
            raise unknown("level in generators=", point, position)
        return position[_text(point)]

    everywhere = list(range(len(points)))
    if isinstance(generator, Mapping):
        moved = {locate(source): locate(image) for source, image in generator.items()}
        images = [moved.get(i, i) for i in everywhere]
    elif callable(generator):
        images = [locate(generator(point)) for point in points]
    elif isinstance(generator, str) or not hasattr(generator, "__len__"):
        raise TypeError(f"generators= takes a list of permutations, but holds {generator!r}.")
    elif (
        all(isinstance(i, int | np.integer) for i in generator) and sorted(generator) == everywhere
    ):
        images = list(generator)
    else:
        images = [locate(image) for image in generator]
    if sorted(images) != everywhere:
        raise ValueError(
            f"Each of generators= must reach all {len(points)} levels once, but one sends them to "
            f"{listing(points[i] for i in images)}."
        )
    return np.array(images)
