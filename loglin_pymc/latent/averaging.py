"""The average over models that differ in their local dependence."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..infer.averaged import Weighed, result
from ..infer.enumeration import draw_model
from ..infer.jump.rivals import unmixed_classes
from ..infer.outcome import Outcome, Run, Weights
from ..model.latent.answers import Answers
from ..model.latent.predictors import Classes
from ..model.model import Model
from ..model.priors.invariant import TermPrior
from ..model.spaces.scope import listed_space, named_space
from ..model.spaces.space import Hierarchical, ModelPrior, Scope, Space
from ..randomness import seeds
from ..table.table import Table
from ..terms.term import Term

type Plan = Callable[..., Run]  # from a method, and any other default for its error

_TARGET_MCSE = (
    0.025  # by default, as a link can stand in for a class, and chains are slow to see it
)
_MOST_BRIDGED = 64  # models, for "auto" to turn to bridges where the chain over models failed


def independence_terms(table: Table) -> list[Term]:
    """Those of the classes' shares in each group, and of each item within each class."""
    basis, answers, latent = table.decomposition, Answers(table.cells), table.cells.factors[-1]
    sets = [{latent, *answers.groups}, *({latent, item} for item in answers.items)]
    terms = basis.terms(max(map(len, sets)))
    within = (t for t in terms if any(t.factors <= each for each in sets))
    return basis.sort(t for t in within if not table.is_stratum(t))


def latent_space(
    table: Table, space: Any, keep: str | None, max_order: int | None, model_prior: ModelPrior
) -> Space:
    """It holds local independence. A term is left out if the data have no room for it as well."""
    held, cells = independence_terms(table), table.cells
    if isinstance(space, list | tuple) and cells.grid.listed:
        return listed_space(table, space, model_prior)
    if space != "hierarchical" or (not cells.grid.listed and (keep or max_order)):
        raise ValueError(
            "With latent=, space= is 'hierarchical' or a list of formulas. A table of too many "
            "cells to list has only local independence, and takes no space=, keep= or max_order=."
        )
    if not cells.grid.listed:
        return Hierarchical(Scope(table, held, set(held)), model_prior)
    keep = " + ".join([*(term.formula for term in held), *([keep] if keep else [])])
    order = max(max_order or 2, *(term.order for term in held))
    scope = named_space(table, space, keep, order, model_prior).scope
    room = degrees_of_freedom(table) - sum(term.dimension for term in scope.held)
    offered = [t for t in scope.terms if t in scope.held or t.order <= (max_order or 2)]
    dropped = [t for t in offered if t not in scope.held and t.dimension > room]
    for term in offered:  # and so are the terms above it
        if term not in dropped and set(scope.parents(term)) & set(dropped):
            dropped.append(term)
    terms = [term for term in offered if term not in dropped]
    scope = replace(scope, terms=terms, unidentified=[*scope.unidentified, *dropped])
    return Hierarchical(scope, model_prior)


def degrees_of_freedom(table: Table) -> int:
    cells = table.cells
    return int(cells.possible.sum()) // cells.shape[-1] - len(cells.strata)


def average_classes(
    space: Space,
    prior: TermPrior,
    method: str,
    plan: Plan,
    weigh: Callable[[Space, Model, str, Plan], Weighed],
) -> xr.DataTree:
    if method not in ("auto", "bridge", "jump", "laplace"):
        raise ValueError(f"method={method!r} does not cover latent=. Leave method= out.")
    model = Model.of(space.scope.table, space.scope.terms, prior)
    count = space.size(effort=5000, most=_MOST_BRIDGED)[0]
    if count == 1:
        return result(model, _aligned(model, _only(space, model, plan("bridge"))))
    first = method if method != "auto" else "bridge" if space.names else "jump"

    def looser(method: str) -> Run:
        return replace(plan(method), target_mcse=plan(method, _TARGET_MCSE).target_mcse)

    whole = _aligned(model, weigh(space, model, first, looser))
    failed = whole.outcome.problem and not whole.outcome.interrupted
    if failed and method == "auto" and first == "jump" and count <= _MOST_BRIDGED:
        whole = _aligned(model, weigh(space, model, "bridge", looser))
    return result(model, whole)


def _only(space: Space, model: Model, run: Run) -> Weighed:
    """The draws of a space's only model."""
    terms, total = np.ones(len(model.terms), bool), run.chains * run.draws
    parameters = draw_model(model, (terms, total, seeds(run.rng, 1)[0]))
    weights = Weights(space.settings()[0], np.ones(1), np.zeros(1), np.zeros(len(terms)))
    return Weighed(space, Outcome(weights, np.zeros(total, int), parameters, ""), "bridge", run)


def _aligned(model: Model, whole: Weighed) -> Weighed:
    """The chains must also agree on the classes themselves."""
    outcome, predictor, width = whole.outcome, model.predictor, len(model.term_of)
    assert isinstance(predictor, Classes)
    beta = outcome.parameters[:, :width] = predictor.aligned(outcome.parameters[:, :width])
    problem = outcome.problem or unmixed_classes(predictor, beta, whole.run.chains)
    return replace(whole, outcome=replace(outcome, problem=problem))
