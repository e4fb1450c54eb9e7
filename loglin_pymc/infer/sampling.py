"""Posterior draws of one model."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import xarray as xr

from ..arrays import Floats, Seed
from ..errors import warn
from ..kernels.diagnostics import Mixing
from ..kernels.posterior import log_densities
from ..kernels.prior import group_sums
from ..workers import check_cores, check_count, generator, one_blas_thread, seeds
from .assemble import Variables, check_size, draws_group, posterior_variables, stores_cells
from .dirichlet import draw_dirichlet
from .nuts import STATISTICS, nuts
from .stock import Stock, check_model, digest, observations, read_stock

_TARGET_ACCEPT = (0.8, 0.95, 0.995)  # each is tried if the one before it diverged


@dataclass(frozen=True)
class _Options:
    draws: int
    tune: int | None
    chains: int
    cores: int
    rng: np.random.Generator
    progressbar: bool


def sample(
    model: pm.Model,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw from a model's posterior by NUTS.

    A factory's model as it came is sampled with nothing to compile, and `tune` defaults to 200.
    Any other model, or an edited one, goes to `pm.sample`, and `tune` defaults to 1,000. A run
    that diverges is repeated with smaller steps. `dirichlet_model` is drawn exactly.
    """
    check_model(model)
    options = _Options(
        check_count(draws, "draws"),
        None if tune is None else check_count(tune, "tune", 0),
        check_count(chains, "chains"),
        check_cores(cores),
        generator(random_seed),
        progressbar,
    )
    stock = read_stock(model)
    if stock is None or stock.edited:
        idata = _sample_graph(model, stock, options)
    else:
        idata = _sample_stock(model, stock, options)
    idata["posterior"].attrs["model_digest"] = digest(model)
    _check_convergence(model, idata)
    return idata


def _sample_graph(model: pm.Model, stock: Stock | None, options: _Options) -> xr.DataTree:
    if not model.free_RVs:
        raise ValueError("The model has no free variable to sample.")
    names = [variable.name for variable in model.free_RVs + model.deterministics]
    if stock is not None and not stores_cells(stock.record.cells, options.chains * options.draws):
        names = [name for name in names if name not in ("pi", "mu")]
    for target_accept in _TARGET_ACCEPT:
        idata = pm.sample(
            options.draws,
            tune=1000 if options.tune is None else options.tune,
            chains=options.chains,
            cores=options.cores,
            random_seed=seeds(options.rng, 1)[0],
            progressbar=options.progressbar,
            quiet=not options.progressbar,
            compute_convergence_checks=False,
            target_accept=target_accept,
            var_names=names,
            model=model,
        )
        stats = idata["sample_stats"].to_dataset()
        idata["sample_stats"] = stats.rename({k: v for k, v in STATISTICS.items() if k in stats})
        if not np.any(stats.get("diverging", False)):
            break
    return idata


@one_blas_thread()
def _sample_stock(model: pm.Model, stock: Stock, options: _Options) -> xr.DataTree:
    total, record = options.chains * options.draws, stock.record
    check_size(total, len(record.term_of))
    stats: dict[str, np.ndarray] = {"diverging": np.zeros(total, bool)}
    if stock.concentration is not None:
        gamma, beta = draw_dirichlet(record, stock.concentration, True, total, options.rng)
        extra: Variables = {"prior_gamma": (("observed_cell",), gamma)}
    else:
        target = stock.target
        if len(target.columns):
            beta, stats = _run_nuts(stock, options)
        else:
            beta = np.zeros((total, 0))
            stats["lp"] = np.repeat(log_densities(target, beta[:1]), total)
        extra = _prior_variables(model, stock, beta[:, : len(record.term_of)], options.rng)

    variables = posterior_variables(
        record, beta, set(model.named_vars) - {"y"}, options.rng, options.cores, options.progressbar
    )
    observed = {
        name: (model.named_vars_to_dims[name], y) for name, y in observations(model).items()
    }
    coords = {dim: np.array(model.coords[dim]) for dims, _ in observed.values() for dim in dims}
    return xr.DataTree.from_dict(
        {
            "posterior": draws_group(variables | extra, options.chains, model.coords),
            "sample_stats": draws_group({k: ((), v) for k, v in stats.items()}, options.chains, {}),
            "observed_data": xr.Dataset(observed, coords),
            "constant_data": stock.data.copy(deep=True),
        }
    )


def _run_nuts(stock: Stock, options: _Options) -> tuple[Floats, dict[str, np.ndarray]]:
    for target_accept in _TARGET_ACCEPT:
        beta, stats = nuts(
            stock.target,
            options.draws,
            200 if options.tune is None else options.tune,
            options.chains,
            options.cores,
            seeds(options.rng, 1)[0],
            target_accept,
            options.progressbar,
        )
        if not stats["diverging"].any():
            break
    return beta.reshape(-1, beta.shape[2]), {name: values.ravel() for name, values in stats.items()}


def _prior_variables(
    model: pm.Model, stock: Stock, beta: Floats, rng: np.random.Generator
) -> Variables:
    """The model's other free variables: the parts of `beta`, and the scales given it."""
    assert stock.prior is not None
    flat, values = np.isinf(stock.prior.variance), {}
    if "beta_flat" in model.named_vars:
        values = {"beta_flat": beta[:, flat], "beta_normal": beta[:, ~flat]}
    if "prior_scale" in model.named_vars:
        columns = np.arange(beta.shape[1])
        sums = np.array([group_sums(stock.prior, columns, draw.copy()) for draw in beta])
        values["prior_scale"] = sums[:, 1] / rng.chisquare(sums[:, 0])
    return {name: (tuple(model.named_vars_to_dims[name]), v) for name, v in values.items()}


def _check_convergence(model: pm.Model, idata: xr.DataTree) -> None:
    posterior = idata["posterior"].to_dataset()
    found = Mixing.of(
        (posterior[rv.name].values for rv in model.free_RVs),
        int(idata["sample_stats"].to_dataset().get("diverging", xr.DataArray(0)).sum()),
    )
    if not found.converged:
        warn(
            f"Sampling did not converge: the largest R-hat is {found.r_hat:.2f}, the fewest "
            f"effective draws are {found.effective_draws:.0f}, and {found.divergences} transitions "
            "diverged. Raise draws= and tune=, or use a tighter prior."
        )
