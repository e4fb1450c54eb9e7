"""Spaces whose models are graphs on the factors."""

from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import ClassVar

import numpy as np

from ..arrays import Bools
from ..terms.term import Term
from .spaces import Space
from .switches import Switches

# An edge between two blocks, or a block's own components of one order: (block, block, order).
type Feature = tuple[int, int, int]


class Graphical(Space):
    """Models that hold every term on each clique of a graph. The fixed margin is a clique."""

    chordal: ClassVar[bool] = False

    def declare(self) -> Switches:
        scope, basis = self.scope, self.scope.table.decomposition
        is_stratum = scope.table.is_stratum
        singles = [term for term in basis.terms(blocks=2) if not is_stratum(term)]
        held = {feature for term in scope.held for feature in self._features(term)}
        optional = sorted(
            {self._features(term)[-1] for term in singles} - held, key=lambda f: (f[0] != f[1], f)
        )
        switch = {feature: s for s, feature in enumerate(optional)}

        def needs(term: Term) -> list[int]:
            return [switch[feature] for feature in self._features(term) if feature in switch]

        lower = [
            [switch[a, b, k] for k in range(order) if (a, b, k) in switch]
            for a, b, order in optional
        ]
        switches = Switches.conjunctions(lower, [needs(term) for term in scope.terms])

        # A graph may not have a clique that calls for a term outside the scope.
        allowed = set(scope.terms)
        widest = max((len(term.parts) for term in allowed), default=0)
        barred = {
            sum(1 << s for s in needs(term))
            for term in basis.terms(blocks=int(widest) + 1)
            if term not in allowed
            and not is_stratum(term)
            and all(parent in allowed or is_stratum(parent) for parent in basis.parents(term))
        }
        if not barred and not self.chordal:
            return switches
        edges = [(switch.get(feature), pair) for feature, pair in self._edges() if self.chordal]
        return replace(switches, extra=_GraphTest(sorted(barred), edges, len(basis.factors)))

    def _features(self, term: Term) -> list[Feature]:
        """What a term needs. A held main effect counts as order 0, apart from a square's shift."""
        basis = self.scope.table.decomposition
        index = basis.index(term)
        used = [b for b, part in enumerate(index) if part]
        alone = {b: basis.term(tuple(i * (a == b) for a, i in enumerate(index))) for b in used}
        own = [(b, b, 0 if basis.is_held(t) else t.order) for b, t in alone.items()]
        return own + [(a, b, 0) for a, b in combinations(used, 2)]

    def _edges(self) -> list[tuple[Feature, tuple[int, int]]]:
        """Each pair of factors, by position, with the feature that joins them."""
        basis = self.scope.table.decomposition
        members = [
            [basis.factors.index(factor) for factor, r in block.shape.items() if r > 1]
            for block in basis.blocks
        ]
        within = [
            ((b, b, max(basis.blocks[b].orders)), pair)
            for b, factors in enumerate(members)
            for pair in combinations(factors, 2)
        ]
        return within + [
            ((a, b, 0), pair)
            for a, b in combinations(range(len(members)), 2)
            for pair in product(members[a], members[b])
        ]


class Decomposable(Graphical):
    """Graphical models whose graph is chordal."""

    chordal = True


@dataclass(frozen=True)
class _GraphTest:
    """The log weight, 0 or -inf, of a graph that must be chordal on `edges` and avoid `barred`."""

    barred: list[int]  # bit masks of switches that may not all be on
    edges: list[tuple[int | None, tuple[int, int]]]  # the switch, or None for a held edge
    vertices: int

    def __call__(self, on: Bools) -> float:
        bits = int.from_bytes(np.packbits(on, bitorder="little").tobytes(), "little")
        neighbours = [0] * self.vertices
        for switch, (a, b) in self.edges:
            if switch is None or bits >> switch & 1:
                neighbours[a] |= 1 << b
                neighbours[b] |= 1 << a
        legal = all(mask & ~bits for mask in self.barred) and _is_chordal(neighbours)
        return 0.0 if legal else -np.inf


def _is_chordal(neighbours: list[int]) -> bool:
    """Remove vertices whose neighbours form a clique, for as long as there are any."""
    left, alive = list(range(len(neighbours))), (1 << len(neighbours)) - 1
    while len(left) > 3:
        for v in left:
            near = neighbours[v] & alive
            if all(near & ~neighbours[u] == 1 << u for u in left if near >> u & 1):
                left.remove(v)
                alive ^= 1 << v
                break
        else:
            return False
    return True
