"""The result of `average`: its draws, and the probabilities of its models."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from ..arrays import Bools, Floats, Ints
from ..errors import warn
from ..limits import MAX_SANDWICHED
from ..model.allowance import ALLOWANCE, draw_allowance
from ..model.likelihoods.samples import NOISE, WORKING
from ..model.model import Model
from ..model.parts import Variables
from ..model.sandwich import design_draws
from ..model.spaces.space import Space
from .assemble import assemble, cell_variables, check_size, replicates, stores_cells
from .inclusion import bayes_factors, links_of
from .outcome import CHAINS, Outcome, Run


@dataclass(frozen=True)
class Weighed:
    """The outcome on a space, with the method and the plan that gave it."""

    space: Space
    outcome: Outcome
    method: str
    run: Run

    @cached_property
    def has_term(self) -> Bools:
        """By model."""
        return self.space.switches.included(self.outcome.weights.on)

    @cached_property
    def included(self) -> Bools:
        """By draw."""
        return self.has_term[self.outcome.model]

    def bayes_factors(self, sets: list[list[int]], prior: tuple[Bools, Floats] | None) -> Floats:
        weights, listed = self.outcome.weights, self.method not in CHAINS
        draws = np.inf if listed else len(self.outcome.model)
        return bayes_factors(self.space, (weights.on, weights.probability), prior, sets, draws)


def result(
    model: Model, whole: Weighed, pairs: Weighed | None = None, heterogeneity: float = 0
) -> xr.DataTree:
    """The estimates are from `pairs`, if given. `beta` has the terms that some draw includes."""
    drawn, run = pairs or whole, whole.run
    used = whole.included.any(axis=0) | drawn.included.any(axis=0)
    columns = model.columns(used)
    model = model if used.all() else model.with_coefficients_of(used)

    def variables(source: Weighed) -> Variables:
        parameters = source.outcome.parameters
        parameters = parameters if used.all() else parameters.compress(columns, axis=1)
        held = source.included.all(axis=0)
        is_vast = source.method == "multilevel" and held[model.term_of].sum() > MAX_SANDWICHED
        named = model.named(parameters) if is_vast else design_draws(model, parameters, held)
        if heterogeneity:
            check_size(len(parameters), int(model.cells.observations.unobserved.sum()))
            logs = draw_allowance(model.cells, heterogeneity, len(parameters), run.rng)
            named[ALLOWANCE] = ("table_unobserved",), logs
        return named | {"included": (("term",), source.included.astype(np.int8))}

    posterior = variables(drawn)
    models, number = models_group(whole, drawn)
    groups: dict[str, Variables] = {
        "posterior": posterior,
        "mixture": variables(whole) if pairs else {},
        "sample_stats": {k: ((), v) for k, v in ({"model": number} | drawn.outcome.stats).items()},
    }
    if stores_cells(model.cells, len(number)):
        wanted = ("phi", "pi")
        posterior |= cell_variables(model, posterior, wanted, run.rng, run.cores, run.progressbar)
        groups["posterior_predictive"] = replicates(
            model, posterior, run.chains, run.rng, run.cores
        )
    return with_models(model.to_dataset(), groups, models, whole, pairs)


def with_models(
    data: xr.Dataset,
    groups: dict[str, Variables],
    models: xr.Dataset,
    whole: Weighed,
    pairs: Weighed | None = None,
) -> xr.DataTree:
    """The DataTree of an average. Warns if it did not converge."""
    problem = whole.outcome.problem or (pairs or whole).outcome.problem
    attrs = whole.outcome.attrs | {
        "method": whole.method,
        "estimates": "pairs" if pairs else "mixture",
        "converged": int(not problem),
        "models_visited": len(whole.has_term),
        "max_order": whole.space.scope.max_order,
    }
    idata = assemble(data, groups, whole.run.chains, {}, None, **attrs)
    idata["posterior"] = _for_summary(idata["posterior"].to_dataset(), data)
    idata["models"] = models.assign_coords(term=data["term"].values)
    if problem:
        warn(problem)
    return idata


def _for_summary(posterior: xr.Dataset, data: xr.Dataset) -> xr.Dataset:
    """Without variables that never move, on which `az.summary` warns, or that only checks read.

    Those become coordinates, which ArviZ passes over. A term that no draw has leaves `beta`.
    """
    ever = posterior["included"].values.any(axis=(0, 1)).repeat(data["basis_dimension"].values)
    aside = [name for name in ("included", WORKING, NOISE) if name in posterior]
    return (posterior if ever.all() else posterior.isel(coefficient=ever)).set_coords(aside)


def models_group(whole: Weighed, drawn: Weighed) -> tuple[xr.Dataset, Ints]:
    """The group `models`, and the place in it of the model of each draw that is `drawn`.

    A model that only those draws visited is added, with a probability of 0.
    """
    space, weights = whole.space, whole.outcome.weights
    scope, has_term, number = space.scope, whole.has_term, drawn.outcome.model
    if drawn is not whole:
        visited, number = np.unique(number, return_inverse=True)
        place = {row.tobytes(): m for m, row in enumerate(has_term)}
        places = [place.setdefault(row.tobytes(), len(place)) for row in drawn.has_term[visited]]
        new = visited[np.array(places) >= len(has_term)]
        has_term, number = np.r_[has_term, drawn.has_term[new]], np.take(places, number)
    by_model = {"probability": weights.probability, "mcse": weights.mcse, **weights.details}
    added = (0, len(has_term) - len(weights.on))

    prior_on, prior_probability, prior_inclusion = space.prior(whole.run.rng)
    links = links_of(scope.terms)
    sets = [[t] for t in range(len(scope.terms))] + list(links.values())
    factors = whole.bayes_factors(sets, (prior_on, prior_probability))
    if drawn is not whole and drawn.space.switches.are_coins:  # it has parents that `whole` lacked
        untold = np.flatnonzero(np.isnan(factors))
        factors[untold] = drawn.bayes_factors([sets[s] for s in untold], None)
    names = scope.table.factors
    linked = np.array([[name in link for name in names] for link in links], bool)
    models = xr.Dataset(
        {
            **{name: ("model", np.pad(values, added)) for name, values in by_model.items()},
            "has_term": (("model", "term"), has_term),
            "inclusion_mcse": ("term", weights.inclusion_mcse),
            "bayes_factor": ("term", factors[: len(scope.terms)]),
            "link_bayes_factor": ("link", factors[len(scope.terms) :]),
            "link_factors": (("link", "link_factor"), linked.reshape(len(links), len(names))),
            "prior_inclusion": ("term", prior_inclusion),
            "prior_has_term": (("prior_model", "term"), space.switches.included(prior_on)),
            "prior_probability": ("prior_model", prior_probability),
            "optional": ("term", np.array([t not in scope.held for t in scope.terms], bool)),
            "unidentified": (
                "unidentified_term",
                np.array([t.label for t in scope.unidentified], str),
            ),
            "spanned": ("spanned_term", np.array([t.label for t in scope.spanned], str)),
        }
    )
    if space.names is not None:
        models["name"] = ("model", np.array(space.names)[weights.on.argmax(axis=1)])
    return models, number
