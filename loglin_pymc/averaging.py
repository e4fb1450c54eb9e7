"""The posterior averaged over a space of models."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from .arrays import Seed
from .errors import check_count, listing, unknown
from .infer.assemble import check_size
from .infer.averaged import Weighed, result
from .infer.condensed import condensing
from .infer.enumeration import Enumeration, laplace_effort
from .infer.jump import EFFORT, jump
from .infer.outcome import Run
from .latent.averaging import average_classes, latent_space
from .limits import MAX_JUMP_PARAMETERS, MAX_LISTED_MODELS
from .model.allowance import check_heterogeneity, is_untestable
from .model.identification import check_propriety
from .model.model import Model
from .model.priors.adaptive import AdaptivePrior, check_prior
from .model.priors.invariant import TermPrior
from .model.priors.normal import WrittenInPyMC
from .model.rivals import is_loose
from .model.spaces.scope import NARROW, affordable_order, listed_space, named_space
from .model.spaces.space import ModelPrior, Space
from .model.working import under_design
from .multilevel.averaging import TARGET_MCSE, average_areas, obstacle
from .pairwise.averaging import Simulation, Unsuited
from .randomness import generator
from .table.table import Table, check_table
from .terms.basis import check_parameters
from .workers import check_cores, one_blas_thread

METHODS = ("auto", "bridge", "jump", "laplace", "bic", "simulated", "multilevel")
ESTIMATES = ("auto", "pairs", "mixture")

_SCREENING_EFFORT = 1e9  # that "auto" may spend to learn how many models matter
_MOST_CONTENDERS = 16  # models, beyond which jumping is quicker than bridging each
_MOST_BRIDGED = 200  # parameters, likewise
_TARGET_MCSE = 0.01
# Of an indicator, for each draw that is kept:
_VARIANCES = {"jump": 0.5, "simulated": 1.0, "multilevel": 0.5}
_MOST_EXACT_CELLS = 2**18  # beyond which "auto" simulates, if it can
_SPARSE, _LONG_JUMP = 16, 2.5e7  # the same for cells to a unit, with cells times parameters
_SECOND_SHARE, _SLIGHT_EFFORT = 1 / 3, 2e9  # what estimates may add to the effort of a jump
_LOOSER = 3  # the target of a chain that gives only estimates, which carry errors of their own


@one_blas_thread()
def average(
    table: Table,
    space: Any = "hierarchical",
    *,
    keep: str | None = None,
    max_order: int | None = None,
    prior: TermPrior | None = None,
    model_prior: ModelPrior = "learned",
    estimates: str = "auto",
    heterogeneity: float | str = "auto",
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
    table
        The counts and their design.
    space
        "hierarchical", "graphical", "decomposable", "all", a list of formulas, or a mapping from
        name to `pm.Model`.
    keep
        A formula of terms that every model has.
    max_order
        The most factors in a term. By default a large table leaves out its highest orders, and
        `posterior.attrs["max_order"]` then says where it stopped.
    prior
        The prior on the terms, if not the default.
    model_prior
        "learned", which lets the data set the rate at which terms enter; the probability of each
        optional term given its parents, or of each edge; "uniform"; or a function from a set of
        term labels to a log weight.
    estimates
        "pairs" draws from the models that hold every pair of factors, so that no estimate is
        pulled to "no association". "mixture" draws from all the models.
        "auto" is "pairs" for the hierarchical space under the default `model_prior`, unless you ask
        for "simulated" or there are over 262,144 cells.
        The probabilities of models are the same either way.
    heterogeneity
        The allowance in unobserved cells for unequal catchability, and for the term that no data
        can test: 1 is the usual one, 2 doubles it on the log scale, and 0 makes none. "auto" is 1
        for capture lists, and wherever a term cannot be identified. It is 0 if you list the models,
        or give a `NormalPrior` or a `ScaledPrior`.
    method
        "bridge" and "jump" are exact, and "auto" picks the quicker. "laplace" and "bic"
        approximate the model probabilities. "simulated" weighs the two-way terms without listing
        the cells. "auto" picks it above 262,144 of them, and for a sparse table where "jump" would
        take about a minute or more. "multilevel" serves one nominal factor of 30 levels or more,
        such as small areas, and "auto" picks it where it can.
    draws, chains
        How many draws to keep from each chain: by default 2,000, or for "jump" as many as
        `target_mcse` needs. A jump run is thinned to that many, however long it goes on. Where
        the draws of "pairs" would add much to the time, the default falls to as few as 250.
    cores, executor
        How many threads to use, by default one for each core; or a `concurrent.futures.Executor`
        or a Dask client in their place. Neither changes the draws.
    random_seed
        An integer or a NumPy Generator.
    progressbar
        Whether a long run shows its progress.
    target_mcse
        The standard error that the probabilities should reach: by default 0.01, or what the given
        `draws` of a jump run can reach. A large "simulated" run aims at 0.02, or at up to 0.05.
        "multilevel" aims at 0.02.
    max_sweeps
        The budget of each jump chain. The default is some minutes' work, or 2,000,000 sweeps.

    Returns
    -------
    xarray.DataTree
        `posterior` has `pi`, `beta` and the coordinate `included`. `models` weighs each model.
        After "simulated" there is no `pi`: ask `probabilities` for a margin. With "pairs", the
        group `mixture` has `beta` and `included` from all the models.

    Notes
    -----
    Without `max_order`, pairs are always weighed, triples while all the terms have at most 2,500
    parameters, and higher orders while they have at most 512. For the spaces of graphs both figures
    are 5,000.

    Ctrl-C, or interrupting the kernel, stops a jump run with a warning and the draws so far. During
    warm-up, or under any other method, there is nothing to return and it raises
    `KeyboardInterrupt`. A single jump chain is checked against a second.

    `posterior.attrs` has the `method`, the kind of `estimates`, whether the run `converged`, and
    for a jump run its `sweeps` and `jump_acceptance_rate`. `models` also has each term's
    `prior_inclusion`, and the prior on models, as a sample past 10,000 of them. Past 2¹⁸ draws
    times cells, only the first draws of each chain get a replicated table.

    Examples
    --------
    >>> idata = ll.average(ll.Table([[30, 20], [10, 45]]), random_seed=1)
    >>> float(ll.inclusion_probabilities(idata).loc["A:B", "probability"].round(1))
    1.0
    """
    check_table(table, listed=False)
    if table.cells.grid.random_offset:
        raise ValueError(
            "The table's offset is a PyMC variable, which needs a pm.Model. Use ll.poisson_model "
            "and ll.sample, and compare models by ll.bayes_factor or ll.loo."
        )
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if estimates not in ESTIMATES:
        raise unknown("estimates", estimates, ESTIMATES)
    if estimates == "pairs" and not (isinstance(space, str) and space in ("hierarchical", "all")):
        raise ValueError(
            "estimates='pairs' needs space='hierarchical' or 'all', which can hold every pair and "
            "still average over the higher terms. Leave estimates= out."
        )
    if not isinstance(space, str) and (keep is not None or max_order is not None):
        raise ValueError("keep= and max_order= shape a named space. Write them into your formulas.")
    check_heterogeneity(heterogeneity, table.cells)
    check_count(chains, "chains")
    if max_sweeps is not None:
        check_count(max_sweeps, "max_sweeps", 10)
    rng, cores = generator(random_seed), check_cores(cores)

    def plan(method: str, default: float = _TARGET_MCSE) -> Run:
        kept, goal = _precision(method, draws, chains, target_mcse, default)
        return Run(kept, chains, goal, max_sweeps, rng, cores, executor, progressbar)

    if method in ("auto", "multilevel"):
        lacking = obstacle(table, space, check_prior(prior), model_prior, max_order)
        if not lacking:
            holds = estimates == "pairs" or (estimates == "auto" and model_prior == "learned")
            run = plan("multilevel", TARGET_MCSE)
            return average_areas(
                table, keep, max_order, check_prior(prior), model_prior, holds, run
            )
        if method == "multilevel":
            raise ValueError(f"method='multilevel' needs {lacking}. Leave method= out.")
    if table.cells.latent:
        if estimates == "pairs":
            raise ValueError("With latent=, the items' pairs are weighed. Leave estimates= out.")
        classes = latent_space(table, space, keep, max_order, model_prior)
        return average_classes(classes, check_prior(prior), method, plan, _weigh)
    if (study := table.cells.study) and (
        method in ("simulated", "bic") or isinstance(space, Mapping)
    ):
        raise ValueError(
            "With outcome=, method= is 'auto', 'bridge', 'jump' or 'laplace', and space= is a name "
            "or a list of formulas."
        )
    if method not in ("auto", "simulated") and not study:
        table.cells.grid.require_cells(
            f"method={method!r}", "Use method='simulated', or fewer factors."
        )
    insisted = not table.cells.grid.listed or method == "simulated"
    usual = isinstance(space, str) and space == "hierarchical" and model_prior == "learned"
    hold_pairs = estimates == "pairs" or (estimates == "auto" and usual and max_order != 1)
    if not study and (insisted or (method == "auto" and _simulates_better(table, max_order))):
        with nullcontext() if insisted else suppress(Unsuited):
            request = Simulation.of(table, space, keep, max_order, check_prior(prior), model_prior)
            run = plan("simulated", request.affordable_mcse)
            check_size(run.chains * run.draws, len(request.prior.mean))
            small = not insisted and table.decomposition.size <= _MOST_EXACT_CELLS
            return request.average(run, estimates == "pairs" or (hold_pairs and small))
    multiple = 0 if heterogeneity == "auto" else float(heterogeneity)
    if isinstance(space, Mapping):
        from .infer.mixture import mix  # only this needs PyMC

        if method not in ("auto", "bridge") or prior is not None:
            raise ValueError("A mapping of models has its own priors, and needs method='bridge'.")
        models, model, outcome = mix(table, space, model_prior, run := plan("bridge"))
        return result(model, Weighed(models, outcome, "bridge", run), None, multiple)

    if isinstance(space, str):
        models = named_space(table, space, keep, max_order, model_prior)
        if heterogeneity == "auto" and isinstance(check_prior(prior), AdaptivePrior):
            multiple = is_untestable(table.cells, models.scope.unidentified)
    else:
        models = listed_space(table, space, model_prior)
    model = Model.of(table, models.scope.terms, check_prior(prior), models.beside_covariates)
    if method == "jump" and not model.predictor.is_linear:
        raise ValueError("Reversible jump does not cover unidiff and rc. Use method='bridge'.")
    _check_prior(models, model)
    model = fitted = under_design(model, models.scope.holding_pairs().held)
    if method == "auto":
        weigh = partial(_weigh, models, method=method, plan=plan)
        fitted, whole, error = condensing(model, weigh, lambda found: found.outcome.parameters)
        whole.outcome.attrs.update({"condensing_error": error} if error else {})
    else:
        whole = _weigh(models, model, method, plan)
    if not hold_pairs or whole.outcome.interrupted:
        return result(model, whole, None, multiple)
    pairs = _hold_pairs(whole, fitted, model_prior, method, plan, hurried=draws is None)
    return result(model, whole, pairs, multiple)


