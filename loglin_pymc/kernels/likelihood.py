"""The log likelihood and its derivatives, with the stratum parameters φ integrated out.

Under flat φ that is the product multinomial over the observed cells. Censoring hides the total,
so there φ stays, as the coefficient of a constant column, and the cells are Poisson.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ..arrays import Floats, Ints
from ..table.cells import Cells
from ..terms.design import Design
from .compile import inner, kernel
from .exponential import exp_nonpositive
from .transform import apply, gram, project, project_by_group


class Likelihood(NamedTuple):
    """A table's data, in the order of its design's cells."""

    design: Design
    counts: Floats  # of the observed cells; 0 elsewhere
    offset: Floats  # -inf for a cell that takes no part
    stratum: Ints
    runs: np.ndarray  # where the stratum changes; unsigned, which spares a check on each index
    totals: Floats
    censored: Ints
    bounds: Floats
    constant: float

    @classmethod
    def of(cls, cells: Cells, design: Design) -> "Likelihood":
        order = design.cell_order
        stratum = np.maximum(cells.stratum, 0)[order]
        counts = np.where(cells.observed, cells.counts, 0.0)[order]
        censored = np.flatnonzero(cells.censored[order])
        constant = -gammaln(counts[counts > 1] + 1).sum()
        if len(censored):  # φ is the constant's coefficient over √n, and is flat in that measure
            design = design.with_constant()
            constant += np.log(cells.totals[0]) - np.log(len(order)) / 2
        else:
            constant += gammaln(cells.totals + 1.0).sum()
        return cls(
            design,
            counts,
            np.where(cells.observed | cells.censored, cells.offset, -np.inf)[order],
            stratum,
            np.flatnonzero(np.diff(stratum, prepend=-1, append=-1)).astype(np.uint64),
            cells.totals.astype(float),
            censored,
            cells.counts[order[censored]].astype(float),
            float(constant),
        )

    @property
    def columns(self) -> Ints:
        return np.arange(len(self.design.left_index))


@inner
def _poisson_cdf(bound: float, log_mean: float) -> tuple[float, float]:
    """log P(Y ≤ bound), and minus its derivative in the log mean."""
    mean = math.exp(log_mean)
    log_mass = bound * log_mean - mean - math.lgamma(bound + 1)
    term, total, k = 1.0, 0.0, bound
    if mean > bound:  # sum the masses downwards, as ratios to the mass at the bound
        while term > 1e-17 * total:
            total += term
            term *= k / mean
            k -= 1
        return log_mass + math.log(total), mean / total
    while term > 1e-17 * total:
        k += 1
        term *= mean / k
        total += term
    log_cdf = math.log1p(-math.exp(log_mass) * total)
    return log_cdf, math.exp(log_mean + log_mass - log_cdf)


@inner
def _poisson(likelihood: Likelihood, eta: Floats) -> float:
    value = 0.0
    log_means = np.empty(len(likelihood.censored))
    for i in range(len(eta)):
        value += likelihood.counts[i] * (eta[i] + max(likelihood.offset[i], -1e300))
        eta[i] += likelihood.offset[i]
    for k, i in enumerate(likelihood.censored):
        log_means[k], eta[i] = eta[i], -np.inf
    for i in range(len(eta)):
        eta[i] = math.exp(eta[i])
        value -= eta[i]
    for k, i in enumerate(likelihood.censored):
        log_cdf, eta[i] = _poisson_cdf(likelihood.bounds[k], log_means[k])
        value += log_cdf
    return value


@inner
def _multinomial(likelihood: Likelihood, eta: Floats) -> float:
    """Works through runs of cells in one stratum, so that the inner loops vectorise."""
    counts, offset, totals = likelihood.counts, likelihood.offset, likelihood.totals
    stratum, runs = likelihood.stratum, likelihood.runs
    top, sums = np.full(len(totals), -np.inf), np.zeros(len(totals))
    for r in range(len(runs) - 1):
        highest = top[stratum[runs[r]]]
        for i in range(runs[r], runs[r + 1]):
            eta[i] += offset[i]
            if eta[i] > highest:
                highest = eta[i]
        top[stratum[runs[r]]] = highest
    value = 0.0
    for r in range(len(runs) - 1):
        highest, total = top[stratum[runs[r]]], 0.0
        for i in range(runs[r], runs[r + 1]):
            shifted = eta[i] - highest
            value += counts[i] * shifted if counts[i] else 0.0
            eta[i] = exp_nonpositive(shifted)
            total += eta[i]
        sums[stratum[runs[r]]] += total
    for s in range(len(totals)):
        value -= totals[s] * math.log(sums[s])
    for r in range(len(runs) - 1):
        factor = totals[stratum[runs[r]]] / sums[stratum[runs[r]]]
        for i in range(runs[r], runs[r + 1]):
            eta[i] *= factor
    return value


@kernel
def evaluate(likelihood: Likelihood, columns: Ints, beta: Floats) -> tuple[float, Floats]:
    """The log likelihood, and the fitted counts: those that make its gradient Tᵀ(y − fitted)."""
    fitted = apply(likelihood.design, columns, beta)
    if len(likelihood.censored):
        return likelihood.constant + _poisson(likelihood, fitted), fitted
    return likelihood.constant + _multinomial(likelihood, fitted), fitted


@kernel
def score(likelihood: Likelihood, columns: Ints, fitted: Floats) -> Floats:
    """The gradient of the log likelihood."""
    residual = np.empty(len(fitted))
    for i in range(len(fitted)):
        residual[i] = likelihood.counts[i] - fitted[i]
    return project(likelihood.design, columns, residual)


@kernel
def curvature(likelihood: Likelihood, columns: Ints, beta: Floats, fitted: Floats) -> Floats:
    """Each cell's weight in the information. Only a censored cell's differs from its fit."""
    if not len(likelihood.censored):
        return fitted
    weights, eta = fitted.copy(), apply(likelihood.design, columns, beta)
    for k, i in enumerate(likelihood.censored):
        mean = math.exp(eta[i] + likelihood.offset[i])
        weights[i] *= max(1 + likelihood.bounds[k] - mean + fitted[i], 0.0)
    return weights


@kernel
def information(likelihood: Likelihood, columns: Ints, weights: Floats) -> Floats:
    """Minus the Hessian: Tᵀ W T, less what the stratum parameters account for."""
    matrix = gram(likelihood.design, columns, weights)
    if len(likelihood.censored) or not len(columns):
        return matrix
    count = len(likelihood.totals)
    sums = project_by_group(likelihood.design, columns, weights, likelihood.stratum, count)
    totals = np.zeros(count)
    for i in range(len(weights)):
        totals[likelihood.stratum[i]] += weights[i]
    for s in range(count):
        for j in range(len(columns)):
            sums[s, j] /= math.sqrt(max(totals[s], 1e-300))
    between = sums.T @ sums
    for j in range(len(columns)):
        for k in range(len(columns)):
            matrix[j, k] -= between[j, k]
    return matrix
