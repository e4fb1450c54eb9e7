"""One Hamiltonian trajectory, which may fade coefficients in or out as it goes.

In the surrogate's whitened coordinates x, the log posterior is that of Normal(centre, I) plus a
remainder. The Gaussian part is integrated exactly, as a rotation, so on a dense table one step
gives an independent draw. The remainder is evaluated with x shrunk by a factor λ along the fading
directions: λ = 1 is the larger model, and λ = 0 is the smaller one padded with normals. Moving λ
by degrees lets the other coefficients adapt, which sparse tables need. The map keeps volume, and
is undone by the reverse schedule, so its change in energy makes a valid acceptance ratio.
"""

import math

import numpy as np

from ...arrays import Floats
from ..algebra import add_multiple, dot, multiply_transposed, solve, solve_transposed
from ..compile import inlined, inner, lean
from ..surrogate import Gaussian
from ..target import Target, evaluate, every, project


@lean
def _shrink(x: Floats, fading: Floats, factor: float) -> None:
    for i in range(len(fading)):
        add_multiple(x, (factor - 1) * dot(fading[i], x, len(x)), fading[i], len(x))


@lean
def _remainder(gaussian: Gaussian, x: Floats, beta: Floats, log_likelihood: float) -> float:
    value = log_likelihood
    for j in range(len(x)):
        column = gaussian.columns[j]
        value += (x[j] - gaussian.centre[j]) ** 2 / 2
        value -= gaussian.precision[column] * (beta[column] - gaussian.mean[column]) ** 2 / 2
    return value


@inlined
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
def trajectory(
    target: Target,
    gaussian: Gaussian,
    size: int,
    beta: Floats,
    log_likelihood: float,
    fading: Floats,
    fade_in: bool,
    steps: int,
    angle: float,
    rng: np.random.Generator,
) -> tuple[Floats, float, float]:
    """The new coefficients, their log likelihood, and the fall in energy.

    Only the Gaussian's first `size` columns move. `steps` may be 0.
    """
    beta, x, centre, columns = beta.copy(), np.empty(size), gaussian.centre, gaussian.columns
    for j in range(size):
        x[j] = beta[columns[j]]
    multiply_transposed(gaussian.root, x, size)
    gain = -_remainder(gaussian, x, beta, log_likelihood)
    if fade_in:
        for i in range(len(fading)):
            add_multiple(x, dot(fading[i], centre, size) + rng.standard_normal(), fading[i], size)

    momentum = np.empty(size if steps else 0)
    for j in range(len(momentum)):
        momentum[j] = rng.standard_normal()
        gain += (momentum[j] ** 2 + (x[j] - centre[j]) ** 2) / 2
    cos, sin = math.cos(angle), math.sin(angle)
    for step in range(steps + 1):
        progress = step / steps if steps else 1.0
        strength = progress if fade_in else 1 - progress
        shrunk = x.copy()
        _shrink(shrunk, fading, strength)
        values = shrunk.copy()
        solve_transposed(gaussian.root, values, size)
        for j in range(size):
            beta[columns[j]] = values[j]
        log_likelihood, by_cell = evaluate(target, every(len(beta)), beta, beta[:0])
        if not math.isfinite(log_likelihood):
            return beta, log_likelihood, -np.inf
        if steps:
            force = _force(target, gaussian, shrunk, beta, by_cell)
            _shrink(force, fading, strength)
            add_multiple(momentum, angle if 0 < step < steps else angle / 2, force, size)
        if step < steps:
            for j in range(size):
                z = x[j] - centre[j]
                x[j], momentum[j] = (
                    centre[j] + cos * z + sin * momentum[j],
                    cos * momentum[j] - sin * z,
                )
    for j in range(len(momentum)):
        gain -= (momentum[j] ** 2 + (x[j] - centre[j]) ** 2) / 2
    gain += _remainder(gaussian, shrunk, beta, log_likelihood)
    return beta, log_likelihood, -np.inf if math.isnan(gain) else gain