def _simulates_better(table: Table, max_order: int | None) -> bool:
    """Whether the exact chain would pay too much for cells that are nearly all empty.

    Its time goes as cells times parameters. Fuller tables keep it longer, as they can show triples.
    """
    size = table.decomposition.size
    if size > _MOST_EXACT_CELLS:
        return True
    if size < _SPARSE * table.cells.totals.sum() or size**2 < _LONG_JUMP:
        return False
    terms = table.decomposition.terms(max_order or affordable_order(table) or None)
    return size * sum(term.dimension for term in terms) > _LONG_JUMP


def _hold_pairs(
    whole: Weighed,
    model: Model,
    model_prior: ModelPrior,
    method: str,
    plan: Callable[[str], Run],
    hurried: bool,
) -> Weighed:
    """The average over the models that hold every pair. It is `whole` if all its draws do.

    Its sweeps can cost several times as much, since every triple is free to enter. So if it is
    `hurried`, it may keep fewer draws.
    """
    scope = whole.space.scope.holding_pairs()
    if whole.included[:, [term in scope.held for term in scope.terms]].all():
        return whole

    effort = max(_SECOND_SHARE * whole.outcome.effort, _SLIGHT_EFFORT) if hurried else np.inf

    def for_draws(method: str) -> Run:
        goal = whole.run.target_mcse * (_LOOSER if method == "jump" else 1)
        return replace(plan(method), draws=whole.run.draws, target_mcse=goal, wanted_effort=effort)

    if method == "auto" and all(term in scope.held for term in scope.terms):
        method = "laplace"  # nothing reads a lone model's evidence, and its draws are still exact
    return _weigh(type(whole.space)(scope, model_prior), model, method, for_draws)


