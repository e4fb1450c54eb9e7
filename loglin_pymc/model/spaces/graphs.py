"""Spaces whose models are graphs on the factors."""

from dataclasses import replace
from itertools import combinations, product
from typing import ClassVar

import numpy as np

from ...arrays import Bools
from ...kernels.compile import Lists, Packed, integers, routine, slots
from ...kernels.switches import WEIGHT
from ...terms.term import Term
from ..switches import CompiledWeight, Switches
from .space import Space

_AT = slots("start barred held edges")

# An edge between two blocks, or a block's own components of one order: (block, block, order).
type Feature = tuple[int, int, int]


class Graphical(Space):
    """Models that hold every term on each clique of a graph. The fixed margin is a clique."""

    cuts_orders = False  # that would bar the graphs with large cliques
    chordal: ClassVar[bool] = False

    def declare(self) -> Switches:
        scope, basis = self.scope, self.scope.table.decomposition
        is_stratum = scope.table.is_stratum
        singles = [term for term in basis.terms(blocks=2) if not is_stratum(term)]
        singles += [term for term in scope.terms if term.extra]
        held = {feature for term in scope.held for feature in self._features(term)}
        offered = {self._features(term)[-1] for term in singles} - held
        # An edge with no term in the scope would change nothing, and so list each model twice.
        absent = offered - {feature for term in scope.terms for feature in self._features(term)}
        optional = sorted(offered - absent, key=lambda f: (f[0] != f[1], f))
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
            tuple(needs(term))
            for term in basis.terms(blocks=int(widest) + 1)
            if term not in allowed
            and term not in scope.unidentified
            and not is_stratum(term)
            and absent.isdisjoint(self._features(term))
            and all(parent in allowed for parent in scope.parents(term))
        }
        if not barred and not self.chordal:
            return switches
        held_edges, edges = np.zeros(len(basis.factors), np.int64), list[int]()
        for feature, (a, b) in self._edges() if self.chordal else ():
            if feature in switch:
                edges += [switch[feature], a, b]
            elif feature not in absent:
                held_edges[[a, b]] |= [1 << b, 1 << a]
        start, items = Lists.of(sorted(barred))
        data = _AT.pack(start=start, barred=items, held=held_edges, edges=np.array(edges, np.int64))
        return replace(switches, extra=CompiledWeight(_graph_weight, data))

    def _features(self, term: Term) -> list[Feature]:
        """What a term needs. A held main effect counts as order 0, apart from a square's shift."""
        basis = self.scope.table.decomposition
        if term.extra:  # a covariate has a switch of its own
            own_block = len(basis.blocks) + [t.extra for t in basis.covariates].index(term.extra)
            return [(own_block, own_block, 0)]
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


@routine(WEIGHT)
def _graph_weight(data: Packed, on: Bools) -> float:
    """-inf if all the switches of a barred set are on, or if the edges are not chordal; else 0.

    A graph is chordal if removing vertices whose neighbours form a clique can leave none.
    """
    start, barred = integers(data, _AT.start), integers(data, _AT.barred)
    for b in range(len(start) - 1):
        off = 0
        for k in range(start[b], start[b + 1]):
            off += not on[barred[k]]
        if not off:
            return -np.inf
    edges, neighbours = integers(data, _AT.edges), integers(data, _AT.held).copy()  # as bit masks
    for k in range(0, len(edges), 3):
        if on[edges[k]]:
            neighbours[edges[k + 1]] |= 1 << edges[k + 2]
            neighbours[edges[k + 2]] |= 1 << edges[k + 1]
    left, before = (1 << len(neighbours)) - 1, 0
    while left != before:
        before = left
        for v in range(len(neighbours)):
            near, clique = neighbours[v] & left, True
            for u in range(len(neighbours)):
                clique &= not near >> u & 1 or near & ~neighbours[u] == 1 << u
            if clique:
                left &= ~(1 << v)
    return -np.inf if left else 0.0
