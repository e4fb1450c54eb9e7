"""The evidence and the draws of a posterior that may have modes too far apart for one chain.

Each mode has a chain. Where parameters multiply, it answers for the tables that are nearer to its
own than to any other. Where the likelihood is not concave, it has a weight from `model/rivals.py`.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import logsumexp, softmax

from ...arrays import Bools, Floats
from ...kernels.laplace import Laplace
from ...kernels.target import Target
from ...model.latent.predictors import Classes
from ...model.model import Model
from ...model.modes import distances, find_mode, modes
from ...model.rivals import fenced, is_searched, mirrors, peaks, quickest
from ..nuts.chain import Draws
from .bridge import FIRST_DRAWS, Bridged, bridge_target


class Multimodal:
    """If `model` was selected from `whole`, they share a likelihood, and many fits will follow."""

    def __init__(self, model: Model, whole: Model | None = None) -> None:
        self.model, self.modes = model, modes(model)
        self.targets = [whole.target_of(each) if whole else each.target for each in self.modes]
        self.log_mirrors = math.log(mirrors(model))
        if is_searched(model):
            target = quickest(model, *self.targets)
            pairs = fenced(model, target, peaks(model, target))
            self.targets, self.fits = [t for t, _ in pairs], [fit for _, fit in pairs]
            return
        compiled = whole is not None or not model.predictor.is_linear
        self.fits = [
            find_mode(target, each.start, compiled=compiled)
            for target, each in zip(self.targets, self.modes, strict=True)
        ]

    def _within(self, k: int, points: Floats) -> Bools:
        """Which of these draws of mode k's chain are its own."""
        if len(self.modes) == 1:
            return np.ones(len(points), bool)
        beta = points[:, : len(self.model.term_of)]
        return distances(self.modes[k], beta, self.modes).argmin(axis=1) == k

    def laplace(self) -> float:
        return float(logsumexp([fit.log_evidence for fit in self.fits])) + self.log_mirrors

    def _bridges(self, count: int, rng: np.random.Generator, ladder: bool = True) -> list[Bridged]:
        found = []
        for k, (target, fit) in enumerate(zip(self.targets, self.fits, strict=True)):
            within = partial(self._within, k) if len(self.modes) > 1 else None
            value, error, ceiling = bridge_target(target, fit, count, rng, ladder, within)
            found.append(Bridged(value + self.log_mirrors, error, ceiling + self.log_mirrors))
        return found

    def bridge(self, count: int, rng: np.random.Generator, ladder: bool = True) -> Bridged:
        first, *rivals = self._bridges(count, rng, ladder)
        if not rivals:
            return first
        values, errors, ceilings = np.transpose([first, *rivals])
        error = float(np.linalg.norm(softmax(values) * errors))
        return Bridged(logsumexp(values), error, logsumexp(ceilings))

    def draw(self, run: Callable[[Target, Laplace], Draws], rng: np.random.Generator) -> Draws:
        """Each mode gives its share of the draws of `run(target, fit)`, in their order."""
        draws, width = self._mixed(run, rng), len(self.model.term_of)
        if isinstance(self.model.predictor, Classes):
            draws.points[:, :width] = self.model.predictor.aligned(draws.points[:, :width])
        return draws

    def _mixed(self, run: Callable[[Target, Laplace], Draws], rng: np.random.Generator) -> Draws:
        runs = list(map(run, self.targets, self.fits))
        owned = [self._within(k, draws.points) for k, draws in enumerate(runs) if len(runs) > 1]
        for k, each in enumerate(self.modes):
            runs[k] = runs[k]._replace(
                points=self.model.predictor.restated(each.predictor, runs[k].points)
            )
        if not owned:
            return runs[0]
        values = [found.value for found in self._bridges(2 * FIRST_DRAWS, rng)]
        shares, size = softmax(np.where(np.any(owned, axis=1), values, -np.inf)), len(owned[0])
        source, rows = rng.choice(len(runs), size, p=shares), np.empty(size, int)
        for k in np.unique(source):
            own, count = np.flatnonzero(owned[k]), np.sum(source == k)
            rows[source == k] = k * size + own[np.arange(count) * len(own) // count]
        return Draws.joined(runs).rows(rows)
