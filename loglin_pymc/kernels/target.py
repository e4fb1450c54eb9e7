"""A model as the samplers see it: a predictor, a likelihood and a prior, and their derivatives.

The parameters are the columns of a linear predictor, and the logs of the prior's scales. A function
that takes `columns` reads the smaller model in which all other columns are zero.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from ..arrays import Floats, Ints
from .algebra import add_multiple, dot
from .compile import INTEGERS, PACKED, REALS, Lists, Packed, Routine, inner, kernel, lean
from .records import record

APPLY = REALS(PACKED, REALS)
TRANSPOSE = REALS(PACKED, REALS, REALS)
GRAM = types.float64[:, ::1](PACKED, REALS, INTEGERS, REALS)
EVALUATE = types.float64(PACKED, REALS, REALS)
HYPERPRIOR = types.UniTuple(types.float64, 2)(types.float64, types.float64)
LINKAGE = types.float64(REALS, REALS, INTEGERS, types.float64[:, ::1], INTEGERS, REALS, REALS)


@record
class CompiledPredictor(NamedTuple):
    """With J for the Jacobian of η in β, which is T for a linear predictor."""

    data: Packed
    apply: Routine  # (data, β) → η
    transpose: Routine  # (data, β, v) → Jᵀ v
    gram: Routine  # (data, β, columns, w) → Jᵀ diag(w) J, for those columns


@record
class CompiledLikelihood(NamedTuple):
    """`evaluate(data, η, curvature)` gives the log likelihood, and turns η into its gradient.

    Minus the Hessian in η is a diagonal plus, for each of `groups`, its sign times a aᵀ, where a
    is zero outside the group's cells. Unless `curvature` is empty, `evaluate` fills it with the
    diagonal and then with the entries of every a.
    """

    data: Packed
    evaluate: Routine
    groups: Lists
    signs: Floats


@record
class CompiledPrior(NamedTuple):
    """Normal, with each variance times a scale. Scale 0 is 1, and the others are learned.

    Means, variances and scales may differ within a term, and terms may share a scale. Reversible
    jump integrates the normals in closed form, so it checks that `log_constant` is theirs and that
    no `linked` column has a learned scale. `linkage` may read only the `linked` columns.
    """

    mean: Floats
    precision: Floats  # 0 where the prior is flat, and has density 1
    log_constant: Floats  # log(precision / 2π) / 2
    scale_of: Ints
    scales: int
    hyperprior: Routine  # (shape, log scale) → its log density and that one's slope
    shape: float
    linked: Ints  # the row of `covariance` of each column that has one
    covariance: Floats
    linkage: Routine  # `log_linkage`, which only a prior with covariances need compile


@record
class Target(NamedTuple):
    """The `nuisance` rows are further columns, last of all, which the likelihood asked for."""

    predictor: CompiledPredictor
    nuisance: Floats
    likelihood: CompiledLikelihood
    prior: CompiledPrior
    total: float  # of the counts, which sets the rounding in the log likelihood
    cost: float  # of one evaluation, in about nanoseconds


@inner
def every(size: int) -> Ints:
    """All the columns. `np.arange` takes four times as long to compile."""
    columns = np.empty(size, np.int64)
    for j in range(size):
        columns[j] = j
    return columns


@kernel
def _spread(columns: Ints, values: Floats, size: int) -> Floats:
    """All the parameters, from those of some columns, which ascend."""
    if len(columns) == size:
        return values
    theta = np.zeros(size)
    for j in range(len(columns)):
        theta[columns[j]] = values[j]
    return theta


@kernel
def evaluate(
    target: Target, columns: Ints, values: Floats, curvature: Floats
) -> tuple[float, Floats]:
    """The log likelihood, and its gradient in η."""
    theta = _spread(columns, values, len(target.prior.mean))
    width = len(theta) - len(target.nuisance)
    eta = target.predictor.apply(target.predictor.data, theta[:width])
    for k in range(len(target.nuisance)):
        add_multiple(eta, theta[width + k], target.nuisance[k], len(eta))
    return target.likelihood.evaluate(target.likelihood.data, eta, curvature), eta


@kernel
def project(target: Target, columns: Ints, values: Floats, by_cell: Floats) -> Floats:
    """Jᵀ `by_cell`, which makes a gradient in η one in the parameters."""
    theta = _spread(columns, values, len(target.prior.mean))
    width = len(theta) - len(target.nuisance)
    own = target.predictor.transpose(target.predictor.data, theta[:width], by_cell)
    out = np.empty(len(columns))
    for j in range(len(columns)):
        k = columns[j]
        out[j] = own[k] if k < width else dot(target.nuisance[k - width], by_cell, len(by_cell))
    return out


@inner
def curvature_size(target: Target) -> int:
    return target.nuisance.shape[1] + len(target.likelihood.groups.items)


@kernel
def gram(predictor: CompiledPredictor, beta: Floats, columns: Ints, weights: Floats) -> Floats:
    return predictor.gram(predictor.data, beta, columns, weights)


@inner
def information(target: Target, columns: Ints, values: Floats, curvature: Floats) -> Floats:
    """Jᵀ (the likelihood's curvature) J. `columns` ascend, and end with all the nuisance ones."""
    theta = _spread(columns, values, len(target.prior.mean))
    width = len(theta) - len(target.nuisance)
    size, cells = len(columns), target.nuisance.shape[1]
    own, groups = size - len(target.nuisance), target.likelihood.groups
    count, entries = len(target.likelihood.signs), curvature[cells:]
    vectors, signed = np.zeros((count, size)), np.zeros((count, size))
    for g in range(count):
        first, stop = groups.start[g], groups.start[g + 1]
        by_cell = _spread(groups.items[first:stop], entries[first:stop], cells)
        vector = project(target, columns, values, by_cell)
        add_multiple(vectors[g], 1.0, vector, size)
        add_multiple(signed[g], target.likelihood.signs[g], vector, size)
    out = np.zeros((size, size))
    if count and size:
        np.dot(vectors.T, signed, out)
    plain = gram(target.predictor, theta[:width], columns[:own], curvature[:cells])
    for j in range(own):
        add_multiple(out[j], 1.0, plain[j], own)
    for j in range(own, size):
        vector = project(target, columns, values, target.nuisance[j - own] * curvature[:cells])
        add_multiple(out[j], 1.0, vector, size)
        add_multiple(out[:, j], 1.0, vector, own)
    return out


@inner
def precisions(prior: CompiledPrior, columns: Ints, log_scales: Floats) -> Floats:
    factors, out = np.empty(prior.scales), np.empty(len(columns))
    for g in range(prior.scales):
        factors[g] = math.exp(-min(max(log_scales[g], -300.0), 300.0))
    for j in range(len(columns)):
        out[j] = prior.precision[columns[j]] * factors[prior.scale_of[columns[j]]]
    return out


@lean
def log_linkage(prior: CompiledPrior, columns: Ints, values: Floats, gradient: Floats) -> float:
    """What covariances add to the log density of independent normals. Adds to `gradient` too."""
    if not len(prior.covariance):
        return 0.0
    return prior.linkage(
        prior.mean, prior.precision, prior.linked, prior.covariance, columns, values, gradient
    )


@kernel
def log_prior(
    prior: CompiledPrior, columns: Ints, values: Floats, log_scales: Floats, gradient: Floats
) -> float:
    """The log density given the scales. Adds to `gradient` too."""
    value, precision = 0.0, precisions(prior, columns, log_scales)
    for j in range(len(columns)):
        column = columns[j]
        deviation = values[j] - prior.mean[column]
        value += prior.log_constant[column] - log_scales[prior.scale_of[column]] / 2
        value -= precision[j] * deviation * deviation / 2
        gradient[j] -= precision[j] * deviation
    return value + log_linkage(prior, columns, values, gradient)


@kernel
def log_priors(prior: CompiledPrior, columns: Ints, points: Floats, log_scales: Floats) -> Floats:
    out, unused = np.empty(len(points)), np.zeros(len(columns))
    for i in range(len(points)):
        out[i] = log_prior(prior, columns, points[i], log_scales[i], unused)
    return out


@kernel
def log_likelihoods(target: Target, points: Floats) -> Floats:
    """The log likelihood at each row of `points`."""
    columns, out = every(points.shape[1]), np.empty(len(points))
    for i in range(len(points)):
        out[i] = evaluate(target, columns, points[i], out[:0])[0]
    return out


@kernel
def average_derivatives(target: Target, draws: Floats) -> tuple[Floats, Floats]:
    """The likelihood's gradient in η and its curvature, averaged over rows of `draws`."""
    columns, size = every(draws.shape[1]), curvature_size(target)
    gradient, mean, curvature = np.zeros(target.nuisance.shape[1]), np.zeros(size), np.empty(size)
    for i in range(len(draws)):
        by_cell = evaluate(target, columns, draws[i], curvature)[1]
        add_multiple(gradient, 1 / len(draws), by_cell, len(gradient))
        add_multiple(mean, 1 / len(draws), curvature, size)
    return gradient, mean
