"""The posterior of a random-effects meta-analysis of 2 × 2 tables, by quadrature.

A study's log odds ratio θ is normal, with mean μ and standard deviation τ. Its likelihood is that
of its table given both margins, Fisher's noncentral hypergeometric. That is exact for any counts,
holds under every sampling design, and has no baseline risk that would need a prior.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.special import gammaln, logsumexp, roots_hermitenorm, softmax

from ..arrays import Floats

_MEAN_SD = 5.0  # of the normal prior on μ
_MOST_TAU = 10.0
_REACH = 150  # of the knots in θ, which is beyond any value that the priors allow
_KNOTS, _STEPS = 301, 48
_DEPTH = 14  # the fall in a log density beyond which a grid need not reach
_NODES, _WEIGHTS = roots_hermitenorm(15)
_SIGNS = np.array([1, -1, -1, 1])  # how the four counts may move together, within their margins


@dataclass(frozen=True)
class Study:
    """The odds ratio of its counts, ad / bc, estimates exp(θ + `tilt`)."""

    counts: tuple[float, ...]  # a, b, c and d: whole numbers, with no empty row or column
    tilt: float = 0.0
    noise: float = 0.0  # the variance of a further error in θ

    @property
    def precision(self) -> float:
        """Woolf's, which only sets the spacing of grids."""
        return float(1 / (1 / np.add(self.counts, 0.5)).sum())

    @cached_property
    def _curve(self) -> tuple[Floats, Floats, Floats, CubicHermiteSpline]:
        """Knots in θ, the log likelihood's slope and curvature there, and a spline through it."""
        counts, end = np.array(self.counts), np.arcsinh(_REACH * self.precision**0.5)
        knots = np.sinh(np.linspace(-end, end, _KNOTS)) / self.precision**0.5
        knots += np.log(counts + 0.5) @ _SIGNS
        moves = _likely_moves(counts, knots)
        logs = moves * knots[:, None] - gammaln(counts + 1 + moves[..., None] * _SIGNS).sum(axis=-1)
        chances = softmax(logs, axis=1)
        mean = (chances * moves).sum(axis=1)
        variance = (chances * (moves - mean[:, None]) ** 2).sum(axis=1)
        values = -logsumexp(logs, axis=1) - np.log(moves[:, 1] - moves[:, 0])
        knots -= self.tilt
        return knots, -mean, variance, CubicHermiteSpline(knots, values - values.max(), -mean)

    def log_likelihood(self, means: Floats, taus: Floats) -> Floats:
        """For a row of μ at each τ, with θ integrated out by Gauss–Hermite about its mode."""
        knots, slopes, curvatures, spline = self._curve
        variances = taus[:, None] ** 2 + self.noise
        rows = zip(means, knots - variances * slopes, strict=True)  # the μ whose mode is each knot
        modes = np.array([np.interp(row, at_knots, knots) for row, at_knots in rows])
        widths = (np.interp(modes, knots, curvatures) + 1 / variances) ** -0.5
        theta = modes + widths * _NODES[:, None, None]
        logs = spline(theta) - (theta - means) ** 2 / (2 * variances)
        top = logs.max(axis=0)
        sums = np.tensordot(_WEIGHTS * np.exp(_NODES**2 / 2), np.exp(logs - top), 1)
        return top + np.log(sums * widths / np.sqrt(variances))


def _likely_moves(counts: Floats, log_ratios: Floats) -> Floats:
    """For each log odds ratio, evenly spaced changes to the count a that span its distribution.

    A sum over every few values, times their spacing, is exact to rounding if they are well within a
    standard deviation of each other. So a study of millions costs no more than one of ten.
    """
    low, high = (
        np.full(len(log_ratios), end) for end in (-counts[[0, 3]].min(), counts[[1, 2]].min())
    )
    while (high - low).max() > 0.5:  # bisection, for the table that has that odds ratio
        table = counts + 0.5 + (middle := (low + high) / 2)[:, None] * _SIGNS
        below = np.log(table) @ _SIGNS < log_ratios
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    step = ((1 / table).sum(axis=1) ** -0.5 // 1.5).clip(1)
    return middle.round()[:, None] + step[:, None] * np.arange(-30, 31)


def draw_effects(
    studies: Sequence[Study], tau_scale: float, size: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Independent draws of μ and τ, under a half-Cauchy prior on τ."""
    distinct = Counter(studies)
    unit = min(sum(study.precision for study in studies) ** -0.5, tau_scale)

    def given_tau(places: Floats) -> tuple[Floats, Floats]:
        """Grids of μ, and the log probability of their steps, at each τ = unit × sinh(place)."""
        taus = unit * np.sinh(places)
        means, logs = _zoomed(
            lambda means: (
                sum(times * study.log_likelihood(means, taus) for study, times in distinct.items())
                - (means / _MEAN_SD) ** 2 / 2
            ),
            np.outer([-6, 6], np.full(len(taus), _MEAN_SD)),
        )
        prior = np.cosh(places) / (1 + (taus / tau_scale) ** 2)
        return means, logs + np.log(prior * (means[:, 1] - means[:, 0]))[:, None]

    ends = np.array([[0], [np.arcsinh(_MOST_TAU / unit)]])
    (places,), _ = _zoomed(lambda grid: logsumexp(given_tau(grid[0])[1], axis=1)[None], ends)
    means, logs = given_tau(places)
    row, column = np.divmod(rng.choice(logs.size, size, p=softmax(logs).ravel()), _STEPS)
    within = rng.uniform(-0.5, 0.5, (2, size))
    return (
        means[row, column] + within[0] * (means[row, 1] - means[row, 0]),
        unit * np.sinh(places[row] + within[1] * (places[1] - places[0])),
    )


def _zoomed(log_density: Callable[[Floats], Floats], ends: Floats) -> tuple[Floats, Floats]:
    """For each column of `ends`, a row of midpoints that its density fills, and the logs of it."""
    while True:
        low, step = ends[0], (ends[1] - ends[0]) / _STEPS
        logs = log_density(grid := low[:, None] + step[:, None] * (np.arange(_STEPS) + 0.5))
        live = logs > logs.max(axis=1, keepdims=True) - _DEPTH
        first, last = live.argmax(axis=1), _STEPS - live[:, ::-1].argmax(axis=1)
        if (last - first).min() >= 2 * _STEPS / 3:
            return grid, logs
        ends = low + step * np.clip([first - 1, last + 1], 0, _STEPS)
