"""Maximum likelihood, which BIC needs."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr
from scipy.special import xlogy

from ..arrays import Bools, Ints
from ..kernels.laplace import laplace
from ..kernels.margins import log_rates, log_sums
from ..kernels.posterior import Target
from ..kernels.rank import free_changes, gram_within_strata, rank, vanishing_cells
from ..model.coefficients import CoefficientPrior
from ..model.record import Record
from ..table.cells import Kind
from .chain import no_mode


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
    return 1e-13 * float(target.likelihood.totals.sum())


def ranks(record: Record, included: Bools) -> Ints:
    """How many parameters the observed cells determine, for the model in each row."""
    if record.cells.observed.all():
        return included @ record.dimensions
    gram = gram_within_strata(record.cells, record.design, record.cells.observed)
    if rank(gram) == len(gram):
        return included @ record.dimensions
    return np.array([rank(gram[np.ix_(used, used)]) for used in included[:, record.term_of]])


def fit_classically(record: Record) -> ClassicalFit:
    cells, width = record.cells, len(record.term_of)
    boundary = vanishing_cells(cells, record.design)
    face = replace(
        record, cells=replace(cells, kind=np.where(boundary, Kind.STRUCTURAL, cells.kind))
    )
    target = Target.of(face, CoefficientPrior.flat(width))
    fit = laplace(target, target.columns, target.start(), damping(target))
    if math.isnan(fit.log_evidence):
        raise no_mode()

    offset = np.where(face.cells.possible, cells.offset, -np.inf)
    log_fit = log_rates(target.likelihood.design, fit.mode[None], offset)
    if not face.cells.censored.any():
        seen = log_sums(log_fit, np.where(cells.observed, cells.stratum, -1), len(cells.strata))
        log_fit += (np.log(cells.totals) - seen)[:, np.maximum(cells.stratum, 0)]
    fitted = np.exp(log_fit[0])
    unobserved = np.flatnonzero(cells.kind == Kind.UNOBSERVED)
    if len(unobserved):
        pinned = face.cells.observed | face.cells.censored
        fitted[unobserved[free_changes(cells, record.design, pinned, unobserved).any(axis=1)]] = (
            np.nan
        )
    used = face.cells.observed
    y, mu = cells.counts[used], fitted[used]

    everything = np.ones((1, len(record.terms)), bool)
    parameters = int(ranks(record, everything)[0])
    on_face = int(ranks(face, everything)[0]) if boundary.any() else parameters
    return ClassicalFit(
        deviance=max(float(2 * (xlogy(y, y / np.maximum(mu, 1e-300)) - y + mu).sum()), 0.0),
        df=int(cells.observed.sum()) - len(cells.strata) - parameters,
        exists=not boundary.any(),
        df_adjusted=int(used.sum()) - len(cells.strata) - on_face,
        log_likelihood=fit.log_likelihood,
        parameters=parameters,
        fitted=cells.labelled(fitted, "fitted"),
        boundary=cells.labelled(boundary, "boundary"),
    )
