"""Maximum likelihood, which BIC needs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import orth, solve_triangular
from scipy.linalg.lapack import dpotrf
from scipy.special import chdtrc, fdtrc, stdtr

from ..arrays import Bools, Floats, Ints
from ..kernels.laplace import Laplace
from ..kernels.margins import log_sums
from ..kernels.target import Target
from ..model.coding import readable
from ..model.identification import (
    free_changes,
    gram_within_strata,
    null_space,
    rank,
    vanishing_cells,
    with_flat_prior,
)
from ..model.likelihoods.composed import likelihood_of
from ..model.likelihoods.responses import Responses
from ..model.model import Model
from ..model.modes import find_mode, modes
from ..model.predictors.regression import Regression
from ..model.rivals import is_searched, likeliest
from ..model.sandwich import as_weighted, class_scores, design_of, jacobian
from ..table.cells import Cells, Kind
from ..table.design import Design
from ..table.latent import without_latent
from .regression import Maximum

_MOST_TESTED = 2500  # cells of a survey's table, for a test of its deviance
_RUNAWAY = 100  # the standard error of a coefficient on its way to a limit, as a strength of 0


@dataclass(frozen=True)
class ClassicalFit:
    """A maximum-likelihood fit.

    Where the estimate does not exist, this is its limit: `boundary` marks the cells fitted as
    zero, and `df_adjusted` leaves out those cells and the parameters that they take with them.
    The deviance is over the observed cells. An unobserved cell is fitted as NaN if they do not
    determine it. `p_value` refers the deviance to the chi-squared on `df_adjusted`.
    `coefficients` has the rows of `ll.coefficients`, each with its `estimate`, `standard_error`
    and Wald `p_value`, which are NaN where the estimate is infinite or undetermined.

    A survey's fit solves the weighted score equations, with weights of mean 1. Its standard errors
    are the design's, its Wald tests are on the design's degrees of freedom, and `p_value` is Rao
    and Scott's. That is NaN with missing answers, or above 2,500 cells.
    """

    deviance: float
    df: int
    p_value: float
    exists: bool
    df_adjusted: int
    log_likelihood: float
    parameters: int
    _cells: Cells = field(repr=False)
    _fitted: Floats = field(repr=False)
    _boundary: Bools = field(repr=False)
    _estimates: Callable[[], tuple[pd.DataFrame, bool]] = field(repr=False)

    @cached_property
    def fitted(self) -> xr.DataArray:
        return self._cells.labelled(self._fitted, "fitted")

    @cached_property
    def boundary(self) -> xr.DataArray:
        return self._cells.labelled(self._boundary, "boundary")

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        return self._estimates()[0]


def damping(target: Target) -> float:
    """Just more than the rounding in the information matrix, which may be singular."""
    return 1e-13 * target.total


def ranks(model: Model, included: Bools) -> Ints:
    """How many parameters the observed cells determine, for the terms in each row."""
    sizes = included.astype(np.int64) @ np.array([term.dimension for term in model.terms], np.int64)
    if model.cells.study or (model.cells.observed.all() and model.predictor.is_orthonormal):
        return sizes
    gram = gram_within_strata(model, model.cells.observed)
    if rank(gram) == len(gram):
        return sizes
    return np.array([rank(gram[np.ix_(used, used)]) for used in included[:, model.term_of]])


def _maximum(model: Model) -> tuple[Model, Laplace]:
    """The model under a flat prior, and its best fit. Products may be on their way to a limit."""
    model = with_flat_prior(model)
    if is_searched(model):
        return model, likeliest(model, damping(model.target))
    if model.predictor.is_linear:
        return model, find_mode(model.target, model.start, damping(model.target))
    (best,) = modes(model, ridge := damping(model.target))
    target = model.target._replace(predictor=best.predictor.compiled)
    return best, find_mode(target, best.start, ridge, compiled=True, required=False)


def greatest_log_likelihood(model: Model) -> float:
    """Over β. Nuisance parameters that have a prior pay it, or they would stand in for terms."""
    model, fit = _maximum(model)
    return fit.log_likelihood - float(model.target.prior.precision @ fit.mode**2) / 2


def _probabilities(model: Model, fit: Laplace) -> Floats:
    return np.exp(model.log_probabilities(fit.mode[None, : len(model.term_of)])[0][0])


def _boundary(model: Model) -> Bools:
    """The cells fitted as zero. If the likelihood is not concave, only the fit can tell."""
    if model.likelihood.is_concave:
        return vanishing_cells(model)
    return model.cells.possible & (_probabilities(*_maximum(model)) * model.likelihood.size < 1e-6)


def _on_face(model: Model, boundary: Bools) -> Model:
    return replace(model, likelihood=model.likelihood.on(model.cells.within(~boundary)))


def fit_classically(model: Model) -> ClassicalFit:
    if isinstance(model.predictor, Regression) and isinstance(model.likelihood, Responses):
        return _fit_outcome(model, Maximum.of(model.predictor, model.likelihood))
    if model.cells.observations.mechanism:
        raise ValueError(
            "maximum_likelihood does not take misclassified= or NotAtRandom. Use ll.sample and "
            "ll.coefficients, with a wide prior such as ll.NormalPrior()."
        )
    model.cells.grid.require_cells("Maximum likelihood", "Choose fewer with factors=.")
    model = as_weighted(model)
    if model.cells.partial and not without_latent(model.cells).counts.any():
        raise ValueError(
            "No unit has every answer, so there is no saturated fit for a deviance. Use ll.sample, "
            "or choose factors= that some units gave together."
        )
    if model.cells.latent:
        return _fit_classes(model)
    if model.predictor.is_linear:
        face, fit = _maximum(_on_face(model, boundary := _boundary(model)))
    else:
        (model, fit), cells = _maximum(model), model.cells
        means = _probabilities(model, fit) * cells.totals[np.maximum(cells.stratum, 0)]
        face = _on_face(model, boundary := cells.observed & (cells.counts == 0) & (means < 1e-5))
    cells, on_face = model.cells, face.cells

    estimates = face.named(fit.mode[None])
    log_fit = face.predictor.log_rates(
        estimates["beta"][1], np.where(on_face.possible, cells.offset, -np.inf)
    )
    if "phi" in estimates:
        phi = estimates["phi"][1]
    else:
        phi = np.log(cells.stratum_sizes) - log_sums(
            log_fit, np.where(cells.observed, cells.stratum, -1), len(cells.strata)
        )
    log_fit += phi[:, np.maximum(cells.stratum, 0)]
    fitted = np.exp(log_fit[0])
    unobserved = np.flatnonzero(cells.kind == Kind.UNOBSERVED)
    if len(unobserved):
        pinned = face.cells.observed | face.cells.censored
        fitted[unobserved[free_changes(model, pinned, unobserved).any(axis=1)]] = np.nan
    used = face.cells.observed

    everything = np.ones((1, len(model.terms)), bool)
    precise = not model.predictor.is_linear and _all_precise(fit, damping(model.target))
    if precise and not (cells.partial or cells.censored.any() or boundary.any()):
        parameters = remaining = len(model.term_of)
    else:
        parameters = int(ranks(model, everything)[0])
        remaining = int(ranks(face, everything)[0]) if boundary.any() else parameters
    deviance = max(face.likelihood.deviance(fitted), 0.0)
    df_adjusted = int(used.sum()) - len(cells.strata) - remaining
    p_value = float(chdtrc(df_adjusted, deviance)) if df_adjusted > 0 else np.nan
    if (design := design_of(face)) and df_adjusted > 0:
        p_value = rao_scott(face, design, estimates["beta"][1][0], deviance)
    estimates_of = partial(_coefficients, face, fit.mode, fit.root)  # which can take longest
    finite = model.predictor.is_linear or precise or estimates_of()[1]
    return ClassicalFit(
        deviance=deviance,
        df=int(cells.observed.sum()) - len(cells.strata) - parameters,
        p_value=p_value,
        exists=finite and not (boundary.any() or np.isnan(fit.log_evidence)),
        df_adjusted=df_adjusted,
        log_likelihood=fit.log_likelihood,
        parameters=parameters,
        _estimates=estimates_of,
        _cells=cells,
        _fitted=fitted,
        _boundary=boundary,
    )


def _fit_outcome(model: Model, fit: Maximum) -> ClassicalFit:
    """The deviance is against a fit of each pattern of factors, or with numbers of each unit."""
    cells, (saturated, free), design = model.cells, fit.likelihood.saturated, model.cells.design
    labels, matrix = readable(cells, model.terms, model.predictor)
    estimate, error = fit.of_rows(matrix)
    p_value = 2 * stdtr(design.freedom if design else np.inf, -abs(estimate / error))
    columns = {"estimate": estimate, "standard_error": error, "p_value": p_value}
    frame = pd.DataFrame(columns, pd.Index(labels, name="coefficient"))
    deviance, df, fitted = (
        max(2 * (saturated - fit.log_likelihood), 0.0),
        free - fit.parameters,
        fit.means,
    )
    testable = df > 0 and cells.simple and cells.totals.sum() >= 5 * free
    return ClassicalFit(
        deviance=deviance,
        df=df,
        p_value=float(chdtrc(df, deviance)) if testable else np.nan,
        exists=fit.exists,
        df_adjusted=df,
        log_likelihood=fit.log_likelihood,
        parameters=fit.parameters,
        _estimates=lambda: (frame, fit.exists),
        _cells=cells,
        _fitted=fitted,
        _boundary=(fitted < 1e-7) & (not fit.exists),
    )


def _fit_classes(model: Model) -> ClassicalFit:
    """Chances of 0 are usual within a class, and by custom take no degrees of freedom with them."""
    (model, fit), seen = _maximum(model), without_latent(model.cells)
    cells, width = model.cells, len(model.term_of)
    fitted = _probabilities(model, fit) * cells.stratum_sizes[np.maximum(cells.stratum, 0)]
    margin = fitted.reshape(-1, cells.shape[-1]).sum(axis=1)
    deviance = max(likelihood_of(seen).deviance(margin), 0.0)
    # The data determine as many parameters as the observed table's Jacobian has rank, anywhere.
    point = np.random.default_rng(0).normal(0, np.sqrt(cells.grid.size / width), width)
    ends = [model.log_probabilities(point + step * np.eye(width))[0] for step in (1e-4, -1e-4)]
    slopes = np.subtract(*np.exp(ends)).reshape(width, len(margin), -1).sum(axis=2)
    parameters = int(np.linalg.matrix_rank(slopes, rtol=1e-7))
    df, boundary = int(seen.observed.sum()) - len(seen.strata) - parameters, fitted < 1e-7
    estimates = _coefficients(model, fit.mode, fit.root)
    return ClassicalFit(
        deviance=deviance,
        df=df,
        p_value=float(chdtrc(df, deviance)) if df > 0 and not design_of(model) else np.nan,
        exists=estimates[1],
        df_adjusted=df,
        log_likelihood=fit.log_likelihood,
        parameters=parameters,
        _estimates=lambda: estimates,
        _cells=cells,
        _fitted=fitted,
        _boundary=boundary & cells.possible & (not estimates[1]),
    )


def rao_scott(model: Model, design: Design, beta: Floats, deviance: float) -> float:
    """The p-value of a weighted deviance, by the F test of Rao and Scott's second order.

    The design effects are the eigenvalues of the covariance of the standardised residuals.
    """
    cells = model.cells
    if cells.partial or cells.grid.size > _MOST_TESTED:
        return np.nan
    live, pi = np.flatnonzero(cells.possible), model.log_probabilities(beta[None])[0][0]
    means = np.exp(pi[live]) * cells.stratum_sizes[cells.stratum[live]]
    roots = np.sqrt(np.where(design.weights[live] > 0, design.weights[live], means))
    fitted = np.c_[
        jacobian(model, beta, np.arange(len(beta))),
        np.eye(len(cells.strata))[cells.stratum.clip(0)],
    ]
    span = orth(fitted[live] * roots[:, None], 1e-7)
    residuals = (np.eye(len(live)) - span @ span.T) / roots[:, None]
    effects = design.covariance(residuals[np.searchsorted(live, design.seen)], exact=True)
    total = max(np.trace(effects), 1e-300)
    freedom = total**2 / max((effects**2).sum(), 1e-300)
    return float(fdtrc(freedom, freedom * design.freedom, deviance / total))


def _all_precise(fit: Laplace, ridge: float) -> bool:
    """A quick proof that the data determine every parameter, and that none runs away."""
    least = (_RUNAWAY**-2 + 1e4 * ridge) * np.eye(len(fit.root))
    return np.isfinite(fit.log_evidence) and not dpotrf(fit.root @ fit.root.T - least)[1]


def _coefficients(model: Model, mode: Floats, root: Floats) -> tuple[pd.DataFrame, bool]:
    """The estimates, and whether those that the cells determine are finite.

    `root` is the Cholesky factor of the information, in β and any nuisance parameters.
    """
    cells = model.cells
    labels, matrix = readable(cells, model.terms, model.predictor)
    padded = np.pad(matrix, [(0, 0), (0, len(mode) - matrix.shape[1])])
    estimate = padded @ mode
    half = solve_triangular(root, padded.T, lower=True)
    error, freedom = np.linalg.norm(half, axis=0), np.inf
    if design := design_of(model):
        scores = class_scores(model, mode, np.arange(len(mode))) @ solve_triangular(root.T, half)
        error, freedom = np.sqrt(design.variances(scores, exact=True)), design.freedom
    p_value = 2 * stdtr(freedom, -abs(estimate / error))
    columns = {"estimate": estimate, "standard_error": error, "p_value": p_value}
    frame = pd.DataFrame(columns, pd.Index(labels, name="coefficient"))
    informative = cells.observed | cells.censored
    if not (informative.all() and model.predictor.is_orthonormal):
        free = matrix @ null_space(gram_within_strata(model, informative))
        frame[np.linalg.norm(free, axis=1) > 1e-6 * np.linalg.norm(matrix, axis=1)] = np.nan
    if model.predictor.is_linear:
        return frame, True
    runaway = frame["standard_error"] > _RUNAWAY * np.linalg.norm(matrix, axis=1)
    frame[runaway] = np.nan
    return frame, not runaway.any()
