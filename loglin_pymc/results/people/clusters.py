"""Imputations that resemble the answers given in their own cluster.

Otherwise a completed file looks less clustered than it is, and Rubin's intervals are too narrow
(Reiter, Raghunathan and Kinney 2006). So each cluster multiplies the chance of each level by an
effect of its own, which is Gamma(a, a). A row of weight w and total rate R has a further variable
that is Gamma(w, R), given which the effects are conjugate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, softmax

from ...arrays import Floats, Ints, indicators
from .joints import pick_each

_SHAPES = np.geomspace(0.2, 2000, 25)  # the values of a, which are equally likely beforehand
_SWEEPS = 25


@dataclass(frozen=True, eq=False)
class Clusters:
    of_row: Ints
    weights: Floats

    def redrawn(self, logs: Floats, answers: Ints, rng: np.random.Generator) -> Ints:
        """A level for each blank among `answers`, from log chances that ignore the clusters."""
        told = (answers >= 0) & (self.weights > 0) & np.isfinite(logs).any(axis=1)
        effects = self._effects(softmax(logs[told], axis=1), answers[told], told, rng)
        return pick_each(logs[answers < 0] + np.log(effects)[self.of_row[answers < 0]], rng)

    def _effects(
        self, chances: Floats, answers: Ints, told: np.ndarray, rng: np.random.Generator
    ) -> Floats:
        """By cluster and level. A cluster's weights are scaled to its effective size."""
        cluster, weights, count = self.of_row[told], self.weights[told], chances.shape[1]
        members = indicators([self.of_row])[told].T
        weights = weights * (members @ weights)[cluster] / (members @ weights**2)[cluster]
        seen = members @ (np.eye(count)[answers] * weights[:, None])
        shapes, effects = _SHAPES[:, None], np.ones(seen.shape)
        fixed = (gammaln(shapes + seen.ravel()) - gammaln(shapes) + shapes * np.log(shapes)).sum(1)
        for _ in range(_SWEEPS):
            times = rng.gamma(weights) / (chances * effects[cluster]).sum(axis=1)
            expected = members @ (chances * times[:, None])
            evidence = fixed - ((shapes + seen.ravel()) * np.log(shapes + expected.ravel())).sum(1)
            shape = _SHAPES[pick_each(evidence[None], rng)[0]]
            effects = rng.gamma(shape + seen) / (shape + expected) + 1e-100
            # No answer speaks of a cluster's total, so that is drawn afresh from its prior.
            effects *= (rng.gamma(count * shape, 1 / shape, len(seen)) / effects.sum(1))[:, None]
        return effects
