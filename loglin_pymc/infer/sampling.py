"""Draws from one model's posterior, and from its prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..arrays import Floats, Seed
from ..errors import check_count, listing, warn
from ..kernels.laplace import Laplace
from ..kernels.target import Target, log_likelihoods
from ..limits import MAX_STORED_VALUES
from ..model.model import Model
from ..model.nesting import belongs, own_name
from ..model.parts import Conjugate, Variables
from ..model.recognition import Recognised, observations, recognise, tables_in
from ..model.sandwich import design_draws
from ..randomness import generator, seeds
from ..table.grid import RANDOM_OFFSET, observed_name
from ..workers import PYTENSOR, check_cores, one_blas_thread, progress, workers
from .assemble import assemble, cell_variables, check_size, stores_cells
from .condensed import condensing
from .diagnostics import Mixing
from .evidence.multimodal import Multimodal
from .joining import join, replicates_of, with_tables
from .nuts.chain import Draws, NutsChain, thinned

_TARGET_ACCEPT = (0.8, 0.95, 0.995, 0.9995)  # each is tried if the one before it diverged
_LONGEST_STEP = 1.25  # three such steps are just over half a turn, where the tree stops
_ROUND_EFFORT = 1e9  # of each chain, between two moves of the progress bar
_TYPES = {"n_steps": int, "tree_depth": int, "reached_max_treedepth": bool, "diverging": bool}

# ArviZ's names for nutpie's statistics, which pm.sample passes on as they are.
_RENAMED = {
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
}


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

    A factory's model as it came is sampled with nothing to compile, and `dirichlet_model` is drawn
    exactly. Deterministic variables that you added are computed from those draws. Any other model,
    or one whose density you edited, goes to `pm.sample`. A run that diverges is repeated with
    smaller steps.

    Parameters
    ----------
    model
        Any PyMC model.
    draws, chains
        How many draws to keep from each chain, and how many chains to run.
    tune
        The length of warm-up: by default 200, or 1,000 through `pm.sample`.
    cores
        How many chains run at once, by default one for each core. It does not change the draws.
    random_seed
        An integer or a NumPy Generator.
    progressbar
        Whether a long run shows its progress.

    Returns
    -------
    xarray.DataTree
        With `posterior`, `sample_stats`, `observed_data` and `constant_data`, as ArviZ reads them.
        `posterior_predictive` has replicates of a table's counts, unless some answers are missing.

    Notes
    -----
    A factory's model is sampled in coordinates whitened by a Gaussian fit. Directions in which the
    draws spread much wider, as beside a censored cell's bound, are stretched. Under a learned scale
    each pivot of the fit follows the prior's precision, which removes the funnel. The force that
    pushes a scale up is capped, which keeps the draws exact and spares divergences.

    A run with divergences is repeated at acceptance targets of 0.95, 0.995 and 0.9995. It warns if
    it still diverges, if ArviZ's R-hat exceeds 1.04, or if a variable has fewer than 100 effective
    draws. The rank diagnostics are slow, so they go to the variables that ArviZ's plain ones find
    worst.

    Examples
    --------
    >>> model = ll.poisson_model(ll.Table([[30, 20], [60, 15]]), "A*B")
    >>> ll.sample(model, random_seed=1).posterior["pi"].shape
    (4, 1000, 2, 2)
    """
    found = recognise(model)
    options = _Options(
        check_count(draws, "draws"),
        None if tune is None else check_count(tune, "tune", 0),
        check_count(chains, "chains"),
        check_cores(cores),
        generator(random_seed),
        progressbar,
    )
    if found is None or found.edited:
        tables = tables_in(model, found)
        with PYTENSOR:
            idata = _without_divergences(
                partial(_sample_graph, model, tables, options), _divergences
            )
        idata = with_tables(idata, model, tables, options.rng, options.cores)
    else:
        idata = _sample_stock(model, found, options)
        if found.added:
            with PYTENSOR:
                added = pm.compute_deterministics(
                    idata["posterior"].to_dataset(),
                    var_names=found.added,
                    model=model,
                    progressbar=False,
                )
            idata["posterior"].update(added)
    posterior = idata["posterior"].variables
    mixing = Mixing.of((posterior[rv.name].values for rv in model.free_RVs), _divergences(idata))
    if not mixing.converged:
        warn(
            f"Sampling did not converge: the largest R-hat is {mixing.r_hat:.2f}, the fewest "
            f"effective draws are {mixing.effective_draws:.0f}, and {mixing.divergences} "
            "transitions diverged. Raise draws= and tune=, or use a tighter prior."
        )
    return idata


