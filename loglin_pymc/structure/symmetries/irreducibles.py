"""The irreducible subspaces of a permutation group, found without listing the group.

A matrix commutes with the group exactly when it is constant on the orbits of pairs of cells.
The eigenspaces of a random symmetric one are irreducible, and any other maps each of them onto
its copies alone.
"""

from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert, polar
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...arrays import Floats, Ints
from .base import TRIVIAL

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
