"""A likelihood for many rows that costs no more than one for a few.

Over the posterior, the log odds of most rows of a large sample hardly move, so their log likelihood
is quadratic in β, and one pass over them gives it. The rows whose log odds do move, as at a rare
level, are kept exactly. The result is checked against all the rows at draws from the posterior.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from ..arrays import Floats, Ints
from ..kernels.target import log_likelihoods
from ..limits import chunks
from ..model.likelihoods.responses import Responses
from ..model.model import Model
from ..model.modes import find_mode
from ..model.predictors.regression import Regression
from .nuts.whitening import fit_surrogate

# The standard deviation of the error in the log likelihood. No posterior mean is off by more than
# about that many of its own standard deviations, and nearly all are off by far less.
TOLERANCE = 0.15

_FEWEST = 4000  # rows, below which none are spared
_KEPT = 128  # rows at first
_DRAWS = 64
_ROUNDS = 8
_BLOCK = 2**21  # numbers


def condensing[T](
    model: Model, run: Callable[[Model], T], draws_of: Callable[[T], Floats]
) -> tuple[Model, T, float]:
    """The condensed model, what `run` gives for it, and its error. Or else those of `model`."""
    predictor, likelihood = model.predictor, model.likelihood
    if not (isinstance(predictor, Regression) and isinstance(likelihood, Responses)):
        return model, run(model), 0.0
    separable = likelihood.study.sets is None and likelihood.has_exact_curvature
    if predictor.count >= _FEWEST and separable and model.terms:
        rows, kept, near = _Rows(model, predictor, likelihood), _KEPT, False
        draws = rows.first_guess()
        for turn in range(_ROUNDS):
            small = rows.condensed(draws, rows.most_moved(draws, kept))
            # Until it is near, Laplace's draws will do, and each round is a step of Newton's.
            if near := near or rows.error(small, draws := _laplace_draws(small)) < 2 * TOLERANCE:
                draws = draws_of(found := run(small))
                draws = np.ascontiguousarray(draws[:: max(len(draws) // _DRAWS, 1)])
                if (error := rows.error(small, draws)) < TOLERANCE:
                    return small, found, error
            if (kept := kept * (4 if turn > 1 else 1)) > predictor.count / 2:
                break
    return model, run(model), 0.0


def _laplace_draws(model: Model) -> Floats:
    fit = find_mode(model.target, model.start)
    noise = np.random.default_rng(0).standard_normal((len(fit.mode), _DRAWS // 2))
    return np.ascontiguousarray(fit.mode + solve_triangular(fit.root.T, np.c_[noise, -noise]).T)


class _Rows:
    """Passes over a model's rows, a block at a time."""

    def __init__(self, model: Model, predictor: Regression, likelihood: Responses) -> None:
        self.model, self.predictor, self.likelihood = model, predictor, likelihood

    def _of(self, rows: Ints | slice) -> Model:
        return replace(
            self.model,
            predictor=replace(self.predictor, chosen=rows),
            likelihood=replace(self.likelihood, chosen=rows, level=-self.likelihood.constant),
        )

    def _blocks(self, rows: Ints | None = None) -> Iterator[Model]:
        rows = np.arange(self.predictor.count) if rows is None else rows
        step = max(_BLOCK // len(self.model.start), 1000)
        return (self._of(rows[first : first + step]) for first in range(0, len(rows), step))

    def first_guess(self) -> Floats:
        """Draws from a fit to some of the rows, drawn in as if it were to them all."""
        step = self.predictor.count // _FEWEST
        draws = _laplace_draws(self._of(np.arange(0, self.predictor.count, step)))
        return draws.mean(axis=0) + (draws - draws.mean(axis=0)) / np.sqrt(step)

    def error(self, small: Model, draws: Floats) -> float:
        exact = sum(log_likelihoods(block.target, draws) for block in self._blocks())
        return float(np.std(exact - log_likelihoods(small.target, draws)))

    def most_moved(self, draws: Floats, count: int) -> Ints:
        blocks = chunks(self.predictor.count, len(self.model.start))
        variances = np.hstack([replace(self.predictor, chosen=b).spreads(draws) for b in blocks])
        return np.sort(np.argsort(-variances)[:count])

    def condensed(self, draws: Floats, kept: Ints) -> Model:
        """The quadratic has the gradient and curvature of the other rows, averaged over draws."""
        mean, value = draws.mean(axis=0), 0.0
        slope, matrix = np.zeros(len(mean)), np.zeros((len(mean), len(mean)))
        for block in self._blocks(np.delete(np.arange(self.predictor.count), kept)):
            own = fit_surrogate(block.target, draws)
            value += log_likelihoods(block.target, mean[None])[0]
            matrix, slope = matrix + own.information, slope + own.slope
        values, vectors = np.linalg.eigh(matrix)
        used = values > 1e-13 * values.max()
        root = (vectors[:, used] * np.sqrt(values[used])).T
        slopes = slope @ vectors[:, used] / np.sqrt(values[used])
        level = float(value - (slopes - root @ mean / 2) @ (root @ mean))
        return replace(
            self.model,
            predictor=replace(self.predictor, chosen=kept, root=root),
            likelihood=replace(self.likelihood, chosen=kept, slopes=slopes, level=level),
        )
