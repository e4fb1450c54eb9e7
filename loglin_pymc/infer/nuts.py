"""One model's sampler: its mode, its whitening, its warm-up and its draws."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from ..arrays import Floats, Ints
from ..kernels.laplace import (
    ROUNDS,
    Laplace,
    add_prior_precision,
    compiled_laplace,
    integrate_scales,
    laplace,
)
from ..kernels.nuts import STATISTICS, Whitening, nuts
from ..kernels.surrogate import Surrogate
from ..kernels.target import Target, average_derivatives, information, precisions, project
from ..model.predictors.extended import may_multiply
from ..workers import interruptible
from .diagnostics import effective_size

DEPTH = 10  # of the longest tree

_WINDOWS = 5  # the most times that warm-up refits the whitening
_MOST_THINNING = 16
_TINY = 12  # cells
_MOST_STEPS = 600  # for one draw


def no_mode() -> ValueError:
    return ValueError(
        "The posterior's mode cannot be found in double precision: the prior variances and the "
        "counts span too many orders of magnitude. Use a prior with less extreme variances."
    )


def find_mode(target: Target, start: Floats, damping: float = 0.0, many: bool = False) -> Laplace:
    """`many` says that enough fits will follow to repay compiling Newton's method."""
    columns, log_scales = np.arange(len(start)), np.zeros(target.prior.scales)
    search = compiled_laplace if many or may_multiply(target.predictor) else laplace
    fit = search(target, columns, start.copy(), log_scales, ROUNDS, damping)
    if math.isnan(fit.log_evidence):
        raise no_mode()
    return fit


def fit_surrogate(target: Target, draws: Floats) -> Surrogate:
    """Match the gradient and curvature averaged over draws: on sparse tables, not the mode's."""
    spaced = np.ascontiguousarray(
        draws[:: math.ceil(len(draws) / np.clip(2e8 / target.cost, 20, 200))]
    )
    columns, mean = np.arange(draws.shape[1]), spaced.mean(axis=0)
    gradient, curvature = average_derivatives(target, spaced)
    matrix = information(target, columns, mean, curvature)
    if curvature[: len(gradient)].min() < 0 or (target.likelihood.signs > 0).any():  # not concave
        values, vectors = np.linalg.eigh(matrix)
        matrix = (vectors * values.clip(0)) @ vectors.T
    return Surrogate(matrix, project(target, columns, mean, gradient) + matrix @ mean)


def gaussian(target: Target, surrogate: Surrogate, log_scales: Floats) -> tuple[Floats, Floats]:
    """The mean and the precision's lower Cholesky factor of the surrogate's posterior."""
    prior, matrix = target.prior, surrogate.information.copy()
    slope = surrogate.slope - matrix @ prior.mean
    add_prior_precision(prior, np.arange(len(slope)), log_scales, 0.0, matrix)
    root = np.linalg.cholesky(matrix)
    return prior.mean + cho_solve((root, True), slope, check_finite=False), root


def _steadied(
    target: Target, surrogate: Surrogate, log_scales: Floats, spreads: Floats
) -> tuple[Floats, Floats]:
    """The draws' mean and spread of each log scale, or the surrogate's where those agree with them.

    The surrogate's have no Monte Carlo error, which over many scales would shorten the steps.
    """
    means, widths = log_scales.copy(), spreads.copy()
    fit = Laplace(*gaussian(target, surrogate, log_scales), log_scales, widths, 0.0, 0.0)
    integrate_scales(target.prior, np.arange(len(fit.mode)), fit, means)
    agree = (abs(means - log_scales) < spreads / 2) & (abs(np.log(widths / spreads)) < 0.4)
    return np.where(agree, means, log_scales), np.where(agree, widths, spreads)


def _whitening(
    target: Target, mean: Floats, root: Floats, log_scales: Floats, spreads: Floats
) -> Whitening:
    precision, size = (
        precisions(target.prior, np.arange(len(mean)), log_scales),
        len(mean) + len(spreads) - 1,
    )
    pivots = np.maximum(np.diag(root) ** 2 - precision, 0)
    return Whitening(
        mean,
        root,
        pivots,
        precision,
        log_scales,
        spreads,
        np.zeros(size),
        np.zeros((0, size)),
        np.zeros(0),
    )


def _standardised(target: Target, whitening: Whitening, points: Floats) -> Floats:
    """The z of rows of parameters, before any stretch."""
    prior, size = target.prior, len(whitening.mean)
    x, log_scales = (
        points[:, :size] - whitening.mean,
        np.c_[np.zeros(len(points)), points[:, size:]],
    )
    precision = prior.precision * np.exp(-log_scales.clip(-300, 300))[:, prior.scale_of]
    total, pull = (
        whitening.pivots + precision,
        (precision - whitening.precision) * (whitening.mean - prior.mean),
    )
    z = (total * x + np.diag(whitening.root) * (x @ np.tril(whitening.root, -1)) + pull) / np.sqrt(
        total
    )
    return np.c_[z, ((log_scales - whitening.log_scales) / whitening.spreads)[:, 1:]]


