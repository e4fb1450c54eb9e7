"""Marginal likelihoods and maximum likelihood, for a model as users hold it."""

import math
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import xarray as xr

from ..arrays import Floats, Seed
from ..errors import BoundaryWarning, listing, unknown, warn
from ..kernels.diagnostics import r_hat
from ..workers import generator, one_blas_thread, seeds
from .bridge import bridge, bridge_target, fit_moments
from .chain import find_mode
from .classical import ClassicalFit, fit_classically
from .dirichlet import dirichlet_evidence
from .graph import GraphDensity, variable_draws
from .identity import Identity
from .ladder import FIRST_DRAWS, POOR_OVERLAP, affordable_draws, sample_and_bridge
from .propriety import flat_terms
from .stock import Stock, check_model, digest, read_stock, unedited

METHODS = ("bridge", "laplace", "bic")

_GOAL = 0.005  # the error at which a factory model's own run stops
_UNRELIABLE = 0.25


@dataclass(frozen=True)
class Evidence:
    """A log marginal likelihood. An approximation has no Monte Carlo error, so its `mcse` is 0."""

    value: float
    mcse: float
    method: str
    identity: Identity = field(repr=False)

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"log marginal likelihood {with_error(self.value, self.mcse)} ({self.method})"


def with_error(value: float, error: float) -> str:
    return f"{value:.4f}" + (f" ± {error:.2g}" if error else "")


def log_marginal_likelihood(
    model: pm.Model,
    idata: xr.DataTree | None = None,
    *,
    method: str = "bridge",
    random_seed: Seed = None,
) -> Evidence:
    """The log evidence. For a factory's model it is log P(y | stratum totals).

    "bridge" is exact up to `.mcse`, works on any continuous model, and samples it if `idata` is
    left out. "laplace" and "bic" are approximations.
    """
    check_model(model)
    stock = read_stock(model)
    if (
        method != "bic"
        and stock
        and stock.prior
        and (flat := flat_terms(stock.record, stock.prior))
    ):
        raise ValueError(
            f"The prior of {listing(flat)} is flat, so the evidence is an arbitrary number. Give "
            "those terms a finite variance, or use bayes_factor on two models that share them."
        )
    return estimate(model, idata, method, generator(random_seed))


