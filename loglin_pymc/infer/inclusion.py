"""The Bayes factor of a term, or of a link between factors: its own evidence, and no other's.

It compares the models with and without the term, among those that have the term's parents. Each
model is weighed as if the prior had put the term at even odds. Under a learned rate those odds
depend on the other terms, so dividing by the term's marginal prior would charge it for their noise.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from math import log

import numpy as np
from scipy.special import betaln

from ..arrays import Bools, Floats
from ..model.spaces.space import Space
from ..model.switches import RATE_PRIOR, Switches
from ..terms.term import Term

_LEAST_DRAWS = 25  # that the prior would put on the rarer side, for a chain to tell the odds


def links_of(terms: Sequence[Term]) -> dict[frozenset[str], list[int]]:
    """Each set of factors that some term makes interact, with the positions of all such terms."""
    links: dict[frozenset[str], list[int]] = {each: [] for term in terms for each in term.span}
    links |= {pair: [] for term in terms for pair in term.links}
    for t, term in enumerate(terms):
        subsets = (s for e in term.span for k in range(len(e)) for s in combinations(e, k + 1))
        for link in set(map(frozenset, subsets)).intersection(links):
            links[link].append(t)
    return links


class _Models:
    """Some settings of the switches, with their probabilities."""

    def __init__(self, switches: Switches, on: Bools, probability: Floats) -> None:
        self.probability = probability
        self.on, self.free = np.asfortranarray(on), np.asfortranarray(switches.free(on))
        self.included = np.asfortranarray(switches.included(on))
        self.counts = [
            (self.on[:, shared].sum(axis=1), self.free[:, shared].sum(axis=1))
            for shared in map(list, switches.rates)
        ]

    def log_chance_of_none(self, own: list[int], rate: int) -> Floats:
        """That these switches of one learned rate are all off, given the others of that rate."""
        on, free = self.counts[rate]
        mine_on, mine_free = self.on[:, own].sum(axis=1), self.free[:, own].sum(axis=1)
        a, b = RATE_PRIOR[0] + on - mine_on, RATE_PRIOR[1] + free - on - mine_free + mine_on
        return np.log(b / (a + b)) if len(own) == 1 else betaln(a, b + mine_free) - betaln(a, b)


def bayes_factors(
    space: Space,
    posterior: tuple[Bools, Floats],
    prior: tuple[Bools, Floats] | None,
    sets: Sequence[Sequence[int]],
    draws: float,
) -> Floats:
    """For each set of terms, that of a model with any of them. It is NaN where none can be told.

    `posterior` and `prior` are settings with their probabilities, and the former rests on `draws`.
    `prior` may be None if each term has a switch of its own, and nothing else weighs the models.
    """
    switches, needs = space.switches, cache(space.needs)
    rate_of = {s: r for r, shared in enumerate(switches.rates) for s in shared}
    held = {t for t, term in enumerate(space.scope.terms) if term in space.scope.held}
    after = _Models(switches, *posterior)
    before = cache(lambda: _Models(switches, *prior))  # type: ignore[misc]

    def odds(models: _Models, roots: tuple[int, ...], own: list[int]) -> tuple[float, float]:
        """The odds of having some root, and the prior's share of the models on the rarer side."""
        eligible = np.any([models.included[:, needs(t)].all(axis=1) for t in roots], axis=0)
        fixed = models.free[:, [s for s in own if s not in rate_of]].sum(axis=1)
        log_none = fixed * log(1 - (switches.chance or 0.5))
        for rate in {rate_of[s] for s in own if s in rate_of}:
            log_none += models.log_chance_of_none([s for s in own if rate_of.get(s) == rate], rate)
        none = np.where(log_none < 0, np.exp(log_none), 0.5)[eligible]
        some, mass = models.included[:, roots].any(axis=1)[eligible], models.probability[eligible]
        ratio = (mass / (1 - none))[some].sum() / (mass / none)[~some].sum()
        return ratio, mass @ np.minimum(none, 1 - none)

    @cache
    def factor(roots: tuple[int, ...]) -> float:
        lower = {s for t in roots for parent in needs(t) for s in switches.term_switches[parent]}
        own = sorted({s for t in roots for s in switches.term_switches[t]} - lower)
        ratio, share = odds(after, roots, own)
        if not switches.are_coins:
            expected = odds(before(), roots, own)[0]
            ratio = ratio / expected if 0 < expected < np.inf else np.nan
        return ratio if share * draws >= _LEAST_DRAWS else np.nan

    with np.errstate(all="ignore"):
        return np.array(
            [
                factor(tuple(t for t in members if members.isdisjoint(needs(t))))
                if members.isdisjoint(held)
                else np.nan
                for members in map(frozenset, sets)
            ]
        )