def _wide_directions(z: Floats) -> tuple[Floats, Floats]:
    """The directions in which draws spread far more than standard normals can, and how much."""
    centred, (count, size) = z - z.mean(axis=0), z.shape
    _, values, directions = np.linalg.svd(centred / np.sqrt(count), full_matrices=False)
    wide = values > 1.3 * (1 + np.sqrt(3 * size / count))
    return np.ascontiguousarray(directions[wide]), values[wide]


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


def thinned(target: Target, draw: Callable[[int], Draws], count: int, chains: int = 1) -> Draws:
    """`draw(count)`, or else a longer run, thinned so that the draws are worth a quarter as many.

    Products of parameters can leave ridges and lesser modes, which a chain is slow to go through.
    So is the long tail that an empty cell leaves, and on a tiny table a longer run costs little.
    A draw is marked as diverging if any that it stands for diverged.
    """
    draws = draw(count)
    if count < 100 or not (may_multiply(target.predictor) or target.nuisance.shape[1] <= _TINY):
        return draws
    share = effective_size(draws.points.reshape(chains, count, -1)).min() / (chains * count)
    if share > 0.15:
        return draws
    step = min(math.ceil(0.25 / share), _MOST_THINNING)
    draws = draw(step * count)
    kept = draws.rows(slice(None, None, step))
    kept.statistics["diverging"] = draws.statistics["diverging"].reshape(-1, step).max(axis=1)
    return kept


@dataclass
class Sampler:
    target: Target
    whitening: Whitening
    z: Floats
    step: float = 1.0
    heat: float = 1.0  # below 1, the density is between the posterior and the standard normal

    @classmethod
    def at(cls, target: Target, fit: Laplace, step: float = 1.0) -> "Sampler":
        """At the mode, and whitened by Laplace's approximation."""
        whitening = _whitening(target, fit.mode, fit.root, fit.log_scales, fit.spreads)
        return cls(target, whitening, np.zeros(len(whitening.shift)), step)

    @classmethod
    def warmed(
        cls,
        target: Target,
        fit: Laplace,
        rng: np.random.Generator,
        length: int = 120,
        goal: float = 0.8,
    ) -> "Sampler":
        """Whitened again after each window of draws, until it fits them."""
        sampler = cls.at(target, fit)
        for window in range(_WINDOWS if length >= 20 else 0):
            draws = sampler.run(length << min(window, 2), rng, goal)
            settled = not len(_wide_directions(draws.z[length // 5 :])[1])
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
            log_scales, spreads = _steadied(self.target, surrogate, log_scales, spreads)
        fit = gaussian(self.target, surrogate, log_scales)
        self.whitening = _whitening(self.target, *fit, log_scales, spreads)
        z = _standardised(self.target, self.whitening, points if stretch else points[-1:])
        if (
            stretch
        ):  # as beside a censored cell's bound, where the curvature says little of the width
            directions, stretches = _wide_directions(z)
            shift = z.mean(axis=0) @ directions.T @ directions
            self.whitening = self.whitening._replace(
                shift=shift, directions=directions, stretches=stretches
            )
            z = z - shift
            z += (z @ directions.T * (1 / stretches - 1)) @ directions
        self.z = z[-1].copy()

    def run(
        self, count: int, rng: np.random.Generator, goal: float = 0.0, depth: int = DEPTH
    ) -> Draws:
        """Draws, during which the step adapts to the acceptance rate `goal` if there is one."""
        with interruptible() as halt:
            z, points, statistics = nuts(
                self.target,
                self.whitening,
                self.z,
                count,
                self.step,
                depth,
                self.heat,
                goal,
                rng,
                halt,
            )
        found = dict(zip(STATISTICS, statistics.T, strict=True))
        if count:
            self.z = z[-1].copy()
            if goal:
                self.step = float(np.exp(np.log(found["step_size"][count // 2 :]).mean()))
        return Draws(z, points, found)

    def is_near_normal(self, rng: np.random.Generator) -> bool:
        """Whether single steps are mostly accepted. Trying them also moves it off its start."""
        return float(self.run(30, rng, depth=1).statistics["acceptance_rate"].mean()) > 0.85

    def copy(self) -> "Sampler":
        return replace(self)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """Draws for a bridge or an average, after tuning the step.

        Near a normal, a quarter turn gives an independent draw, so the tree stops there.
        """
        tuning = self.run(50, rng, 0.8, 1 if self.step > 1.2 else DEPTH).statistics
        if tuning["n_steps"].mean() > _MOST_STEPS:
            raise ValueError(
                "The posterior is too diffuse to sample: the prior is so vague that empty cells "
                "range over hundreds of orders of magnitude. Use smaller prior variances."
            )
        return self.run(count, rng, depth=1 if self.step > 1.1 else 2 if self.step > 0.6 else DEPTH)
