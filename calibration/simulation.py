"""Models, probabilities and tables drawn from the prior, in plain dense NumPy.

Only the basis T and the list of its components come from the library.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations, pairwise, permutations
from math import prod

import numpy as np
from scipy.special import log_softmax

from .scenarios import COVARIATES, Scenario

type Axes = tuple[int, ...]

_GRAPHS = ("graphical", "decomposable")


@dataclass(frozen=True)
class Truth:
    terms: set[str]
    pi: np.ndarray
    mu: np.ndarray
    counts: np.ndarray  # of every cell, the hidden ones included


class Simulator:
    def __init__(self, scenario: Scenario) -> None:
        table = scenario.table(np.ones(scenario.shape))
        components, basis = table.components.drop(COVARIATES, errors="ignore"), table.basis()
        self.scenario, self.basis = scenario, basis.values
        self.term_of = np.repeat(components.index.to_numpy(), components["dimension"])
        self.parents = components["parents"]
        self.strata = set(components.index[components["stratum"]])
        self.within = tuple(
            a for a, f in enumerate(table.factors) if f not in (scenario.fixed or ())
        )
        self.possible = ~scenario.mask(scenario.structural_zero)
        self.censored = scenario.mask(scenario.censored)
        self.observed = self.possible & ~scenario.mask(scenario.unobserved) & ~self.censored

        spans = {t: _span(self.basis[..., self.term_of == t]) for t in components.index[1:]}
        self.order = {term: max(map(len, span)) for term, span in spans.items()}
        self.spans = spans
        self.covariance = self._covariance(spans)
        self.model = None
        if scenario.formula is not None:
            used = np.isin(basis["coefficient"], table.basis(scenario.formula)["coefficient"])
            self.model = set(self.term_of[used]) - self.strata

    def _is_main(self, term: str) -> bool:
        several = len(self.scenario.shape) > 1
        return self.order[term] == 1 and several and not term.startswith("shift")

    def _is_of_class(self, term: str) -> bool:
        last = len(self.scenario.shape) - 1
        return self.scenario.latent and any(last in axes for axes in self.spans[term])

    def _multiple(self, term: str) -> float:
        """The default prior's median for a term, over its scale."""
        if self._is_of_class(term) and self.order[term] == 2:
            return 4
        if self.order[term] == 1:
            return 2 if self._is_main(term) else 1
        shape = 1 / 3 if "[rest]" in term else 2 if "[1]" in term else 1
        return shape / (2 if self.order[term] > 2 else 1)

    def _covariance(self, spans: dict[str, frozenset[Axes]]) -> np.ndarray:
        """The parts of a nominal term share its total variance equally."""
        scenario, parts = self.scenario, Counter(spans.values())
        covariance = np.zeros((len(self.term_of),) * 2)
        for term, span in spans.items():
            own = self.term_of == term
            if scenario.adaptive:
                scale = scenario.scale * self._multiple(term)
            else:
                scale = scenario.scale * (2 if self.order[term] == 1 else 1)
            total = scale**2 * sum(_total_variance(scenario.shape, axes) for axes in span)
            covariance[own, own] = total / parts[span] / own.sum()
        for pair, value in scenario.covariance.items():
            first, second = (self.term_of == term for term in pair)
            covariance[first, second] = covariance[second, first] = value
        return covariance

    def _chance(self, term: str, rates: dict[int, float]) -> float:
        """The probability of a term given its parents."""
        scenario, order = self.scenario, self.order[term]
        if scenario.max_order is not None and order > scenario.max_order:
            return 0.0
        clique = order > 2 and scenario.space in _GRAPHS
        held = order <= 2 and (scenario.estimates == "pairs" or self._is_of_class(term))
        if clique or held or (self._is_main(term) and scenario.space != "all"):
            return 1.0
        return rates.get(order, 0.5) if rates else float(scenario.model_prior)

    def _terms(self, rng: np.random.Generator) -> set[str]:
        if self.model is not None:
            return self.model
        learned = self.scenario.model_prior == "learned"
        terms, rates = set(self.strata), {k: rng.beta(4, 4) for k in (1, 2) if learned}
        for term in self.spans:
            free = self.scenario.space == "all" or terms.issuperset(self.parents[term])
            if free and rng.random() < self._chance(term, rates):
                terms.add(term)
        return terms - self.strata

    def _weights(self, terms: set[str], rng: np.random.Generator) -> np.ndarray:
        """π, up to a factor in each stratum."""
        scenario = self.scenario
        if scenario.method == "dirichlet_model":
            return rng.gamma(scenario.concentration, size=scenario.shape)
        used = np.isin(self.term_of, list(terms))
        root = np.linalg.cholesky(self.covariance[np.ix_(used, used)])
        beta = root @ rng.standard_normal(used.sum())
        group = np.unique(self.term_of[used], return_inverse=True)[1] * (not scenario.shared)
        if scenario.adaptive:
            steady = [self._is_of_class(t) or self.order[t] == 1 for t in self.term_of[used]]
            scales = (2.5 ** rng.standard_normal(len(terms)))[group]
            beta *= np.where(steady, 1, scales) if scenario.latent else scales
        elif scenario.df is not None:
            beta *= np.sqrt(scenario.df / rng.chisquare(scenario.df, len(terms)))[group]
        logits = _extended(scenario, self.basis[..., used] @ beta, rng)
        if scenario.latent:  # a class's mean logit is the log of its share
            items = self.within[:-1]
            logits = log_softmax(logits, items) + logits.mean(items, keepdims=True)
        offset = 0 if scenario.offset is None else scenario.offset
        logits = np.where(self.possible, logits + offset, -np.inf)
        return np.exp(logits - logits.max(self.within, keepdims=True))

    def shares(self, pi: np.ndarray) -> np.ndarray:
        """Each observed cell's share of its stratum's observed cells. Draws may lead."""
        seen = pi * self.observed
        return seen / seen.sum(tuple(a - self.observed.ndim for a in self.within), keepdims=True)

    def draw(self, rng: np.random.Generator) -> Truth:
        """A draw given that the model is in the space, and that a censored count is in bounds."""
        while True:
            truth = self._propose(rng)
            edges = {axes for term in truth.terms for axes in self.spans[term] if len(axes) == 2}
            barred = self.scenario.space == "decomposable" and _has_hole(edges, truth.pi.ndim)
            if not barred and (truth.counts[self.censored] <= self.scenario.bound).all():
                return truth

    def _propose(self, rng: np.random.Generator) -> Truth:
        """A draw given the observed totals N.

        With φ flat they say nothing of β, and the observed cells' mean total is Gamma(N).
        """
        terms, total = self._terms(rng), self.scenario.total
        weights = self._weights(terms, rng) * self.possible
        pi = weights / weights.sum(self.within, keepdims=True)
        seen = (pi * self.observed).sum(self.within, keepdims=True)
        mu = pi / seen * rng.gamma(total, size=seen.shape)
        counts, shares = rng.poisson(mu.clip(max=1e15)), self.shares(pi)
        stratum = np.broadcast_to(np.arange(seen.size).reshape(seen.shape), pi.shape)
        for s in range(seen.size):
            cells = (stratum == s) & self.observed
            counts[cells] = rng.multinomial(total, shares[cells])
        return Truth(terms, pi, mu, counts)


