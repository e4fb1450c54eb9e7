"""Proposals in the surrogate's whitened coordinates x: a jump, and a Hamiltonian trajectory.

There the log posterior is that of Normal(centre, I) plus a remainder. Both proposals are exact for
the normal part, so only the remainder can reject them. They move the Gaussian's first `size`
columns, and return the new coefficients, their log likelihood and the log of the acceptance ratio.
"""

import math

import numpy as np

from ...arrays import Floats
from ..algebra import add_multiple, dot, multiply_transposed, solve, solve_transposed
from ..compile import inner, lean
from ..surrogate import Gaussian
from ..target import Target, evaluate, every, project


@inner
def _whitened(gaussian: Gaussian, size: int, beta: Floats) -> Floats:
    x = np.empty(size)
    for j in range(size):
        x[j] = beta[gaussian.columns[j]]
    multiply_transposed(gaussian.root, x, size)
    return x


@inner
def _evaluate(target: Target, gaussian: Gaussian, x: Floats, beta: Floats) -> tuple[float, Floats]:
    """Set `beta` to the point x. Returns the log likelihood there, and its gradient in η."""
    values = x.copy()
    solve_transposed(gaussian.root, values, len(x))
    for j in range(len(x)):
        beta[gaussian.columns[j]] = values[j]
    return evaluate(target, every(len(beta)), beta, beta[:0])


@lean
def _remainder(gaussian: Gaussian, x: Floats, beta: Floats, log_likelihood: float) -> float:
    value = log_likelihood
    for j in range(len(x)):
        column = gaussian.columns[j]
        value += (x[j] - gaussian.centre[j]) ** 2 / 2
        value -= gaussian.precision[column] * (beta[column] - gaussian.mean[column]) ** 2 / 2
    return value


@inner
def _force(target: Target, gaussian: Gaussian, x: Floats, beta: Floats, by_cell: Floats) -> Floats:
    """The gradient of the remainder in x."""
    gradient, force = project(target, every(len(beta)), beta, by_cell), np.empty(len(x))
    for j in range(len(x)):
        column = gaussian.columns[j]
        pull = gaussian.precision[column] * (beta[column] - gaussian.mean[column])
        force[j] = gradient[column] - pull
    solve(gaussian.root, force, len(x))
    for j in range(len(x)):
        force[j] += x[j] - gaussian.centre[j]
    return force


@inner
def birth_and_death(
    target: Target,
    gaussian: Gaussian,
    size: int,
    beta: Floats,
    log_likelihood: float,
    births: Floats,
    deaths: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, float, float]:
    """Draw x along the directions of `births`, and then project out those of `deaths`."""
    beta, x = beta.copy(), _whitened(gaussian, size, beta)
    before = _remainder(gaussian, x, beta, log_likelihood)
    for i in range(len(births)):
        drawn = dot(births[i], gaussian.centre, size) + rng.standard_normal()
        add_multiple(x, drawn, births[i], size)
    for i in range(len(deaths)):
        add_multiple(x, -dot(deaths[i], x, size), deaths[i], size)
    log_likelihood = _evaluate(target, gaussian, x, beta)[0]
    gain = _remainder(gaussian, x, beta, log_likelihood) - before
    return beta, log_likelihood, gain if math.isfinite(gain) else -np.inf


@inner
def trajectory(
    target: Target,
    gaussian: Gaussian,
    size: int,
    beta: Floats,
    log_likelihood: float,
    steps: int,
    angle: float,
    rng: np.random.Generator,
) -> tuple[Floats, float, float]:
    """The normal part is integrated as a rotation, so on a dense table one step is enough."""
    beta, x, centre = beta.copy(), _whitened(gaussian, size, beta), gaussian.centre
    gain, momentum = -_remainder(gaussian, x, beta, log_likelihood), np.empty(size)
    for j in range(size):
        momentum[j] = rng.standard_normal()
        gain += (momentum[j] ** 2 + (x[j] - centre[j]) ** 2) / 2
    cos, sin = math.cos(angle), math.sin(angle)
    for step in range(steps + 1):
        log_likelihood, by_cell = _evaluate(target, gaussian, x, beta)
        if not math.isfinite(log_likelihood):
            return beta, log_likelihood, -np.inf
        force = _force(target, gaussian, x, beta, by_cell)
        add_multiple(momentum, angle if 0 < step < steps else angle / 2, force, size)
        if step < steps:
            for j in range(size):
                z = x[j] - centre[j]
                x[j] = centre[j] + cos * z + sin * momentum[j]
                momentum[j] = cos * momentum[j] - sin * z
    for j in range(size):
        gain -= (momentum[j] ** 2 + (x[j] - centre[j]) ** 2) / 2
    gain += _remainder(gaussian, x, beta, log_likelihood)
    return beta, log_likelihood, -np.inf if math.isnan(gain) else gain
