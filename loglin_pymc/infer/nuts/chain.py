"""A NUTS chain on one model: its warm-up and its draws."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ...kernels.laplace import Laplace
from ...kernels.nuts import STATISTICS, Whitening, nuts
from ...kernels.target import Target
from ...model.model import Model
from ...model.predictors.linked import is_padded
from ...workers import interruptible
from ..diagnostics import effective_size
from .whitening import (
    fit_surrogate,
    gaussian,
    standardised,
    steadied,
    whitening_of,
    wide_directions,
)

DEPTH = 10  # of the longest tree

_WINDOWS = 5  # the most times that warm-up refits the whitening
_MOST_THINNING = 16
_LATENT_DRAWS = 2000  # past which a latent model, whose draws are costly, need be worth no more
_TINY = 12  # cells
_MOST_STEPS = 600  # for one draw
_DIFFUSE = 20  # the spread of a coefficient, below which slow steps are not the fault of the prior
_CAREFUL = 0.97  # the acceptance rate at which steps are short enough to reach a ridge's ends


class Draws(NamedTuple):
    z: Floats
    points: Floats  # the parameters and then the learned log scales
    statistics: dict[str, Floats]

    @classmethod
    def joined(cls, parts: Sequence["Draws"]) -> "Draws":
        z, points, statistics = zip(*parts, strict=True)
        whole = {name: np.concatenate([each[name] for each in statistics]) for name in STATISTICS}
        return cls(np.concatenate(z), np.concatenate(points), whole)

    def rows(self, rows: slice | Ints) -> "Draws":
        statistics = {name: values[rows] for name, values in self.statistics.items()}
        return Draws(self.z[rows], self.points[rows], statistics)


def thinned(model: Model, draw: Callable[[int], Draws], count: int, chains: int = 1) -> Draws:
    """`draw(count)`, or else a longer run, thinned so that the draws are worth a quarter as many.

    Products of parameters can leave ridges and lesser modes, which a chain is slow to go through.
    So is the long tail that an empty cell leaves, and on a tiny table a longer run costs little.
    A draw is marked as diverging if any that it stands for diverged.
    """
    draws = draw(count)
    plain = model.predictor.is_orthonormal and not model.map_parameters
    if count < 100 or (plain and len(model.cells.counts) > _TINY):
        return draws
    share = effective_size(draws.points.reshape(chains, count, -1)).min() / (chains * count)
    wanted = min(1, _LATENT_DRAWS / (chains * count)) if model.cells.latent else 1
    if share > 0.15 * wanted:
        return draws
    step = min(math.ceil(0.25 * wanted / share), _MOST_THINNING)
    draws = draw(step * count)
    kept = draws.rows(slice(None, None, step))
    kept.statistics["diverging"] = draws.statistics["diverging"].reshape(-1, step).max(axis=1)
    return kept


@dataclass
class NutsChain:
    target: Target
    whitening: Whitening
    z: Floats
    step: float = 1.0
    heat: float = 1.0  # below 1, the density is between the posterior and the standard normal

    @classmethod
    def at(cls, target: Target, fit: Laplace, step: float = 1.0) -> "NutsChain":
        """At the mode, and whitened by Laplace's approximation."""
        whitening = whitening_of(target, fit.mode, fit.root, fit.log_scales, fit.spreads)
        return cls(target, whitening, np.zeros(len(whitening.shift)), step)

    @classmethod
    def warmed(
        cls,
        target: Target,
        fit: Laplace,
        rng: np.random.Generator,
        length: int = 120,
        goal: float = 0.8,
    ) -> "NutsChain":
        """Whitened again after each window of draws, until it fits them."""
        sampler = cls.at(target, fit)
        for window in range(_WINDOWS if length >= 20 else 0):
            draws = sampler.run(length << min(window, 2), rng, goal)
            settled = not len(wide_directions(draws.z[length // 5 :])[1])
            sampler._refit(draws.points[length // 5 :], stretch=window > 0 or not settled)
            if settled:
                break
        return sampler

    def _refit(self, points: Floats, stretch: bool) -> None:
        size, old = len(self.whitening.mean), self.whitening
        log_scales = np.r_[0, points[:, size:].mean(axis=0)]
        spreads = np.maximum(np.r_[1, points[:, size:].std(axis=0)], old.spreads / 2)
        surrogate = fit_surrogate(self.target, points[:, :size])
        if len(log_scales) > 1:
            log_scales, spreads = steadied(self.target, surrogate, log_scales, spreads)
        fit = gaussian(self.target, surrogate, log_scales)
        self.whitening = whitening_of(self.target, *fit, log_scales, spreads)
        z = standardised(self.target, self.whitening, points if stretch else points[-1:])
        if stretch:  # as beside a censored cell's bound, where curvature says little of the width
            directions, stretches = wide_directions(z)
            shift = z.mean(axis=0) @ directions.T @ directions
            self.whitening = self.whitening._replace(
                shift=shift, directions=directions, stretches=stretches
            )
            z = z - shift
            z += (z @ directions.T * (1 / stretches - 1)) @ directions
        self.z = z[-1].copy()

    @property
    def on_ridge(self) -> bool:
        """Unknown weights of the map trade off with β along a curve, which large samples narrow."""
        return is_padded(self.target.predictor)

    def run(
        self, count: int, rng: np.random.Generator, goal: float = 0.0, depth: int = DEPTH
    ) -> Draws:
        """Draws, during which the step adapts to the acceptance rate `goal` if there is one."""
        if self.on_ridge:
            goal, depth = goal and max(goal, _CAREFUL), DEPTH
        with interruptible() as halt:
            state = self.target, self.whitening, self.z
            z, points, rows = nuts(*state, count, self.step, depth, self.heat, goal, rng, halt)
        found = dict(zip(STATISTICS, rows.T, strict=True))
        if count:
            self.z = z[-1].copy()
            if goal:
                self.step = float(np.exp(np.log(found["step_size"][count // 2 :]).mean()))
        return Draws(z, points, found)

    def is_near_normal(self, rng: np.random.Generator) -> bool:
        """Whether single steps are mostly accepted. Trying them also moves it off its start."""
        if self.on_ridge:
            return False
        return float(self.run(30, rng, depth=1).statistics["acceptance_rate"].mean()) > 0.85

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """Draws for a bridge or an average, after tuning the step.

        Near a normal, a quarter turn gives an independent draw, so the tree stops there.
        """
        tuning = self.run(50, rng, 0.8, 1 if self.step > 1.2 else DEPTH)
        slow = tuning.statistics["n_steps"].mean() > _MOST_STEPS
        if slow and tuning.points.std(axis=0).max() > _DIFFUSE:
            raise ValueError(
                "The posterior is too diffuse to sample: the prior is so vague that empty cells "
                "range over hundreds of orders of magnitude. Use smaller prior variances."
            )
        return self.run(count, rng, depth=1 if self.step > 1.1 else 2 if self.step > 0.6 else DEPTH)
