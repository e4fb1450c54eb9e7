"""Marginal likelihoods, Bayes factors and the classical fit, of models as users hold them."""

import math
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import xarray as xr

from ..arrays import Seed
from ..errors import BoundaryWarning, listing, unknown, warn
from ..model.model import Model
from ..model.parts import Conjugate
from ..model.recognition import Recognised, recognise, tables_in, unedited
from ..model.rivals import is_loose
from ..randomness import generator
from ..workers import PYTENSOR, one_blas_thread
from .classical import ClassicalFit, fit_classically, greatest_log_likelihood, ranks
from .evidence.bridge import FIRST_DRAWS, affordable_draws
from .evidence.graph import GraphDensity
from .evidence.identity import Identity
from .evidence.multimodal import Multimodal
from .evidence.savage_dickey import savage_dickey
from .sampling import sample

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


@dataclass(frozen=True)
class BayesFactor:
    """The evidence for one model over another. `mcse` is the standard error of `log`."""

    log: float
    mcse: float
    method: str

    @property
    def value(self) -> float:
        """The factor itself, which overflows where `log` is above 709."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        factor = f"{self.value:.4g}" if abs(self.log) < 700 else f"10^{self.log / math.log(10):.1f}"
        return f"Bayes factor {factor} (log {with_error(self.log, self.mcse)}, {self.method})"


def log_marginal_likelihood(
    model: pm.Model,
    idata: xr.DataTree | None = None,
    *,
    method: str = "bridge",
    random_seed: Seed = None,
) -> Evidence:
    """The log evidence. For a factory's model it is log P(y | stratum totals).

    Parameters
    ----------
    model
        A factory's model, or any continuous PyMC model.
    idata
        Its posterior draws, which are made if they are left out, and refused if they are of another
        density. An unedited factory model makes its own, at least as many.
    method
        "bridge" is exact up to `mcse`. "laplace" and "bic" are approximations.
    random_seed
        An integer or a NumPy Generator.

    Returns
    -------
    Evidence
        With `value`, `mcse` and `method`.

    Notes
    -----
    A model that is not a factory's is mapped to unconstrained space by its own transforms, and
    bridged to a Gaussian with a shrunken sample covariance. A transform that is not one to one,
    such as `ordered`, is refused. The draws must reproduce the log density that their sampler
    recorded or, where there is none, balance Metropolis moves.

    Integrating φ out of a Poisson graph leaves P(y | stratum totals) divided by the product of the
    totals. This call restores that factor, for an edited model too. It is not a potential in the
    graph, because PyMC would then warn of bias in every predictive sample.

    Examples
    --------
    >>> model = ll.poisson_model(ll.Table([[30, 20], [60, 15]]), "A*B", ll.NormalPrior())
    >>> round(ll.log_marginal_likelihood(model, random_seed=1).value)
    -14
    """
    found = recognise(model)
    flat = [each.name_for(t) for each in tables_in(model, found) for t in each.model.flat_terms]
    if method != "bic" and flat:
        raise ValueError(
            f"The prior of {listing(flat)} is flat, so the evidence is an "
            "arbitrary number. Give those terms a finite variance, or use bayes_factor on two "
            "models that share them."
        )
    return estimate(model, found, idata, method, generator(random_seed))


def bayes_factor(
    model: pm.Model | Evidence,
    against: pm.Model | Evidence,
    *,
    method: str = "bridge",
    random_seed: Seed = None,
) -> BayesFactor:
    """The Bayes factor for one model against another of the same data.

    Parameters
    ----------
    model, against
        PyMC models, or estimates from `log_marginal_likelihood`.
    method
        One of that function's, or "savage-dickey" for nested factory models.
    random_seed
        An integer or a NumPy Generator.

    Returns
    -------
    BayesFactor
        With `value`, `log`, and the `mcse` of the log.

    Examples
    --------
    >>> table = ll.Table([[30, 20], [60, 15]], fixed="A")
    >>> large, small = (ll.poisson_model(table, f, ll.NormalPrior()) for f in ("A*B", "B"))
    >>> round(ll.bayes_factor(large, small, random_seed=1).value, 1)
    4.2
    """
    if method not in (methods := (*METHODS, "savage-dickey")):
        raise unknown("method", method, methods)
    rng, sides = generator(random_seed), {"model": model, "against": against}
    found = {name: recognise(s, name) for name, s in sides.items() if not isinstance(s, Evidence)}
    first, second = (
        Identity.of(s, found[name]) if name in found else s.identity for name, s in sides.items()
    )
    first.check_against(second, flat=method != "bic")
    if method == "savage-dickey":
        if len(found) < 2:
            raise ValueError("Savage–Dickey needs the two models, not estimates of their evidence.")
        large, small = (unedited(side, "Savage–Dickey") for side in found.values())
        if is_loose(large):
            raise ValueError("Savage–Dickey does not cover rival modes. Leave method= out.")
        return BayesFactor(*savage_dickey(large, small, rng), method)
    top, bottom = (
        estimate(s, found[name], None, method, rng) if name in found else s
        for name, s in sides.items()
    )
    if (top.method == "bic") != (bottom.method == "bic"):
        raise ValueError(
            "BIC leaves out a constant, so both sides must use method='bic' or neither."
        )
    names = " and ".join(dict.fromkeys([top.method, bottom.method]))
    return BayesFactor(top.value - bottom.value, math.hypot(top.mcse, bottom.mcse), names)


@one_blas_thread()
def estimate(
    model: pm.Model,
    found: Recognised | None,
    idata: xr.DataTree | None,
    method: str,
    rng: np.random.Generator,
) -> Evidence:
    """The log evidence, counting any flat prior as having density 1."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if idata is not None and not (isinstance(idata, xr.DataTree) and "posterior" in idata.children):
        raise TypeError("idata must be the DataTree that ll.sample or pm.sample returned.")
    if (
        found
        and found.model.cells.study
        and (design := found.model.cells.design)
        and not design.is_plain
    ):
        raise ValueError(
            "Under a survey's design, each model of an outcome has its own adjustment, so their "
            "evidence cannot be compared. List their formulas in ll.average(table, space=[...])."
        )
    error = 0.0
    if method == "bic":
        if (own := unedited(found, "BIC")).cells.latent:
            raise ValueError("BIC does not hold for latent classes. Leave method= out.")
        parameters = ranks(own, np.ones((1, len(own.terms)), bool))[0]
        value = greatest_log_likelihood(own) - parameters / 2 * np.log(own.likelihood.size)
    elif any(each.edited and each.model.cells.latent for each in tables_in(model, found)):
        raise ValueError("The evidence counts the mirror modes of an unedited latent model only.")
    elif found is None or found.edited:
        with PYTENSOR:
            value, error = _from_graph(model, found, idata, method, rng)
    elif isinstance(found.model.prior, Conjugate):
        value, method = found.model.prior.log_evidence(found.model), "exact"
    elif method == "laplace":
        value = Multimodal(found.model).laplace()
    else:
        sizes = {} if idata is None else idata["posterior"].sizes
        value, error = _from_kernels(found.model, sizes.get("chain", 1) * sizes.get("draw", 0), rng)
    if not math.isfinite(value + error):
        raise ValueError(
            "Bridge sampling failed: its proposal does not overlap the posterior. Pass an idata "
            "with more draws, or reparameterise the model."
        )
    if error > _UNRELIABLE:
        warn(
            f"The log evidence has a standard error of {error:.2g}. Pass an idata with more draws."
        )
    return Evidence(float(value), float(error), method, Identity.of(model, found))