def _divergences(idata: xr.DataTree) -> int:
    stats = idata["sample_stats"].variables
    return int(stats["diverging"].values.sum()) if "diverging" in stats else 0


def _without_divergences[T](
    run: Callable[[float], T], divergences: Callable[[T], Any], first: int = 0
) -> T:
    for target_accept in _TARGET_ACCEPT[first:]:
        if not divergences(draws := run(target_accept)):
            break
    return draws


def _sample_graph(
    model: pm.Model, tables: list[Recognised], options: _Options, target_accept: float
) -> xr.DataTree:
    if not model.free_RVs:
        raise ValueError("The model has no free variable to sample.")
    names = [variable.name for variable in model.free_RVs + model.deterministics]
    for each in tables:
        if not stores_cells(each.model.cells, options.chains * options.draws):
            names = [name for name in names if name not in map(each.name_for, ("pi", "mu"))]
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
    idata["sample_stats"] = stats.rename({k: v for k, v in _RENAMED.items() if k in stats})
    return idata


@one_blas_thread()
def _sample_stock(built: pm.Model, found: Recognised, options: _Options) -> xr.DataTree:
    model, total, rng = found.model, options.chains * options.draws, options.rng
    check_size(total, width := len(model.start))
    stats: dict[str, Any] = {"diverging": np.zeros(total, bool)}
    if isinstance(model.prior, Conjugate):
        variables = model.prior.posterior(model, total, rng)
    else:
        if width:
            _, (_, points, raw), _ = condensing(
                model,
                lambda own: Multimodal(own).draw(partial(_draw, own, options), rng),
                lambda draws: draws.points[:, :width],
            )
            stats = {name: v.astype(_TYPES.get(name, float)) for name, v in raw.items()}
        else:
            points = np.zeros((total, 0))
            stats["lp"] = np.repeat(log_likelihoods(model.target, points[:1]), total)
        variables = model.named(points)
        variables |= model.prior.variables(model, variables["beta"][1], points[:, width:])
        variables |= design_draws(model, points[:, :width], np.ones(len(model.terms), bool))
    wanted = set(built.named_vars) - {observed_name(built.coords)}
    variables |= cell_variables(model, variables, wanted, rng, options.cores, options.progressbar)
    groups: dict[str, Variables] = {
        "posterior": variables,
        "posterior_predictive": replicates_of(
            built, found, variables, options.chains, rng, options.cores
        ),
        "sample_stats": {name: ((), v) for name, v in stats.items()},
    }
    observed = {
        name: (built.named_vars_to_dims[name], y)
        for name, y in observations(built).items()
        if name in wanted or not model.cells.grid.listed
    }
    return assemble(found.data, groups, options.chains, built.coords, observed)


def _draw(model: Model, options: _Options, target: Target, fit: Laplace) -> Draws:
    def run(target_accept: float) -> Draws:
        chains = partial(_run_chains, target, fit, options, target_accept)
        return thinned(model, chains, options.draws, options.chains)

    first = int(bool(model.cells.latent))  # which would mostly diverge at the usual step
    return _without_divergences(run, lambda draws: draws.statistics["diverging"].any(), first)