@one_blas_thread()
def estimate(
    model: pm.Model, idata: xr.DataTree | None, method: str, rng: np.random.Generator
) -> Evidence:
    """The log evidence, counting any flat prior as having density 1."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    stock, error = read_stock(model), 0.0
    if method == "bic":
        record = unedited(stock, "BIC").record
        fit = fit_classically(record)
        value = fit.log_likelihood - fit.parameters / 2 * np.log(record.cells.totals.sum())
    elif stock is None or stock.edited:
        value, error = _from_graph(model, stock, idata, method, rng)
    elif stock.concentration is not None:
        value, method = dirichlet_evidence(stock.record.cells, stock.concentration), "exact"
    elif method == "laplace":
        value = find_mode(stock.target).log_evidence
    else:
        value, error = _from_kernels(model, stock, idata, rng)
    if not math.isfinite(value + error):
        raise ValueError(
            "Bridge sampling failed: its proposal does not overlap the posterior. Pass an idata "
            "with more draws, or reparameterise the model."
        )
    if error > _UNRELIABLE:
        warn(
            f"The log evidence has a standard error of {error:.2g}. Pass an idata with more draws."
        )
    return Evidence(float(value), float(error), method, Identity.of(model, stock))


def _from_kernels(
    model: pm.Model, stock: Stock, idata: xr.DataTree | None, rng: np.random.Generator
) -> tuple[float, float]:
    target = stock.target
    posterior = xr.Dataset() if idata is None else _posterior_of(model, stock, idata)
    # Only `sample` says which model it drew from, and fresh draws cost little.
    if "model_digest" in posterior.attrs and len(target.columns):
        cells = stock.record.cells
        parts = [variable_draws(posterior, "beta")]
        if cells.censored.any():
            parts.append(variable_draws(posterior, "phi") * np.sqrt(len(cells.counts)))
        given = _converged(np.concatenate(parts, axis=2))
        value, error, _ = bridge_target(target, given, rng)
        if error * math.sqrt(given[..., 0].size) < POOR_OVERLAP:
            return value, error
    value, error = sample_and_bridge(target, FIRST_DRAWS, seeds(rng, 1)[0])
    most = affordable_draws(target, error)
    # Even a small error is steadier from more draws, so a cheap model always gets them.
    draws = int(min(max(FIRST_DRAWS * (error / _GOAL) ** 2, most / 8), most))
    # The first run is set aside, so that the length of the second does not depend on its own luck.
    if draws >= 2 * FIRST_DRAWS:
        return sample_and_bridge(target, draws, seeds(rng, 1)[0])
    return value, error


def _from_graph(
    model: pm.Model,
    stock: Stock | None,
    idata: xr.DataTree | None,
    method: str,
    rng: np.random.Generator,
) -> tuple[float, float]:
    if not model.free_RVs:
        return float(model.compile_logp()({})), 0.0
    density = GraphDensity(model)
    # Integrating a flat φ out of the Poisson form leaves the multinomial probability over Π N.
    poisson = stock is not None and model.named_vars.get("phi") in model.free_RVs
    shift = np.log(stock.record.cells.totals).sum() if stock and poisson else 0.0
    if method == "laplace":
        return density.laplace() + shift, 0.0
    if idata is None:
        from .sampling import sample  # importing nutpie takes a second, and only this needs it

        idata = sample(model, draws=4000, random_seed=rng, progressbar=False)
    draws = _converged(density.unconstrain(_posterior_of(model, stock, idata)))
    fitting, rest = np.array_split(draws, 2, axis=1)
    value, error, _ = bridge(density, rest, *fit_moments(fitting.reshape(-1, draws.shape[2])), rng)
    return value + shift, error


def _posterior_of(model: pm.Model, stock: Stock | None, idata: xr.DataTree) -> xr.Dataset:
    """The posterior group, unless it is evidently of another model."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("idata must be the DataTree that ll.sample or pm.sample returned.")
    posterior = idata["posterior"].to_dataset()
    theirs = idata.children.get("constant_data", xr.DataTree()).to_dataset()
    described = {} if stock is None else stock.data.data_vars
    same = posterior.attrs.get("model_digest") in (None, digest(model)) and all(
        name in theirs and np.array_equal(theirs[name], values, equal_nan=True)
        for name, values in described.items()
    )
    if not same:
        raise ValueError(
            "idata holds the draws of another model. Leave it out, or sample this one."
        )
    return posterior


def _converged(draws: Floats) -> Floats:
    if draws.shape[0] * draws.shape[1] < 100 or draws.shape[1] < 20:
        raise ValueError("Bridge sampling needs at least 100 draws, and 20 in each chain.")
    if not np.isfinite(draws).all():
        raise ValueError("Some draws are not finite, or lie on the edge of a variable's support.")
    if draws.size and (worst := r_hat(draws).max()) > 1.05:
        warn(
            f"The chains disagree (R-hat is {worst:.2f}), so the evidence is unreliable. "
            "Sample for longer."
        )
    return draws


@one_blas_thread()
def maximum_likelihood(model: pm.Model) -> ClassicalFit:
    """The classical fit of a factory's model, which ignores the prior.

    It has `.deviance`, `.df` and `.fitted`. If the estimate does not exist it warns, and `.exists`
    is False.
    """
    check_model(model)
    record = unedited(read_stock(model), "Maximum likelihood").record
    fit = fit_classically(record)
    if not fit.exists:
        names = map(record.cells.name, np.flatnonzero(fit.boundary))
        warn(
            "The maximum-likelihood estimate does not exist: the fitted counts of "
            f"{listing(names)} run to zero. This is its limit, on {fit.df_adjusted} adjusted "
            "degrees of freedom. The posterior under a proper prior is not affected.",
            BoundaryWarning,
        )
    return fit
