"""Maximum likelihood, which BIC needs."""

from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr
from scipy.special import xlogy

from ..arrays import Bools, Ints
from ..kernels.margins import log_sums
from ..kernels.target import Target
from ..model.identification import (
    free_changes,
    gram_within_strata,
    rank,
    vanishing_cells,
    with_flat_prior,
)
from ..model.model import Model
from ..table.cells import Kind
from .nuts import find_mode


@dataclass(frozen=True)
class ClassicalFit:
    """A maximum-likelihood fit.

    Where the estimate does not exist, this is its limit: `boundary` marks the cells fitted as
    zero, and `df_adjusted` leaves out those cells and the parameters that they take with them.
    The deviance is over the observed cells. An unobserved cell is fitted as NaN if they do not
    determine it.
    """

    deviance: float
    df: int
    exists: bool
    df_adjusted: int
    log_likelihood: float
    parameters: int
    fitted: xr.DataArray = field(repr=False)
    boundary: xr.DataArray = field(repr=False)


def damping(target: Target) -> float:
    """Just more than the rounding in the information matrix, which may be singular."""
    return 1e-13 * target.total


def ranks(model: Model, included: Bools) -> Ints:
    """How many parameters the observed cells determine, for the terms in each row."""
    sizes = included.astype(np.int64) @ np.array([term.dimension for term in model.terms], np.int64)
    if model.cells.observed.all():
        return sizes
    gram = gram_within_strata(model, model.cells.observed)
    if rank(gram) == len(gram):
        return sizes
    return np.array([rank(gram[np.ix_(used, used)]) for used in included[:, model.term_of]])


def fit_classically(model: Model) -> ClassicalFit:
    cells, boundary = model.cells, vanishing_cells(model)
    on_face = replace(cells, kind=np.where(boundary, Kind.STRUCTURAL, cells.kind))
    face = with_flat_prior(replace(model, likelihood=replace(model.likelihood, cells=on_face)))
    fit = find_mode(face.target, face.start, damping(face.target))

    estimates = face.named(fit.mode[None])
    log_fit = model.predictor.log_rates(
        estimates["beta"][1], np.where(on_face.possible, cells.offset, -np.inf)
    )
    if "phi" in estimates:
        phi = estimates["phi"][1]
    else:
        phi = np.log(cells.totals) - log_sums(
            log_fit, np.where(cells.observed, cells.stratum, -1), len(cells.strata)
        )
    log_fit += phi[:, np.maximum(cells.stratum, 0)]
    fitted = np.exp(log_fit[0])
    unobserved = np.flatnonzero(cells.kind == Kind.UNOBSERVED)
    if len(unobserved):
        pinned = face.cells.observed | face.cells.censored
        fitted[unobserved[free_changes(model, pinned, unobserved).any(axis=1)]] = np.nan
    used = face.cells.observed
    y, mu = cells.counts[used], fitted[used]

    everything = np.ones((1, len(model.terms)), bool)
    parameters = int(ranks(model, everything)[0])
    remaining = int(ranks(face, everything)[0]) if boundary.any() else parameters
    return ClassicalFit(
        deviance=max(float(2 * (xlogy(y, y / np.maximum(mu, 1e-300)) - y + mu).sum()), 0.0),
        df=int(cells.observed.sum()) - len(cells.strata) - parameters,
        exists=not boundary.any(),
        df_adjusted=int(used.sum()) - len(cells.strata) - remaining,
        log_likelihood=fit.log_likelihood,
        parameters=parameters,
        fitted=cells.labelled(fitted, "fitted"),
        boundary=cells.labelled(boundary, "boundary"),
    )