def _run_chains(
    target: Target, fit: Laplace, options: _Options, target_accept: float, draws: int
) -> Draws:
    """One warm-up fits the whitening. Each chain then starts apart, and tunes its own step."""
    tune = 200 if options.tune is None else options.tune
    size = max(1, int(_ROUND_EFFORT / (20 * target.cost + 5 * len(fit.mode) ** 2)))
    rounds = [min(size, draws - first) for first in range(0, draws, size)]

    def warm(_: None, rng: np.random.Generator) -> NutsChain:
        return NutsChain.warmed(target, fit, rng, tune // 2, target_accept)

    def run(warmed: NutsChain, seed: int) -> list[Draws]:
        sampler, rng, parts = replace(warmed), np.random.default_rng(seed), []
        sampler.z = rng.uniform(-1.5, 1.5, len(sampler.z)) if sampler.step > 0.3 else sampler.z
        sampler.run(tune - tune // 2, rng, target_accept)
        sampler.step = min(sampler.step, _LONGEST_STEP)
        for count in rounds:
            parts.append(sampler.run(count, rng))
            bar.update(count)
        return parts

    with progress("Sampling", options.chains * draws, options.progressbar) as bar:
        with workers(None, 1) as pool:  # on a thread, so that Ctrl-C is heard
            (warmed,) = pool.map(warm, [options.rng])
        with workers(warmed, options.cores) as pool:
            chains = pool.map(run, seeds(options.rng, options.chains))
    return Draws.joined([part for chain in chains for part in chain])


def sample_prior(model: pm.Model, *, draws: int = 1000, random_seed: Seed = None) -> xr.DataTree:
    """Draw from the prior of a factory's model, which PyMC cannot do because φ is flat.

    Parameters
    ----------
    model
        A factory's model, or one with tables in submodels. It has no flat term and no potential.
    draws
        How many, in one chain.
    random_seed
        An integer or a NumPy Generator.

    Returns
    -------
    xarray.DataTree
        `prior` has `beta` and `pi`. `prior_predictive` has tables `y` with the observed totals.

    Examples
    --------
    >>> model = ll.poisson_model(ll.Table([[30, 20], [60, 15]]), "A*B")
    >>> int(ll.sample_prior(model, random_seed=1).prior_predictive["y"][0, 0].sum())
    125
    """
    found, draws, rng = recognise(model), check_count(draws, "draws"), generator(random_seed)
    if not (tables := tables_in(model, found)):
        raise ValueError("sample_prior needs a factory's model. Use pm.sample_prior_predictive.")
    for each in tables:
        _check_drawable(each.model, draws)
    own = {each.name_for(observed_name(each.model.cells.levels)) for each in tables}
    if potentials := [potential for potential in model.potentials if potential.name not in own]:
        raise ValueError(
            f"The potentials {listing(potentials)} change the prior in a way that cannot "
            "be drawn from directly. Draw from the model without them."
        )
    if found and not found.edited:
        return _from_prior(found, {"beta": found.model.prior.draw(found.model, draws, rng)}, rng)
    names = [each.name_for(name) for each in tables for name in ("beta", RANDOM_OFFSET)]
    names = [name for name in names if name in model.named_vars]
    with PYTENSOR:
        values = pm.draw([model.named_vars[name] for name in names], draws, seeds(rng, 1)[0])
    groups = dict[str, xr.Dataset]()
    for each in tables:
        drawn = {
            own_name(each.submodel, name): np.reshape(rows, (draws, -1))
            for name, rows in zip(names, values, strict=True)
            if belongs(each.submodel, name)
        }
        part = _from_prior(each, drawn, rng)
        join(groups, part, part.children, model, each)
    return xr.DataTree.from_dict(groups)


def _check_drawable(model: Model, draws: int) -> None:
    if not (stores_cells(cells := model.cells, draws) or cells.study):
        most = MAX_STORED_VALUES // len(cells.counts)
        raise ValueError(
            f"draws= may be at most {most:,} for a table of {len(cells.counts):,} cells."
        )
    if model.flat_terms:
        raise ValueError(
            f"The prior of {listing(model.flat_terms)} is flat, so it cannot be drawn from."
        )


def _from_prior(
    table: Recognised, drawn: dict[str, Floats], rng: np.random.Generator
) -> xr.DataTree:
    """`drawn` has rows of `beta`, and of any random offset."""
    own, cells = table.model, table.model.cells
    if cells.study:
        return assemble(table.data, {"prior": {"beta": (("coefficient",), drawn["beta"])}}, 1, {})
    log_pi = own.log_probabilities(drawn["beta"], drawn)[0]
    by_cell = {name: v for name, v in drawn.items() if name != "beta"} | {"pi": np.exp(log_pi)}
    prior: Variables = {"beta": (("coefficient",), drawn["beta"])}
    prior |= {name: (cells.factors, v.reshape(-1, *cells.shape)) for name, v in by_cell.items()}
    groups = {"prior": prior}
    if (counts := own.likelihood.prior_counts(log_pi, rng)) is not None:
        groups["prior_predictive"] = {"y": (("observed_cell",), counts[:, cells.observed])}
    return assemble(table.data, groups, 1, {})
