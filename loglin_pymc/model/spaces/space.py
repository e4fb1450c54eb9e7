"""Spaces of models. Each is declared once, as switches, for enumeration and jumping alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from math import isnan, log
from numbers import Real
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from ...arrays import Bools, Floats
from ...errors import listing
from ...kernels.compile import Packed, reals, routine, slots
from ...kernels.switches import WEIGHT
from ...limits import MAX_LISTED_MODELS
from ...table.table import Table
from ...terms.term import Term
from ..switches import CompiledWeight, Switches

_AT = slots("weights")

type ModelPrior = float | str | Callable[[frozenset[str]], float]

_FEW_MODELS = 10_000


@dataclass(frozen=True)
class Scope:
    """The terms that a space may use, parents first, and those that every model has."""

    table: Table
    terms: list[Term]
    held: set[Term]
    unidentified: Sequence[Term] = ()  # left out, as the data say nothing of them
    max_order: int = 0  # if higher terms were left out for their size
    spanned: Sequence[Term] = ()  # covariates left out, as they add nothing to the held terms

    @cached_property
    def position(self) -> dict[Term, int]:
        return {term: t for t, term in enumerate(self.terms)}

    def holding_pairs(self) -> "Scope":
        """With every pair of factors held, or else the covariates that stand for it.

        So is a main effect that was in question, such as a square's shift, but not a departure.
        """
        basis = self.table.decomposition
        covariates = {term for term in basis.covariates if term in self.position}
        scored = {pair for term in covariates for pair in term.links}
        pairs = {
            term
            for term in self.terms
            if not term.extra and not (term.order == 2 and term.links <= scored)
            if not basis.is_curve(term)
            if term.order == 2 or (term.order == 1 and basis.role(term) != "departure")
        }
        held = self.held | covariates | pairs
        for term in reversed(self.terms):
            if term in held - self.held:
                held.update(self.parents(term))
        return replace(self, held=held)

    def parents(self, term: Term) -> list[Term]:
        """Those that are not stratum terms. An unidentified parent gives way to its own."""
        found = [p for p in self.table.decomposition.parents(term) if not self.table.is_stratum(p)]
        return list(
            dict.fromkeys(
                q for p in found for q in (self.parents(p) if p in self.unidentified else [p])
            )
        )


class Space(ABC):
    """A set of models with prior weights. A subclass need only declare its switches."""

    holds_parents: ClassVar[bool] = True  # and the main effects
    cuts_orders: ClassVar[bool] = True  # whether it can do without its highest terms
    names: Sequence[str] | None = None  # of its models, where they are not named by their terms

    def __init__(self, scope: Scope, model_prior: ModelPrior) -> None:
        self.scope = scope
        self.switches = self.declare()
        if callable(model_prior):
            labels = np.array([t.label for t in scope.terms], object)
            extra = partial(_weigh, self.switches, labels, model_prior)
            self.switches = replace(self.switches, extra=extra)
        elif isinstance(model_prior, Real) and 0 < float(model_prior) < 1:
            self.switches = self.with_chance(float(model_prior))
        elif isinstance(model_prior, str) and model_prior == "learned":
            self.switches = replace(self.with_chance(0.5), rates=self.rates())
        elif not isinstance(model_prior, str) or model_prior != "uniform":
            raise ValueError(
                "model_prior= takes 'learned', a probability strictly between 0 and 1, 'uniform', "
                f"or a function from a set of term labels to a log weight, not {model_prior!r}."
            )

    @abstractmethod
    def declare(self) -> Switches:
        """The switches, with every model weighed alike."""

    def with_chance(self, chance: float) -> Switches:
        return replace(self.switches, chance=chance)

    def rates(self) -> list[list[int]]:
        """The switches that share each learned rate: those of main effects, and those of pairs.

        Higher terms are many and barely seen, so they would only drag a rate about.
        """
        lowest: dict[int, int] = {}
        for term, own in zip(self.scope.terms, self.switches.term_switches, strict=True):
            lowest |= {switch: term.order for switch in own if switch not in lowest}
        rates = ([s for s, k in lowest.items() if k == order] for order in (1, 2))
        return [shared for shared in rates if shared]

    def needs(self, t: int) -> list[int]:
        """The optional parents that every model with term t has, by position."""
        scope = self.scope
        parents = scope.parents(scope.terms[t]) if self.holds_parents else []
        return [scope.position[p] for p in parents if p in scope.position and p not in scope.held]

    def size(self, effort: int = 400_000, most: float = np.inf) -> tuple[int, bool]:
        """The number of models before any is barred, and whether that is exact or a floor."""
        return self.switches.count(effort, most)

    def can_be_listed(self) -> bool:
        count, exact = self.size()
        return exact and count <= MAX_LISTED_MODELS

    def settings(self) -> tuple[Bools, Floats]:
        """Every model's switches and log prior weight."""
        if not self.can_be_listed():
            count, exact = self.size()
            size = f"{count:,}" if count < 10**15 else f"2^{count.bit_length() - 1}"
            raise ValueError(
                f"This space has {'' if exact else 'at least '}{size} models to go through, and "
                f"enumeration stops at {MAX_LISTED_MODELS:,}. Use method='jump', or narrow the "
                "space with max_order= or keep=."
            )
        return self._weighed(self.switches.settings())

    def _weighed(self, on: Bools) -> tuple[Bools, Floats]:
        weight = self.switches.log_weights(on)
        if np.isinf(weight).all():
            raise _empty()
        return on[weight > -np.inf], weight[weight > -np.inf]

    def prior(self, rng: np.random.Generator) -> tuple[Bools, Floats, Floats]:
        """The switches and probability of every model or of a sample, and each term's chance."""
        count, exact = self.size(_FEW_MODELS, most=_FEW_MODELS)
        if not self.names and not (exact and count <= _FEW_MODELS):
            drawn, inclusion = self.switches.prior_sample(self.start(0.5, rng), rng)
            return drawn, np.full(len(drawn), 1 / len(drawn)), inclusion
        on, weight = self.settings()
        included, probability = self.switches.included(on), softmax(weight)
        return on, probability, np.where(included.all(axis=0), 1, probability @ included)

    @property
    def beside_covariates(self) -> set[Term]:
        """The terms that every model with a covariate has."""
        return self.scope.held

    def start(self, density: float, rng: np.random.Generator) -> Bools:
        """A model from which to start a chain: the smallest at density 0, the largest at 1."""
        switches = self.switches
        goal = switches.random(density, rng)
        tries = (switches.random(d, rng) for d in chain([0, 1], rng.random(2000) ** 2))
        on = next((on for on in chain([goal], tries) if switches.log_extra(on) > -np.inf), None)
        if on is None:
            if not self.can_be_listed():
                raise _empty()
            return rng.permutation(self.settings()[0])[0]
        for s in np.tile(rng.permutation(len(on)), 2):  # walk towards the goal
            step = on.copy()
            step[s] = goal[s]
            if step[s] != on[s] and switches.allows(step):
                on = step
        return on