def _centred(values: np.ndarray, *axes: int) -> np.ndarray:
    for axis in axes:
        values = values - values.mean(axis, keepdims=True)
    return values


def _extended(scenario: Scenario, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With a draw of the scenario's `extra` terms of A and B."""
    scale, shape = scenario.scale, scenario.shape
    if scenario.extra == "covariates":
        distance = _centred(COVARIATES["distance"], 0, 1)
        side = np.unique(COVARIATES["side"], return_inverse=True)[1].reshape(shape)
        slope, effects = rng.normal(0, scale / np.sqrt(8)), rng.normal(0, scale / 2, 3)
        return logits + slope * distance / distance.std() + _centred(effects[side], 0, 1)
    if scenario.extra == "unidiff":
        strengths = np.exp(rng.normal(0, scale / np.sqrt(2), shape[2]))
        return logits + _centred(logits, 0, 1) * (strengths / strengths.mean() - 1)
    if scenario.extra:
        rank = 1 + (scenario.extra == "rc2")
        columns = np.linalg.qr(_centred(rng.standard_normal((shape[1], rank)), 0)).Q
        rows = rng.normal(0, scale / 2 * np.sqrt((shape[1] - 1) / rank), (shape[0], rank))
        return logits + _centred(rows, 0) @ columns.T
    return logits


def _span(columns: np.ndarray) -> frozenset[Axes]:
    """The nominal terms, each a set of axes, onto which some columns of T project."""
    every = range(columns.ndim - 1)

    def projection(axes: Axes) -> np.ndarray:
        part = columns
        for axis in every:
            mean = part.mean(axis, keepdims=True)
            part = part - mean if axis in axes else mean
        return part

    subsets = (axes for k in every for axes in combinations(every, k + 1))
    return frozenset(axes for axes in subsets if abs(projection(axes)).max() > 1e-9)


def _total_variance(shape: tuple[int, ...], axes: Axes) -> float:
    """A nominal term's dimension times σ = n / (2ᵏ m), its variance at a scale of 1."""
    levels = [shape[axis] for axis in axes]
    return prod(r - 1 for r in levels) * prod(shape) / (2 ** len(axes) * prod(levels))


def _has_hole(edges: set[Axes], vertices: int) -> bool:
    """Whether some cycle of four or more vertices has no chord."""
    return any(
        edges.intersection(combinations(sorted(cycle), 2))
        == {tuple(sorted(pair)) for pair in pairwise(cycle + cycle[:1])}
        for length in range(4, vertices + 1)
        for cycle in permutations(range(vertices), length)
    )
