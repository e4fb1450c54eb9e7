"""A group given by its generators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import helmert, polar
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..arrays import Floats, Ints
from ..errors import listing, unknown
from ..labels import text
from ..limits import MAX_PERMUTED_CELLS
from .symmetry import TRIVIAL, Component, Levels, Symmetry, span

type Generator = Sequence[Any] | Mapping[Any, Any] | Callable[[Any], Any]


@dataclass(frozen=True)
class Permutations(Symmetry):
    """The group that `generators` generate, on one factor's levels or on the cells of several.

    A generator is a mapping from level to level (levels left out stay put), a function from
    level to level, or a sequence of images: levels, or positions from 0. A sequence needs data
    whose levels carry an order. On several factors a "level" is a tuple, and positions count with
    the last factor fastest.

    The components are irreducible and numbered, smoothest first: `A[1]`, or `cells(A, B)[1]`.

    Parameters
    ----------
    generators
        A list of permutations, each in one of those forms.

    Returns
    -------
    Permutations
        A symmetry, for `symmetry=` of a table.

    Notes
    -----
    On several factors the group can split terms further than the built-in symmetries do. With two
    `Cyclic` factors, `A[1]:B[1]` is one term of dimension 4. Two generators that each rotate one
    factor split it into two waves of dimension 2, one along each diagonal.

    Examples
    --------
    >>> rotation = ll.Permutations([[1, 2, 3, 0]])
    >>> ll.Table([31, 24, 12, 20], symmetry={"A": rotation}).components["dimension"].tolist()
    [1, 2, 1]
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


type Axes = list[tuple[int, ...]]

_ROUNDING = 1e-9


class Irreducible(NamedTuple):
    axes: Axes  # the nominal terms in whose sum it lies
    vectors: Floats
    representation: str


def irreducibles(generators: list[Ints], shape: tuple[int, ...]) -> list[Irreducible]:
    """Split all but the constant. Copies share a representation, and their bases are aligned."""
    rng = np.random.default_rng(0)
    m = int(np.prod(shape))
    pairs = [(image[:, None] * m + image).ravel() for image in generators]
    orbit = _connected(m * m, [(np.arange(m * m), image) for image in pairs]).reshape(m, m)
    splitter, linker = rng.standard_normal((2, orbit.max() + 1))[:, orbit] / m
    splitter += splitter.T

    def roughness(vectors: Floats) -> tuple[float, int]:
        moved = sum(((vectors[:, image] - vectors) ** 2).sum() for image in generators)
        return round(moved / len(vectors), 9), len(vectors)

    found = []
    for axes, basis in _invariant_margins(generators, shape, rng):
        values, eigenvectors = np.linalg.eigh(basis @ splitter @ basis.T)
        spaces = np.split(eigenvectors.T @ basis, np.flatnonzero(np.diff(values) > _ROUNDING) + 1)
        found += [(axes, vectors) for vectors in sorted(spaces, key=roughness)]

    parts = []
    first_copies = {TRIVIAL: np.full((1, m), m**-0.5) @ linker}
    for axes, vectors in found:
        links = (
            (name, image @ vectors.T)
            for name, image in first_copies.items()
            if len(image) == len(vectors)
        )
        copy = next(((name, link) for name, link in links if abs(link).max() > _ROUNDING), None)
        # Turning the basis towards a fixed matrix undoes the eigensolver's arbitrary choice.
        name, link = copy or (
            f"representation {len(first_copies)}",
            rng.standard_normal(vectors.shape) @ vectors.T,
        )
        aligned = polar(link)[0] @ vectors
        if copy is None:
            first_copies[name] = aligned @ linker
        parts.append(Irreducible(axes, aligned, name))
    return parts


def _connected(size: int, edges: list[tuple[Ints, Ints]]) -> Ints:
    """The connected component of each node."""
    ends = np.concatenate([np.zeros((2, 0), int), *map(np.array, edges)], axis=1)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (size, size))
    return connected_components(graph, directed=False)[1]


def _invariant_margins(
    generators: list[Ints], shape: tuple[int, ...], rng: np.random.Generator
) -> list[tuple[Axes, Floats]]:
    """The nominal terms, merged until each sum is invariant, lowest order first.

    Splitting within these keeps main effects apart from interactions wherever the group allows.
    """
    basis = reduce(np.kron, [helmert(r, full=True) for r in shape])[1:]
    row_axes = [tuple(np.flatnonzero(index).tolist()) for index in product(*map(range, shape))][1:]
    terms = sorted(set(row_axes), key=lambda axes: (len(axes), axes))
    term = np.array([terms.index(axes) for axes in row_axes], int)
    probes = (rng.standard_normal(len(basis)) * (term == np.arange(len(terms))[:, None])) @ basis
    leaks = [np.nonzero(abs(probes[:, image] @ basis.T) > _ROUNDING) for image in generators]
    merged = _connected(len(terms), [(source, term[row]) for source, row in leaks])
    sums = [
        ([terms[i] for i in np.flatnonzero(merged == k)], basis[merged[term] == k])
        for k in np.unique(merged)
    ]
    return sorted(sums, key=lambda pair: len(pair[0][-1]))