def _weigh(space: Space, model: Model, method: str, plan: Callable[[str], Run]) -> Weighed:
    """For "auto", bridge where a few small models matter. Else jump, and bridge if that fails."""
    run, listed = plan("bridge" if method == "auto" else method), None
    check_size(run.chains * run.draws, len(model.start))
    if method in ("bridge", "laplace", "bic"):
        return Weighed(space, Enumeration(space, model, run).average(method), method, run)
    count, exact = space.size(effort=5000, most=MAX_LISTED_MODELS)
    screening = count * laplace_effort(model) if exact and count <= MAX_LISTED_MODELS else np.inf
    few = count <= 2 or screening <= _SCREENING_EFFORT
    ridged = model.map_parameters > 0 or (is_loose(model) and not model.cells.latent)
    hard = len(model.start) > _MOST_BRIDGED or (count > 2 and ridged)  # a ridge is far from normal
    jumps_better = count > 1 and hard and len(model.start) <= MAX_JUMP_PARAMETERS
    if method == "auto" and (space.names or (few and not jumps_better)):
        listed = Enumeration(space, model, run)
        if space.names or listed.contenders() <= _MOST_CONTENDERS:
            return Weighed(space, listed.average("bridge"), "bridge", run)
    check_parameters(len(model.start), NARROW, MAX_JUMP_PARAMETERS)
    can_list = method == "auto" and screening < EFFORT
    jumping = plan("jump")
    check_size(jumping.chains * jumping.draws, len(model.start))
    outcome = jump(
        space, model, jumping, min(2e10 + 20 * screening, EFFORT) if can_list else EFFORT
    )
    if outcome.problem and can_list and not outcome.interrupted:
        listed = listed or Enumeration(space, model, run)
        return Weighed(space, listed.average("bridge"), "bridge", run)
    return Weighed(space, outcome, "jump", jumping)


