"""Models, probabilities and tables drawn from the prior, in plain dense NumPy.

Only the basis T and the list of its components come from the library.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np

from .scenarios import COVARIATES, Scenario

type Axes = tuple[int, ...]


@dataclass(frozen=True)
class Truth:
    terms: set[str]
    pi: np.ndarray
    mu: np.ndarray
    counts: np.ndarray  # of every cell, the unobserved one included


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
        self.observed = self.possible & ~scenario.mask(scenario.unobserved)

        spans = {t: _span(self.basis[..., self.term_of == t]) for t in components.index[1:]}
        self.order = {term: max(map(len, span)) for term, span in spans.items()}
        self.covariance = self._covariance(spans)
        if scenario.formula is not None:
            used = np.isin(basis["coefficient"], table.basis(scenario.formula)["coefficient"])
            self.chance = dict.fromkeys(self.term_of[used], 1.0)
        else:
            self.chance = {term: self._chance(term) for term in spans}

    def _covariance(self, spans: dict[str, frozenset[Axes]]) -> np.ndarray:
        """The parts of a nominal term share its total variance equally."""
        scenario, parts = self.scenario, Counter(spans.values())
        covariance = np.zeros((len(self.term_of),) * 2)
        for term, span in spans.items():
            own = self.term_of == term
            total = sum(_total_variance(scenario.shape, axes, scenario.scale) for axes in span)
            covariance[own, own] = total / parts[span] / own.sum()
        for pair, value in scenario.covariance.items():
            first, second = (self.term_of == term for term in pair)
            covariance[first, second] = covariance[second, first] = value
        return covariance

    def _chance(self, term: str) -> float:
        """The probability of a term given its parents."""
        scenario, order = self.scenario, self.order[term]
        if scenario.max_order is not None and order > scenario.max_order:
            return 0.0
        main = order == 1 and len(scenario.shape) > 1 and not term.startswith("shift")
        clique = order > 2 and scenario.space == "graphical"
        return 1.0 if clique or (main and scenario.space != "all") else scenario.model_prior

    def _terms(self, rng: np.random.Generator) -> set[str]:
        terms = set(self.strata)
        for term, chance in self.chance.items():
            free = self.scenario.space == "all" or terms.issuperset(self.parents[term])
            if free and rng.random() < chance:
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
        if scenario.df is not None:
            group = np.unique(self.term_of[used], return_inverse=True)[1] * (not scenario.shared)
            beta *= np.sqrt(scenario.df / rng.chisquare(scenario.df, len(terms)))[group]
        logits = np.where(
            self.possible, _extended(scenario, self.basis[..., used] @ beta, rng), -np.inf
        )
        return np.exp(logits - logits.max(self.within, keepdims=True))

    def shares(self, pi: np.ndarray) -> np.ndarray:
        """Each observed cell's share of its stratum's observed cells. Draws may lead."""
        seen = pi * self.observed
        return seen / seen.sum(tuple(a - self.observed.ndim for a in self.within), keepdims=True)

    def draw(self, rng: np.random.Generator) -> Truth:
        """A draw given the observed totals N.

        With φ flat they say nothing of β, and the observed cells' mean total is Gamma(N).
        """
        terms, total = self._terms(rng), self.scenario.total
        weights = self._weights(terms, rng) * self.possible
        pi = weights / weights.sum(self.within, keepdims=True)
        seen = (pi * self.observed).sum(self.within, keepdims=True)
        mu = pi / seen * rng.gamma(total, size=seen.shape)
        counts, shares = rng.poisson(mu), self.shares(pi)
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


def _total_variance(shape: tuple[int, ...], axes: Axes, scale: float) -> float:
    """A nominal term's dimension times σ = s² n / (2ᵏ m), where a main effect has twice the s."""
    levels, s = [shape[axis] for axis in axes], scale * (2 if len(axes) == 1 else 1)
    return prod(r - 1 for r in levels) * s**2 * prod(shape) / (2 ** len(axes) * prod(levels))
