"""Averaging over the models of two-way terms, with simulated rows in the place of the cells."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Floats
from ..errors import listing
from ..infer.averaged import Weighed, models_group, with_models
from ..infer.jump import frequencies
from ..infer.outcome import Outcome, Run
from ..limits import MAX_ITEM_LEVELS
from ..model.parts import Variables
from ..model.priors.invariant import TermPrior
from ..model.priors.normal import Normal
from ..model.spaces.scope import free_terms, named_space
from ..model.spaces.space import Hierarchical, ModelPrior, Space
from ..table.cells import Cells
from ..table.table import Table
from ..table.units import as_rows
from .chains import Chains, Doubling, sweep_effort
from .model import Pairwise, PairwiseModel, Simulated, for_features
from .pseudolikelihood import pseudo_mode
from .rounds import Rounds
from .score import Responses


class Unsuited(ValueError):
    """A request that only the other methods can meet."""

    def __init__(self, what: str, instead: str = "") -> None:
        super().__init__(what, instead)

    def __str__(self) -> str:
        what, instead = self.args
        return (
            f"method='simulated', which serves tables of too many cells, cannot take {what}. "
            f"{instead}{' ' * bool(instead)}The other methods can, on a table of few factors: see "
            "factors=."
        )


@dataclass(frozen=True)
class Simulation:
    """A request, checked."""

    space: Space
    responses: Responses
    prior: Normal

    @classmethod
    def of(
        cls,
        table: Table,
        space: Any,
        keep: str | None,
        max_order: int | None,
        prior: TermPrior,
        model_prior: ModelPrior,
    ) -> "Simulation":
        rows, basis = _rows(table), table.decomposition
        if not (isinstance(space, str) and space == "hierarchical"):
            raise Unsuited(
                "any space= but 'hierarchical'", "Use keep= for the terms that you are sure of."
            )
        if callable(model_prior):
            raise Unsuited("a function as model_prior=")
        kept = [] if keep is None else free_terms(table, keep, "keep=")
        if higher := [term for term in kept if term.order > 2 or term.extra]:
            raise Unsuited(f"{listing(higher)} in keep=", "It weighs only terms of two factors.")
        models = named_space(table, space, keep, 1 if max_order == 1 else 2, model_prior)
        if max_order not in (None, 1, 2):
            raise Unsuited(f"max_order={max_order!r}", "It weighs only terms of two factors.")
        scope = models.scope
        models.scope = replace(scope, max_order=max_order or 2)
        resolved = prior.resolve(table, scope.terms)
        if not isinstance(resolved, Normal) or (
            resolved.flat.any() or resolved.mean.any() or resolved.covariance.size
        ):
            raise Unsuited("a prior that is flat, or has a mean, a covariance or a PyMC variable")
        return cls(
            models,
            Responses(Pairwise.of(basis, scope.terms), rows),
            for_features(resolved, basis.size),
        )

    @property
    def affordable_mcse(self) -> float:
        """The default target: 0.01 for some seconds' work, and up to 0.03 or 0.05 for minutes'."""
        rows = self.responses.rows
        simulating = 2 * rows.effective_size * self.responses.effort
        if self.responses.anyone:  # so that only the missing answers are simulated
            simulating *= len(rows.incomplete) / len(rows.codes)
        sweep = sweep_effort(self.space)
        usual = np.clip(math.sqrt((simulating + 4 * sweep) / 2.5e10), 0.01, 0.02)
        by_terms, by_rows = math.sqrt(sweep / 1.8e10), math.sqrt(simulating / 1e11)
        return round(200 * max(usual, min(by_terms, 0.03), min(by_rows, 0.05))) / 200

    def average(self, run: Run, hold_pairs: bool) -> xr.DataTree:
        """With `hold_pairs`, a second run gives the estimates, from models that hold every pair."""
        predictor, scope = self.responses.predictor, self.space.scope.holding_pairs()
        start = pseudo_mode(predictor, self.responses.rows, 1 / self.prior.variance, run.rng)
        (whole, likelihood), pairs = self._weigh(self.space, start, run), None
        if hold_pairs:
            pairs = whole
            if not whole.included[:, [term in scope.held for term in scope.terms]].all():
                held = Hierarchical(scope, "learned")  # no term is left in question
                pairs, likelihood = self._weigh(held, likelihood.centre, run)
        group, number = models_group(whole, drawn := pairs or whole)
        groups: dict[str, Variables] = {
            "posterior": _variables(drawn),
            "mixture": _variables(whole) if pairs else {},
            "sample_stats": {"model": ((), number)},
        }
        model = PairwiseModel(scope.terms, predictor, likelihood, self.prior)
        return with_models(model.to_dataset(), groups, group, whole, pairs)

    def _weigh(self, space: Space, start: Floats, run: Run) -> tuple[Weighed, Simulated]:
        chains = Chains(space, self.prior, start, run)
        rounds = Rounds(self.responses, chains, start, run)
        failure = rounds.settle()
        final = Doubling(chains, rounds.error, hurried=bool(failure))
        imprecision = "" if final.converge() else final.shortfall()
        kept = np.ix_(np.arange(run.chains), final.rows())
        on, beta = final.kept.on[kept], np.concatenate(final.kept.beta[kept])
        weights, models = frequencies(on, final.included()[: run.chains], space, rounds.error)
        attrs = {
            "sweeps": final.sweeps,
            "rounds": rounds.count,
            "simulated_rows": rounds.simulated,
            "simulation_error": rounds.error,
        }
        outcome = Outcome(weights, models.ravel(), beta, failure or imprecision, attrs)
        return Weighed(space, outcome, "simulated", run), rounds.likelihood(beta)


def _variables(source: Weighed) -> Variables:
    return {
        "beta": (("coefficient",), source.outcome.parameters),
        "included": (("term",), source.included.astype(np.int8)),
    }


def _rows(table: Table) -> Cells:
    cells, basis = table.cells, table.decomposition
    obstacles = {
        "a symmetry of several factors": any(len(block.factors) > 1 for block in basis.blocks),
        "fewer than two factors": sum(size > 1 for size in cells.shape) < 2,
        f"a factor of more than {MAX_ITEM_LEVELS} levels": max(cells.shape) > MAX_ITEM_LEVELS,
        "strata in fixed=": len(cells.strata) > 1 or bool(cells.fixed),
        "structural zeros, or unobserved or censored cells": not cells.observed.all(),
        "an offset or an exposure": cells.has_exposure,
        "misclassified= or NotAtRandom": cells.observations.mechanism is not None,
        "covariates": bool(basis.covariates),
    }
    if found := [name for name, present in obstacles.items() if present]:
        raise Unsuited(found[0])
    return as_rows(cells)