class Hierarchical(Space):
    """Models in which every term has its parents."""

    def declare(self) -> Switches:
        scope = self.scope
        optional = [term for term in scope.terms if term not in scope.held]
        switch = {term: s for s, term in enumerate(optional)}
        parents_of = scope.parents if self.holds_parents else lambda _: []
        return Switches.conjunctions(
            [[switch[p] for p in parents_of(term) if p in switch] for term in optional],
            [[switch[term]] if term in switch else [] for term in scope.terms],
        )


class Invariant(Hierarchical):
    """Every set of terms."""

    holds_parents = False


class Listed(Space):
    """Models that the user names. One switch is on at a time."""

    def __init__(self, table: Table, models: dict[str, set[Term]], model_prior: ModelPrior) -> None:
        self.names, self.models = list(models), list(models.values())
        terms = table.decomposition.sort(set().union(*self.models))
        super().__init__(Scope(table, terms, set.intersection(*self.models)), model_prior)

    @property
    def beside_covariates(self) -> set[Term]:
        having = [m for m in self.models if any(t.extra and not t.multiplies for t in m)]
        return set.intersection(*having or self.models)

    def declare(self) -> Switches:
        owners = [
            [m for m, model in enumerate(self.models) if t in model] for t in self.scope.terms
        ]
        extra = CompiledWeight(_one_of, _AT.pack(weights=np.zeros(len(self.models))))
        return Switches(
            [[] for _ in self.models], owners, np.ones(len(owners), np.int64), extra=extra
        )

    def with_chance(self, chance: float) -> Switches:
        weights = np.array([len(model) for model in self.models]) * log(chance / (1 - chance))
        return replace(self.switches, extra=CompiledWeight(_one_of, _AT.pack(weights=weights)))

    def rates(self) -> list[list[int]]:
        return []

    def needs(self, t: int) -> list[int]:
        terms = self.scope.terms
        having = [model for model in self.models if terms[t] in model]
        return [p for p in super().needs(t) if all(terms[p] in model for model in having)]

    def size(self, effort: int = 0, most: float = 0) -> tuple[int, bool]:
        return len(self.models), True

    def settings(self) -> tuple[Bools, Floats]:
        return self._weighed(np.eye(len(self.models), dtype=bool))

    def start(self, density: float, rng: np.random.Generator) -> Bools:
        on = self.settings()[0]
        by_size = np.argsort(self.switches.included(on).sum(axis=1), kind="stable")
        return on[by_size[round(density * (len(on) - 1))]]


@routine(WEIGHT)
def _one_of(data: Packed, on: Bools) -> float:
    return reals(data, _AT.weights)[on.argmax()] if on.sum() == 1 else -np.inf


def _weigh(switches: Switches, labels: np.ndarray, function: Callable, on: Bools) -> float:
    if switches.log_extra(on) == -np.inf:
        return -np.inf
    terms = frozenset(labels[switches.included(on)])
    weight = function(terms)
    if not isinstance(weight, Real) or isnan(weight) or weight == np.inf:
        raise ValueError(
            f"model_prior= must return a log weight, or -inf to bar a model, but returned "
            f"{weight!r} for the terms {{{listing(sorted(terms))}}}."
        )
    return float(weight)


def _empty() -> ValueError:
    return ValueError(
        "The space is empty: it has 0 models that meet keep=, max_order= and model_prior= "
        "together. Loosen one of them, or use space='hierarchical'."
    )