def _from_kernels(model: Model, least: int, rng: np.random.Generator) -> tuple[float, float]:
    posterior = Multimodal(model)
    value, error, _ = posterior.bridge(FIRST_DRAWS, rng)
    most = affordable_draws(model.target, error)
    # Even a small error is steadier from more draws, so a cheap model always gets them.
    count = max(int(min(max(FIRST_DRAWS * (error / _GOAL) ** 2, most / 8), most)), least)
    # The first run is set aside, so that the length of the second does not depend on its own luck.
    if count >= 2 * FIRST_DRAWS:
        value, error, _ = posterior.bridge(count, rng)
    return value, error


def _from_graph(
    model: pm.Model,
    found: Recognised | None,
    idata: xr.DataTree | None,
    method: str,
    rng: np.random.Generator,
) -> tuple[float, float]:
    if not model.free_RVs:
        return float(model.compile_logp()({})), 0.0
    density = GraphDensity(model)
    # Integrating a flat φ out of the Poisson form leaves the multinomial probability over Π N.
    shift = sum(
        np.log(each.model.cells.totals).sum()
        for each in tables_in(model, found)
        if model.named_vars.get(each.name_for("phi")) in model.free_RVs
    )
    if method == "laplace":
        return density.laplace() + shift, 0.0
    if idata is None:
        idata = sample(model, draws=4000, random_seed=rng, progressbar=False)
    value, error = density.bridge(idata, rng)
    return value + shift, error


@one_blas_thread()
def maximum_likelihood(model: pm.Model) -> ClassicalFit:
    """The classical fit of a factory's model, which ignores the prior.

    Parameters
    ----------
    model
        A factory's model. It may have gained deterministic variables, but no other edit.

    Returns
    -------
    ClassicalFit
        With `deviance`, `df`, their `p_value`, `fitted`, and `coefficients`, which has estimates
        and standard errors in the units of `ll.coefficients`. If the estimate does not exist, this
        is its limit: there is a `BoundaryWarning`, and `exists` is False.

    Notes
    -----
    Where the estimate does not exist, `boundary` marks the cells that are fitted as 0, and
    `df_adjusted` allows for them. The fit also has its `log_likelihood` and number of `parameters`.

    Examples
    --------
    >>> fit = ll.maximum_likelihood(ll.poisson_model(ll.Table([[30, 20], [60, 15]]), "A + B"))
    >>> round(fit.deviance, 2), fit.df
    (5.88, 1)
    """
    own = unedited(recognise(model), "Maximum likelihood")
    fit = fit_classically(own)
    if not fit.exists and own.cells.study:
        lost = fit.coefficients.index[fit.coefficients["estimate"].isna()]
        warn(
            f"The predictors separate the outcomes, so {listing(lost)} has no finite estimate. "
            "The posterior under a proper prior is not affected.",
            BoundaryWarning,
        )
    elif not fit.exists:
        names = listing(map(own.cells.grid.name, np.flatnonzero(fit.boundary)))
        cause = f"the fitted counts of {names} run" if fit.boundary.any() else "a strength runs"
        warn(
            f"The maximum-likelihood estimate does not exist: {cause} to zero. "
            f"This is its limit, on {fit.df_adjusted} adjusted "
            "degrees of freedom. The posterior under a proper prior is not affected.",
            BoundaryWarning,
        )
    return fit
