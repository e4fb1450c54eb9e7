"""Coordinates in which a posterior is nearly standard normal, from a Gaussian fit to it."""

import math

import numpy as np
from scipy.linalg import cho_solve

from ...arrays import Floats
from ...kernels.laplace import Laplace, add_prior_precision, integrate_scales
from ...kernels.nuts import Whitening
from ...kernels.surrogate import Surrogate
from ...kernels.target import Target, average_derivatives, information, precisions, project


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


def steadied(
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


def whitening_of(
    target: Target, mean: Floats, root: Floats, log_scales: Floats, spreads: Floats
) -> Whitening:
    precision = precisions(target.prior, np.arange(len(mean)), log_scales)
    pivots, size = np.maximum(np.diag(root) ** 2 - precision, 0), len(mean) + len(spreads) - 1
    unstretched = np.zeros(size), np.zeros((0, size)), np.zeros(0)
    return Whitening(mean, root, pivots, precision, log_scales, spreads, *unstretched)


def standardised(target: Target, whitening: Whitening, points: Floats) -> Floats:
    """The z of rows of parameters, before any stretch."""
    prior, size = target.prior, len(whitening.mean)
    x = points[:, :size] - whitening.mean
    log_scales = np.c_[np.zeros(len(points)), points[:, size:]]
    precision = prior.precision * np.exp(-log_scales.clip(-300, 300))[:, prior.scale_of]
    total = whitening.pivots + precision
    pull = (precision - whitening.precision) * (whitening.mean - prior.mean)
    others = np.diag(whitening.root) * (x @ np.tril(whitening.root, -1))
    z = (total * x + others + pull) / np.sqrt(total)
    return np.c_[z, ((log_scales - whitening.log_scales) / whitening.spreads)[:, 1:]]


def wide_directions(z: Floats) -> tuple[Floats, Floats]:
    """The directions in which draws spread far more than standard normals can, and how much."""
    centred, (count, size) = z - z.mean(axis=0), z.shape
    _, values, directions = np.linalg.svd(centred / np.sqrt(count), full_matrices=False)
    wide = values > 1.3 * (1 + np.sqrt(3 * size / count))
    return np.ascontiguousarray(directions[wide]), values[wide]
