"""The Bayes factor between nested models, as a ratio of densities at zero."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp
from scipy.stats import multivariate_t

from ..arrays import Bools
from ..kernels.diagnostics import mcse
from ..kernels.posterior import log_densities
from ..workers import chunks, seeds
from .bridge import fit_gaussian
from .chain import draw_within
from .stock import Stock

_PILOT, _DRAWS, _COMPANIONS = 500, 8000, 24
_LEAST_EFFECTIVE = 200


def savage_dickey(model: Stock, against: Stock, rng: np.random.Generator) -> tuple[float, float]:
    """The log Bayes factor for `model`, and its standard error.

    The posterior density of the extra coefficients at zero is the mean of their conditional
    density, along lines on which the other coefficients follow their regression. Each conditional
    is normalised by importance sampling, which is unbiased because the draw is among the points.
    """
    large, small = sorted((model, against), key=lambda stock: -len(stock.record.term_of))
    extra, target = _extra_columns(large, small), large.target
    if not extra.any():
        return 0.0, 0.0
    draws = draw_within(target, _PILOT + _DRAWS, seeds(rng, 1)[0])
    mean, root = fit_gaussian(target, draws[:_PILOT])
    half = solve_triangular(root, np.eye(len(root))[:, extra], lower=True)
    covariance = solve_triangular(root, half, lower=True, trans="T")
    lines = np.linalg.solve(covariance[extra], covariance.T)
    proposal = multivariate_t(mean[extra], covariance[extra], df=4 + extra.sum(), seed=rng)

    log_ratios = []
    for rows in chunks(_DRAWS, _COMPANIONS * len(mean)):
        beta = draws[_PILOT:][rows]
        at_zero = beta - beta[:, extra] @ lines
        points = proposal.rvs(len(beta) * _COMPANIONS).reshape(len(beta), _COMPANIONS, -1)
        points[:, 0] = beta[:, extra]
        along = log_densities(target, (at_zero[:, None] + points @ lines).reshape(-1, len(mean)))
        weights = (along - proposal.logpdf(points.reshape(len(along), -1))).reshape(len(beta), -1)
        restricted = log_densities(small.target, np.ascontiguousarray(at_zero[:, ~extra]))
        log_ratios.append(restricted - logsumexp(weights, axis=1) + np.log(_COMPANIONS))
    log_ratio = np.concatenate(log_ratios)
    ratios = np.exp(log_ratio - log_ratio.max())
    if ratios.sum() ** 2 / (ratios**2).sum() < _LEAST_EFFECTIVE:
        raise ValueError(
            "Zero lies too far out in the posterior's tail for the Savage–Dickey ratio to be "
            "reliable. Use method='bridge'."
        )
    log_factor = -(log_ratio.max() + np.log(ratios.mean()))
    error = float(mcse(ratios[None]) / ratios.mean())
    return float(log_factor if large is model else -log_factor), error


def _extra_columns(large: Stock, small: Stock) -> Bools:
    """The larger model's own columns. Its prior given that they are zero must be the smaller's."""
    if large.prior is None or small.prior is None:
        raise ValueError("Savage–Dickey needs normal priors. Use method='bridge'.")
    shared = np.array([term in small.record.terms for term in large.record.terms], bool)
    extra, nested = ~shared[large.record.term_of], large.record.select(shared)
    probe = np.random.default_rng(0).standard_normal(len(large.record.cells.counts))
    if (
        nested.coefficients != small.record.coefficients
        or not np.allclose(nested.design.project(probe), small.record.design.project(probe))
        or not np.array_equal(large.record.cells.kind, small.record.cells.kind)
        or not np.array_equal(large.record.cells.offset, small.record.cells.offset)
    ):
        raise ValueError("Savage–Dickey needs one model nested in the other. Use method='bridge'.")

    prior, groups = large.prior.select(np.flatnonzero(~extra)), large.prior.group
    if (
        np.isin(groups[extra & (groups >= 0)], groups[~extra]).any()
        or large.prior.off_diagonal()[np.ix_(extra, ~extra)].any()
        or not np.array_equal(prior.off_diagonal(), small.prior.off_diagonal())
        or not np.allclose(prior.mean, small.prior.mean)
        or not np.allclose(prior.variance, small.prior.variance, atol=0)
        or not np.array_equal(prior.group, small.prior.group)
        or (prior.group.max(initial=-1) >= 0 and prior.df != small.prior.df)
    ):
        raise ValueError(
            "Savage–Dickey needs the shared terms to have the same prior in both models, and no "
            "scale or covariance in common with the others. Use method='bridge'."
        )
    return np.append(extra, np.zeros(len(large.target.columns) - len(extra), bool))
