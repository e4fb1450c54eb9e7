"""Averaging over models that the user built, each sampled and bridged as it stands."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..arrays import Floats
from ..kernels.margins import log_rates
from ..kernels.posterior import column_terms, model_columns
from ..model.guess import by_label
from ..model.record import Record
from ..model.spaces import Listed, ModelPrior
from ..table.table import Table
from ..terms.formula import parse
from ..terms.term import Term
from ..workers import seeds, workers
from .averaged import averaged_result
from .enumeration import imprecision
from .evidence import Evidence, estimate
from .identity import Identity, values_hash
from .outcome import Outcome, Run, allot, scatter, weigh
from .sampling import sample
from .stock import Stock, check_model, read_stock


def mix(
    table: Table,
    models: Mapping[Any, pm.Model],
    model_prior: ModelPrior,
    run: Run,
) -> xr.DataTree:
    if not models:
        raise ValueError("space= is empty: it has 0 models. List some, or use 'hierarchical'.")
    identities = []
    for name, model in models.items():
        check_model(model, f"space[{name!r}]")
        identities.append(Identity.of(model, read_stock(model)))
        identities[0].check_against(identities[-1])
    if identities[0].values != values_hash([table.cells.counts]):
        raise ValueError("The models in space= are of another table. Build them from `table`.")
    terms = {str(name): _terms(table, str(name), model) for name, model in models.items()}
    space = Listed(table, terms, model_prior)
    record = Record.of(table.cells, table.decomposition, space.scope.terms)
    on, log_prior = space.settings()
    included = space.switches.included(on)

    allowed = [list(models.values())[m] for m in on.argmax(axis=1)]
    parts = [record.select(row) for row in included]
    tasks = list(enumerate(seeds(run.rng, len(on))))
    options = {"draws": max(run.draws, 2000), "chains": max(run.chains, 4), "cores": run.cores}
    job = allowed, parts, options
    # PyTensor compiles one graph at a time, so here the cores go to each model's chains.
    with workers(job, 1, run.executor, run.progressbar) as pool:
        estimates, draws = zip(*pool.map(_fit, tasks, "Sampling models"), strict=True)
    value, error = np.array([[e.value, e.mcse] for e in estimates]).T
    weights = weigh(on, included, log_prior, value, error, np.zeros(len(on), bool))

    model = allot(weights.probability, run)
    term_of, dealt = column_terms(record), []
    for m, count in zip(*np.unique(model, return_counts=True), strict=True):
        columns = model_columns(term_of, included[m])
        dealt.append((columns, draws[m][np.linspace(0, len(draws[m]) - 1, count).astype(int)]))
    shape = (run.chains, run.draws, len(record.terms))
    problem = imprecision(weights, run)
    beta = scatter(model, dealt, len(term_of))
    outcome = Outcome(weights, included[model].reshape(shape), beta, {"model": model}, problem)
    return averaged_result(space, record, None, outcome, "bridge", run)


def _terms(table: Table, name: str, model: pm.Model) -> set[Term]:
    """A factory model's own terms. A model written by hand may use any."""
    basis, stock = table.decomposition, read_stock(model)
    if stock is None:
        if "pi" not in model.named_vars or table.cells.hidden.any():
            raise ValueError(
                f"space[{name!r}] must come from a factory, or have a variable `pi` with the "
                "probability of every cell of a fully observed table."
            )
        return {term for term in basis.terms() if not table.is_stratum(term)}
    if _same_table(table, stock):
        return {term for own in stock.record.terms for term in parse(own.label, basis)}
    raise ValueError(
        f"space[{name!r}] is a model of another table. Build every model from `table`."
    )


def _same_table(table: Table, stock: Stock) -> bool:
    ours, theirs = table.cells, stock.record.cells
    return ours.factors == theirs.factors and all(
        np.array_equal(getattr(ours, name), getattr(theirs, name))
        for name in ("shape", "counts", "kind", "stratum", "offset")
    )


def _fit(
    job: tuple[list[pm.Model], list[Record], dict[str, Any]], task: tuple[int, int]
) -> tuple[Evidence, Floats]:
    """A model's evidence, and its draws as coefficients on the table's basis."""
    models, records, options = job
    model, record, rng = models[task[0]], records[task[0]], np.random.default_rng(task[1])
    idata = sample(model, **options, random_seed=rng, progressbar=False)
    evidence, cells, stock = estimate(model, idata, "bridge", rng), record.cells, read_stock(model)
    posterior = (
        idata["posterior"].to_dataset().stack(sample=("chain", "draw")).transpose("sample", ...)
    )
    if stock is not None and "beta" in posterior:
        logits = (
            log_rates(stock.record.design, row[None].copy(), np.zeros(len(cells.counts)))[0]
            for row in posterior["beta"].values
        )
    else:
        named = set(posterior["pi"].dims) == {"sample", *cells.factors}
        pi = (
            by_label(posterior["pi"], cells, "pi", ("sample",)) if named else posterior["pi"].values
        )
        if pi.shape[1:] not in (cells.shape, cells.counts.shape) or np.isnan(pi).any():
            raise ValueError(
                f"A model in space= has a `pi` without the table's levels or shape, {cells.shape}."
            )
        pi = pi.reshape(len(pi), -1)
        logits = (
            np.where(cells.possible, np.log(row.clip(1e-300)) - cells.offset, 0) for row in pi
        )
    beta = np.array([record.design.project(row) for row in logits])
    if cells.censored.any():
        beta = np.c_[beta, posterior["phi"].values * np.sqrt(len(cells.counts))]
    return evidence, beta
