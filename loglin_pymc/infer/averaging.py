"""The posterior averaged over a space of models."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Seed
from ..errors import listing, unknown
from ..model.coefficients import CoefficientPrior
from ..model.priors import Prior, check_prior
from ..model.record import Record
from ..model.spaces import ModelPrior, Space
from ..table.table import Table, check_table
from ..workers import check_cores, check_count, generator, one_blas_thread
from .assemble import check_size
from .averaged import averaged_result
from .enumeration import enumerate_models
from .jump import jump
from .outcome import Run
from .propriety import check_propriety, flat_terms
from .scope import listed_space, named_space

METHODS = ("auto", "bridge", "jump", "laplace", "bic")

_MOST_BRIDGED = 256  # models, beyond which "auto" jumps


@one_blas_thread()
def average(
    table: Table,
    space: Any = "hierarchical",
    *,
    keep: str | None = None,
    max_order: int | None = None,
    prior: Prior | None = None,
    model_prior: ModelPrior = 0.5,
    method: str = "auto",
    draws: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Any = None,
    target_mcse: float | None = None,
    max_sweeps: int | None = None,
) -> xr.DataTree:
    """Draws of the cell probabilities, averaged over models by their posterior probabilities.

    Parameters
    ----------
    space
        "hierarchical", "graphical", "decomposable", "all", a list of formulas, or a mapping from
        name to `pm.Model`.
    keep
        A formula of terms that every model has.
    max_order
        The most factors in a term.
    model_prior
        The probability of each optional term given its parents, or of each edge; "uniform"; or
        a function from a set of term labels to a log weight.
    method
        "bridge" and "jump" are exact, and "auto" picks between them by the size of the space.
        "laplace" and "bic" approximate the model probabilities.
    draws
        How many to keep from each chain: by default 2,000, or for "jump" as many as
        `target_mcse` needs. A jump run is thinned to that many, however long it goes on.
    executor
        A `concurrent.futures.Executor` or a Dask client, to use in place of `cores` threads.
    target_mcse
        The standard error that the probabilities should reach: by default 0.005, or what the
        given `draws` of a jump run can reach.
    max_sweeps
        The budget of each jump chain. The default is some minutes' work, or 2,000,000 sweeps.
    """
    check_table(table)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if not isinstance(space, str) and (keep is not None or max_order is not None):
        raise ValueError("keep= and max_order= shape a named space. Write them into your formulas.")
    check_count(chains, "chains")
    if max_sweeps is not None:
        check_count(max_sweeps, "max_sweeps", 10)
    rng, cores = generator(random_seed), check_cores(cores)

    def plan(method: str) -> Run:
        kept, goal = _precision(method, draws, chains, target_mcse)
        return Run(kept, chains, goal, max_sweeps, rng, cores, executor, progressbar)

    if isinstance(space, Mapping):
        from .mixture import mix  # only this needs PyMC

        if method not in ("auto", "bridge") or prior is not None:
            raise ValueError("A mapping of models has its own priors, and needs method='bridge'.")
        return mix(table, space, model_prior, plan("bridge"))

    if isinstance(space, str):
        models = named_space(table, space, keep, max_order, model_prior)
    else:
        models = listed_space(table, space, model_prior)
    record = Record.of(table.cells, table.decomposition, models.scope.terms)
    chosen = _automatic(models) if method == "auto" else method
    run = plan(chosen)
    check_size(run.chains * run.draws, len(record.term_of))
    resolved = _resolve(check_prior(prior), models, record)
    if chosen == "jump":
        outcome = jump(models, record, resolved, run)
        if outcome.stuck and method == "auto" and models.can_be_listed():
            chosen = "bridge"
    if chosen != "jump":
        outcome = enumerate_models(models, record, resolved, chosen, run)
    return averaged_result(models, record, resolved, outcome, chosen, run)


def _automatic(space: Space) -> str:
    count, exact = space.size(effort=20 * _MOST_BRIDGED)
    return "bridge" if space.names or (exact and count <= _MOST_BRIDGED) else "jump"


def _precision(
    method: str, draws: int | None, chains: int, target_mcse: float | None
) -> tuple[int, float]:
    """The draws to keep and the error to reach. A jump draw is worth half an independent."""
    if target_mcse is not None and not (
        isinstance(target_mcse, Real) and 1e-4 <= target_mcse < 0.5
    ):
        raise ValueError(f"target_mcse= must be from 0.0001 to below 0.5, not {target_mcse!r}.")
    goal = target_mcse or 0.005
    if method != "jump":
        return 2000 if draws is None else check_count(draws, "draws"), goal
    if draws is None:
        return max(math.ceil(0.5 / goal**2 / chains), 250), goal
    reachable = math.sqrt(0.5 / (chains * check_count(draws, "draws", 10)))
    if target_mcse is not None and reachable > target_mcse:
        raise ValueError(
            f"{chains} chains of {draws:,} draws reach a standard error of {reachable:.3g}, not "
            f"{target_mcse}. Leave out draws=."
        )
    return draws, max(goal, reachable)


def _resolve(prior: Prior, space: Space, record: Record) -> CoefficientPrior:
    scope = space.scope
    resolved = prior.resolve(scope.table, scope.terms)
    if np.isnan(resolved.variance).any():
        raise ValueError(
            "prior= has a PyMC variable, which needs a pm.Model. Use ll.ScaledPrior, or pass the "
            "models themselves: space={name: model}."
        )
    held = {term.label for term in scope.held}
    if optional := [term for term in flat_terms(record, resolved) if term not in held]:
        raise ValueError(
            f"The prior of {listing(optional)} is flat, so the evidence for including it is "
            "arbitrary. Give it a finite variance, or hold it in every model with keep=."
        )
    check_propriety(record, resolved)
    return resolved
