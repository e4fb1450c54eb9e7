"""A Hamiltonian trajectory that needs no dense factor, for terms of very many coefficients.

Their posterior is nearly independent from cell to cell, so the momentum has an entry for each cell.
It has one more for each of the few other coefficients, which draw the many along by regression.
"""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ..algebra import add_multiple, dot
from ..compile import inner, kernel
from ..target import Target, evaluate, every, project


class Metric(NamedTuple):
    """The covariance Tᵀ diag(`widths`)² T among the `wide` columns, plus Σ d dᵀ over `directions`.

    With a linear predictor any metric leaves the draws exact, and this one suits an orthonormal T.
    With no `wide` columns, there is none.
    """

    wide: Ints
    widths: Floats  # by cell
    directions: Floats  # rows, by column


@kernel
def wide_part(target: Target, wide: Ints, values: Floats) -> Floats:
    """T times the `wide` columns of `values`."""
    beta = np.zeros(len(values) - len(target.nuisance))
    for column in wide:
        beta[column] = values[column]
    return target.predictor.apply(target.predictor.data, beta)


@inner
def leapfrog(
    target: Target,
    metric: Metric,
    columns: Ints,
    precision: Floats,
    beta: Floats,
    steps: int,
    step: float,
    rng: np.random.Generator,
) -> tuple[Floats, float, float]:
    """The new coefficients, their log likelihood, and the fall in energy. Only `columns` move."""
    wide, widths, directions = metric.wide, metric.widths, metric.directions
    beta, mean = beta.copy(), target.prior.mean
    cells, size, gain = len(widths), len(beta), 0.0
    momentum = np.empty(cells + len(directions))
    for i in range(len(momentum)):
        momentum[i] = rng.standard_normal()
        gain += momentum[i] ** 2 / 2
    for n in range(steps + 1):
        log_likelihood, slopes = evaluate(target, every(size), beta, beta[:0])
        if not math.isfinite(log_likelihood):
            return beta, log_likelihood, -np.inf
        gradient, value = project(target, every(size), beta, slopes), log_likelihood
        for j in columns:
            gradient[j] -= precision[j] * (beta[j] - mean[j])
            value -= precision[j] * (beta[j] - mean[j]) ** 2 / 2
        gain += value * (int(n == steps) - int(n == 0))
        kick, force = step if 0 < n < steps else step / 2, wide_part(target, wide, gradient)
        for i in range(cells):
            momentum[i] += kick * widths[i] * force[i]
            slopes[i] = step * widths[i] * momentum[i]
        for k in range(len(directions)):
            momentum[cells + k] += kick * dot(directions[k], gradient, size)
        if n < steps:
            for k in range(len(directions)):
                add_multiple(beta, step * momentum[cells + k], directions[k], size)
            change = project(target, every(size), beta, slopes)
            for j in wide:
                beta[j] += change[j]
    gain -= dot(momentum, momentum, len(momentum)) / 2
    return beta, log_likelihood, -np.inf if math.isnan(gain) else gain
