"""The Bayes factor between nested models, as a ratio of densities at zero."""

import numpy as np
from scipy.linalg import solve_triangular

from ...arrays import Bools, Floats, log_mean_exp
from ...kernels.target import log_likelihoods, log_priors
from ...limits import chunks
from ...model.model import Model
from ...model.modes import find_mode
from ...model.priors.normal import Normal
from ...workers import one_blas_thread
from ..diagnostics import mcse
from ..nuts.chain import NutsChain

_DRAWS, _COMPANIONS = 8000, 24
_LEAST_EFFECTIVE = 200


@one_blas_thread()
def savage_dickey(model: Model, against: Model, rng: np.random.Generator) -> tuple[float, float]:
    """The log Bayes factor for `model`, and its standard error.

    The posterior density of the extra coefficients at zero is the mean of their conditional
    density, along lines on which the other coefficients follow their regression. Each conditional
    is normalised by importance sampling, which is unbiased because the draw is among the points.
    """
    from scipy.stats import multivariate_t  # which takes half a second to import

    large, small = sorted((model, against), key=lambda each: -len(each.term_of))
    shared = np.array([term in small.terms for term in large.terms], bool)
    prior, target, extra = _common_prior(large, small, shared), large.target, ~large.columns(shared)
    if not extra.any():
        return 0.0, 0.0
    sampler = NutsChain.warmed(target, find_mode(target, large.start), rng)
    draws, (mean, root) = sampler.draw(_DRAWS, rng).points, sampler.whitening[:2]
    half = solve_triangular(root, np.eye(len(root))[:, extra], lower=True)
    covariance = solve_triangular(root, half, lower=True, trans="T")
    lines = np.linalg.solve(covariance[extra], covariance.T)
    proposal = multivariate_t(mean[extra], covariance[extra], df=4 + extra.sum(), seed=rng)

    def log_shared(points: Floats, log_scales: Floats) -> Floats:
        """The likelihood, and the prior of the shared coefficients given their scales."""
        own = log_priors(target.prior, np.flatnonzero(~extra), points[:, ~extra].copy(), log_scales)
        return own + log_likelihoods(target, points)

    log_ratios = []
    for rows in chunks(_DRAWS, _COMPANIONS * len(mean)):
        beta = draws[rows, : len(mean)]
        log_scales = np.c_[np.zeros(len(beta)), draws[rows, len(mean) :]]
        at_zero = (beta - beta[:, extra] @ lines) * ~extra
        points = proposal.rvs(len(beta) * _COMPANIONS).reshape(len(beta), _COMPANIONS, -1)
        points[:, 0] = beta[:, extra]
        along = (at_zero[:, None] + points @ lines).reshape(-1, len(mean))
        weights = log_shared(along, log_scales.repeat(_COMPANIONS, axis=0))
        weights += prior.log_marginal(np.flatnonzero(extra), along[:, extra]) - proposal.logpdf(
            along[:, extra]
        )
        total = log_mean_exp(weights.reshape(len(beta), -1), axis=1)
        log_ratios.append(log_shared(at_zero, log_scales) - total)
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


def _common_prior(large: Model, small: Model, shared: Bools) -> Normal:
    """The larger model's prior. Given that the extra terms are zero, it must be the smaller's."""
    if not isinstance(large.prior, Normal) or not isinstance(small.prior, Normal):
        raise ValueError("Savage–Dickey needs normal priors. Use method='bridge'.")
    nested, cells = large.select(shared), large.cells
    probe = np.random.default_rng(0).standard_normal((1, len(small.term_of)))
    if (
        nested.terms != small.terms
        or not np.array_equal(cells.kind, small.cells.kind)
        or not np.allclose(
            nested.predictor.log_rates(probe, cells.offset),
            small.predictor.log_rates(probe, small.cells.offset),
        )
    ):
        raise ValueError("Savage–Dickey needs one model nested in the other. Use method='bridge'.")

    extra, scale_of = ~shared[large.term_of], large.target.prior.scale_of[: len(large.term_of)]
    ours, theirs = nested.target.prior, small.target.prior
    if (
        np.isin(scale_of[extra & (scale_of > 0)], scale_of[~extra]).any()
        or large.prior.covariances()[np.ix_(extra, ~extra)].any()
        or not np.array_equal(
            large.prior.covariances()[np.ix_(~extra, ~extra)], small.prior.covariances()
        )
        or not np.allclose(ours.mean, theirs.mean)
        or not np.allclose(ours.precision, theirs.precision, atol=0)
        or not np.array_equal(ours.scale_of, theirs.scale_of)
        or (ours.scales > 1 and (ours.hyperprior, ours.shape) != (theirs.hyperprior, theirs.shape))
    ):
        raise ValueError(
            "Savage–Dickey needs the shared terms to have the same prior in both models, and no "
            "scale or covariance in common with the others. Use method='bridge'."
        )
    return large.prior