def _precision(
    method: str, draws: int | None, chains: int, target_mcse: float | None, default: float
) -> tuple[int, float]:
    """The draws to keep and the error to reach. A chain's draw is worth less than a new one."""
    if target_mcse is not None and not (
        isinstance(target_mcse, Real) and 1e-4 <= target_mcse < 0.5
    ):
        raise ValueError(f"target_mcse= must be from 0.0001 to below 0.5, not {target_mcse!r}.")
    goal, variance = target_mcse or default, _VARIANCES.get(method)
    if variance is None:
        return 2000 if draws is None else check_count(draws, "draws"), goal
    if draws is None:
        return max(math.ceil(variance / goal**2 / chains), 250), goal
    reachable = math.sqrt(variance / (chains * check_count(draws, "draws", 10)))
    if target_mcse is not None and reachable > target_mcse:
        raise ValueError(
            f"{chains} chains of {draws:,} draws reach a standard error of {reachable:.3g}, not "
            f"{target_mcse}. Leave out draws=."
        )
    return draws, max(goal, reachable)


def _check_prior(space: Space, model: Model) -> None:
    if isinstance(model.prior, WrittenInPyMC):
        raise ValueError(
            "prior= has a PyMC variable, which needs a pm.Model. Use ll.ScaledPrior, or pass the "
            "models themselves: space={name: model}."
        )
    held = {term.label for term in space.scope.held}
    if optional := [term for term in model.flat_terms if term not in held]:
        raise ValueError(
            f"The prior of {listing(optional)} is flat, so the evidence for including it is "
            "arbitrary. Give it a finite variance, or hold it in every model with keep=."
        )
    check_propriety(model)
