"""PyMC models of a table (§2 and §3 of the paper)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from ..arrays import Bools
from ..model.coefficients import CoefficientPrior
from ..model.guess import positive_per_cell
from ..model.priors import Prior, check_prior
from ..model.record import Record
from ..table.cells import Cells, padded_groups
from ..table.table import Table, check_table
from ..terms.basis import check_parameters
from ..terms.design import Design
from ..terms.formula import parse
from ..terms.term import Term
from .propriety import check_propriety
from .stock import attach, seal


def poisson_model(table: Table, formula: str, prior: Prior | None = None) -> pm.Model:
    """The Poisson log-linear model log μ = T β + Cᵀ φ, with a flat prior on φ.

    Its variables are `beta`, `phi`, `mu`, `pi` and `y`, which lists the observed cells with the
    last factor varying fastest. Inside `with pm.Model():` it builds into that model.
    """
    check_table(table)
    with _building() as model:
        _observe_poisson(table.cells, _normal_predictor(table, formula, prior))
    return model


def multinomial_model(table: Table, formula: str, prior: Prior | None = None) -> pm.Model:
    """The product multinomial model, with the same posterior for `pi` as `poisson_model`.

    Its `y` has a row for each stratum, padded with zeros where strata differ in size.
    """
    check_table(table)
    cells = table.cells
    if cells.censored.any():
        raise ValueError(
            "Censored cells hide the total, which a multinomial needs. Use poisson_model."
        )
    with _building() as model:
        pi = _add_pi(cells, _normal_predictor(table, formula, prior))
        layout = cells.observed_by_stratum
        shares = pt.where(layout >= 0, pi.ravel()[pt.constant(layout)], 0)
        model.add_coord("stratum_cell", np.arange(layout.shape[1]))
        pm.Multinomial(
            "y",
            cells.totals,
            shares / shares.sum(axis=1, keepdims=True) if cells.hidden.any() else shares,
            observed=np.where(layout >= 0, cells.counts[layout], 0),
            dims=("stratum", "stratum_cell"),
        )
    return model


def dirichlet_model(table: Table, concentration: Any = 0.5) -> pm.Model:
    """The saturated model with gamma priors on μ, under which π is Dirichlet in each stratum.

    `concentration` is one number, or one for each cell.
    """
    check_table(table)
    cells = table.cells
    if cells.hidden.any() or cells.offset.any():
        raise ValueError(
            "dirichlet_model ties no cell to any other, so it can neither use an offset nor learn "
            "about unobserved or censored cells. Use poisson_model."
        )
    alpha = np.where(cells.possible, positive_per_cell(concentration, cells, "concentration="), 0)
    check_parameters(len(alpha) - len(cells.strata), "Use fewer factors or levels.")
    terms = [term for term in table.decomposition.terms() if not table.is_stratum(term)]
    record = Record.of(cells, table.decomposition, table.decomposition.sort(terms))
    design, live = record.design, np.flatnonzero(cells.possible)
    with _building() as model:
        attach(model, record.to_dataset().assign(prior_concentration=cells.labelled(alpha)))
        model.add_coord("observed_cell", live)
        gamma = pm.Gamma("prior_gamma", alpha[live], 1, dims="observed_cell")
        logits = pt.zeros(len(alpha))[live].set(pt.log(gamma))
        core = (
            design.left
            @ logits[design.cell_order].reshape((design.left.shape[1], -1))
            @ design.right.T
        )
        beta = pm.Deterministic(
            "beta", core[design.left_index, design.right_index], dims="coefficient"
        )
        _observe_poisson(cells, _apply(design, beta))
    return model


@contextmanager
def _building() -> Iterator[pm.Model]:
    """The enclosing model or a new one, which is sealed if the factory is all that it holds."""
    model = pm.Model.get_context(error_if_none=False) or pm.Model()
    if taken := {"beta", "phi", "mu", "pi", "y"} & set(model.named_vars):
        raise ValueError(f"The enclosing model already has {sorted(taken)}, which a factory adds.")
    if model.name:
        raise ValueError("A factory builds into an unnamed pm.Model(), so results can find `pi`.")
    alone = not model.named_vars
    with model:
        yield model
        if alone and not np.isnan(getattr(model.named_vars.get("prior_variance"), "data", 0)).any():
            seal(model)


def _normal_predictor(table: Table, formula: str, prior: Prior | None) -> TensorVariable:
    """Declare β in the current model, and return T β + offset."""
    prior, basis = check_prior(prior), table.decomposition
    terms = [term for term in parse(formula, basis) if not table.is_stratum(term)]
    record = Record.of(table.cells, basis, terms)
    resolved = prior.resolve(table, terms)
    check_propriety(record, resolved)
    attach(pm.modelcontext(None), xr.merge([record.to_dataset(), resolved.to_dataset()]))
    variance = _variance(table, terms, prior, resolved, record)
    eta = _apply(record.design, _coefficients(resolved, variance, record.coefficients))
    return eta + table.cells.offset if table.cells.offset.any() else eta


def _variance(
    table: Table, terms: Sequence[Term], prior: Prior, resolved: CoefficientPrior, record: Record
) -> Any:
    variance: Any = resolved.variance
    if np.isnan(variance).any():
        variance = pt.stack(
            [pt.as_tensor(v).astype("float64") for v in prior.variances(table, terms)]
        )
        variance = variance[record.term_of]
        own = pm.modelcontext(None).free_RVs
        if any(
            v not in own and isinstance(v.owner and v.owner.op, MeasurableOp)
            for v in ancestors([variance], own)
        ):
            raise ValueError(
                "prior= has a random variable that is not in this model. Create it by name, and "
                "call the factory, inside the same `with pm.Model():`."
            )
    if (resolved.group >= 0).any():
        groups, first = np.unique(resolved.group, return_index=True)
        names = [record.terms[t].label for t in record.term_of[first[groups >= 0]]]
        pm.modelcontext(None).add_coord("prior_scaled", names if len(names) > 1 else ["all"])
        scale = pm.InverseGamma(
            "prior_scale", resolved.df / 2, resolved.df / 2, dims="prior_scaled"
        )
        variance = variance * scale[np.maximum(resolved.group, 0)]
    return variance


def _coefficients(prior: CoefficientPrior, variance: Any, labels: list[str]) -> TensorVariable:
    """One variable `beta`, which is assembled from two if only some of it is flat."""

    def normal(name: str, dim: str, where: Bools) -> TensorVariable:
        if (prior.linked < 0).all():
            return pm.Normal(name, prior.mean[where], pt.sqrt(variance[where]), dims=dim)
        covariance = pt.diag(variance[where]) + prior.off_diagonal()[np.ix_(where, where)]
        return pm.MvNormal(name, prior.mean[where], covariance, dims=dim)

    flat = np.isinf(prior.variance)
    if not flat.any():
        return normal("beta", "coefficient", ~flat)
    if flat.all():
        return pm.Flat("beta", dims="coefficient")
    names = np.array(labels)
    pm.modelcontext(None).add_coords(
        {"beta_flat_name": names[flat], "beta_normal_name": names[~flat]}
    )
    parts = [
        pm.Flat("beta_flat", dims="beta_flat_name"),
        normal("beta_normal", "beta_normal_name", ~flat),
    ]
    order = np.argsort(np.argsort(~flat, kind="stable"))
    return pm.Deterministic("beta", pt.concatenate(parts)[order], dims="coefficient")


def _apply(design: Design, beta: TensorVariable) -> TensorVariable:
    """T β, from the two halves of T."""
    core = pt.zeros((len(design.left), len(design.right)))
    core = core[design.left_index, design.right_index].set(beta)
    return (design.left.T @ (core @ design.right)).ravel()[
        pt.constant(np.argsort(design.cell_order))
    ]


def _add_pi(cells: Cells, eta: TensorVariable) -> TensorVariable:
    layout = padded_groups(np.where(cells.possible, cells.stratum, -1), len(cells.strata))
    slot = np.zeros(len(cells.counts), int)
    slot[layout[layout >= 0]] = np.flatnonzero(layout >= 0)
    padded = eta[pt.constant(layout)] + np.where(layout >= 0, 0, -np.inf)
    pi = pt.where(cells.possible, pt.special.softmax(padded, axis=1).ravel()[pt.constant(slot)], 0)
    return pm.Deterministic("pi", pi.reshape(cells.shape), dims=cells.factors)


def _observe_poisson(cells: Cells, eta: TensorVariable) -> None:
    model = pm.modelcontext(None)
    phi = pm.Flat("phi", dims="stratum")
    mu = pt.exp(eta + phi[pt.constant(np.maximum(cells.stratum, 0))])
    mu = pt.where(cells.possible, mu, 0).reshape(cells.shape)
    mu = pm.Deterministic("mu", mu, dims=cells.factors).ravel()
    _add_pi(cells, eta)
    seen, censored = np.flatnonzero(cells.observed), np.flatnonzero(cells.censored)
    model.add_coord("observed_cell", seen)
    pm.Poisson("y", mu[pt.constant(seen)], observed=cells.counts[seen], dims="observed_cell")
    if len(censored):
        model.add_coord("censored_cell", censored)
        bounds = cells.counts[censored]
        bounded = pm.Poisson.dist(mu[censored])
        pm.Censored("y_censored", bounded, lower=bounds, observed=bounds, dims="censored_cell")
