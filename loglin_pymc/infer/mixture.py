"""Averaging over models that the user built, each sampled and bridged as it stands."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..arrays import Floats, Ints
from ..model.likelihoods.composed import likelihood_of
from ..model.model import Model
from ..model.priors.guess import by_label
from ..model.priors.normal import WrittenInPyMC
from ..model.recognition import Recognised, recognise
from ..model.spaces.space import Listed, ModelPrior, Space
from ..randomness import seeds
from ..table.table import Table
from ..terms.formula import parse
from ..terms.term import Term, term_of
from ..workers import workers
from .comparison import Evidence, estimate
from .evidence.identity import Identity, values_hash
from .outcome import Outcome, Run, mixture, weigh
from .sampling import sample

_ROUNDING = 1e-8  # in a coefficient that is worked out from π


def mix(
    table: Table, models: Mapping[Any, pm.Model], model_prior: ModelPrior, run: Run
) -> tuple[Space, Model, Outcome]:
    if not models:
        raise ValueError("space= is empty: it has 0 models. List some, or use 'hierarchical'.")
    found = {name: recognise(model, f"space[{name!r}]") for name, model in models.items()}
    identities = [Identity.of(model, found[name]) for name, model in models.items()]
    for identity in identities:
        identities[0].check_against(identity)
    if identities[0].values != values_hash(
        likelihood_of(table.cells).statistics or [table.cells.counts]
    ):
        raise ValueError("The models in space= are of another table. Build them from `table`.")
    terms = {
        str(name): _terms(table, str(name), model, found[name]) for name, model in models.items()
    }
    space, whole = _listed(table, terms, model_prior)
    on = space.settings()[0]
    included = space.switches.included(on)

    names = [list(models)[m] for m in on.argmax(axis=1)]
    allowed = [models[name] for name in names]
    parts = [whole.select(row) for row in included]
    tasks = list(enumerate(seeds(run.rng, len(on))))
    options = {"draws": max(run.draws, 2000), "chains": max(run.chains, 4), "cores": run.cores}
    job = allowed, parts, options
    # PyTensor compiles one graph at a time, so here the cores go to each model's chains.
    with workers(job, 1, run.executor, run.progressbar) as pool:
        estimates, fitted = zip(*pool.map(_fit, tasks, "Sampling models"), strict=True)
    # A model written by hand has only the terms that its draws use.
    draws = list(fitted)
    for m, (name, part) in enumerate(zip(names, parts, strict=True)):
        if found[name] is None:
            sizes = abs(draws[m][:, : len(part.term_of)]).max(axis=0)
            used = np.bincount(part.term_of, sizes > _ROUNDING, len(part.terms)) > 0
            terms[str(name)] = set(compress(part.terms, used))
            draws[m] = draws[m][:, part.columns(used)]
    space, whole = _listed(table, terms, model_prior)
    included, log_prior = space.switches.included(on), space.switches.log_weights(on)
    value, error = np.array([[e.value, e.mcse] for e in estimates]).T
    weights = weigh(on, included, log_prior, value, error, np.zeros(len(on), bool))

    def spaced(chosen: Ints, counts: Ints) -> list[Floats]:
        pairs = zip(chosen, counts, strict=True)
        return [
            draws[m][np.linspace(0, len(draws[m]) - 1, count).astype(int)] for m, count in pairs
        ]

    return space, whole, mixture(weights, whole.columns(included), spaced, run)


def _listed(
    table: Table, terms: dict[str, set[Term]], model_prior: ModelPrior
) -> tuple[Space, Model]:
    space = Listed(table, terms, model_prior)
    prior = WrittenInPyMC(np.zeros(len(term_of(space.scope.terms)), bool))
    return space, Model.of(table, space.scope.terms, prior, space.beside_covariates)


def _terms(table: Table, name: str, model: pm.Model, found: Recognised | None) -> set[Term]:
    """A factory model's own terms. A model written by hand may use any, until sampled."""
    basis = table.decomposition
    if found is None:
        if "pi" not in model.named_vars or table.cells.hidden.any():
            raise ValueError(
                f"space[{name!r}] must come from a factory, or have a variable `pi` with the "
                "probability of every cell of a fully observed table."
            )
        return {term for term in basis.terms() if not table.is_stratum(term)}
    if _same_table(table, found.model):
        return {term for own in found.model.terms for term in parse(own.formula, basis)}
    raise ValueError(
        f"space[{name!r}] is a model of another table. Build every model from `table`."
    )


def _same_table(table: Table, model: Model) -> bool:
    ours, theirs = table.cells, model.cells
    return ours.factors == theirs.factors and all(
        np.array_equal(getattr(ours, name), getattr(theirs, name))
        for name in ("shape", "counts", "kind", "stratum", "offset")
    )


def _fit(
    job: tuple[list[pm.Model], list[Model], dict[str, Any]], task: tuple[int, int]
) -> tuple[Evidence, Floats]:
    """A model's evidence, and its draws as coefficients on the table's basis."""
    models, parts, options = job
    model, part, rng = models[task[0]], parts[task[0]], np.random.default_rng(task[1])
    idata, found = sample(model, **options, random_seed=rng, progressbar=False), recognise(model)
    evidence = estimate(model, found, idata, "bridge", rng)
    stacked = idata["posterior"].to_dataset().stack(sample=("chain", "draw"))
    posterior = stacked.transpose("sample", ...)
    if found is not None and "beta" in posterior:
        beta = _from_beta(part, found.model, posterior["beta"].values)
    else:
        beta = _from_pi(part, posterior["pi"])
    nuisance = (posterior[block.name].values for block in part.likelihood.nuisance)
    return evidence, np.hstack([beta, *nuisance])


def _from_beta(part: Model, model: Model, draws: Floats) -> Floats:
    """The coefficients of `part` that give the same tables as these of `model`."""
    ours, theirs, cells = part.predictor, model.predictor, part.cells
    beta, zeros = np.zeros((len(draws), len(part.term_of))), np.zeros(len(cells.counts))
    if model.terms == part.terms:
        beta += ours.restated(theirs, draws)
    for own, row in zip(draws, beta, strict=True):  # add what those coefficients leave over
        rest = theirs.log_rates(own[None], zeros) - ours.log_rates(row[None], zeros)
        row += ours.coefficients(rest[0])
    before, after = model.log_probabilities(draws[:5])[0], part.log_probabilities(beta[:5])[0]
    if not np.allclose(before[:, cells.possible], after[:, cells.possible], atol=1e-4):
        raise ValueError(
            "A model in space= has other covariates or symmetries than the table. Give one "
            "table all the covariates, under different names, and build every model from it."
        )
    return beta


def _from_pi(part: Model, draws: xr.DataArray) -> Floats:
    cells = part.cells
    named = set(draws.dims) == {"sample", *cells.factors}
    pi = by_label(draws, cells, "pi", ("sample",)) if named else draws.values
    if pi.shape[1:] not in (cells.shape, cells.counts.shape) or np.isnan(pi).any():
        raise ValueError(
            f"A model in space= has a `pi` without the table's levels or shape, {cells.shape}."
        )
    logs = (np.log(row.ravel().clip(1e-300)) - cells.offset for row in pi)
    return np.array([part.predictor.coefficients(np.where(cells.possible, x, 0)) for x in logs])
