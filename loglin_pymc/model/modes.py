"""The search for the mode of a model whose parameters multiply.

The information is then not the Hessian, so Newton's steps may circle a mode, and there may be
several modes.
"""

import math
from dataclasses import replace
from typing import Any, cast

import numba
import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from ..arrays import Bools, Floats
from ..errors import warn
from ..kernels.compile import kernel
from ..kernels.laplace import ROUNDS, Laplace, add_prior_precision, integrate_scales
from ..kernels.target import Target, curvature_size, evaluate, information, log_prior, project
from ..workers import one_blas_thread
from .model import Model
from .parts import Predictor

_STEPS = 300
_MEMORY = 10  # of the steps that correct the information
_ROUGH = 1e-4  # the log density that a search may leave unclimbed
_RIVAL, _APART = 3, 150  # the log height within which a mode counts, and its squared distance
_FAR = 2.0  # from the centre of an rc term's coordinates, in standard deviations of an angle


def centred(model: Model, damping: float = 0.0) -> Model:
    """The same model, set to start at the best mode that several starts reach.

    A `damping` is for a flat prior, under which the best has the greatest likelihood.
    """
    if model.predictor.is_linear:
        return model
    with one_blas_thread():  # more are slower here, and could change the result
        return _best(model, damping)


def _best(model: Model, damping: float) -> Model:
    width = len(model.term_of)
    nuisance, log_scales = model.start[width:], np.zeros(model.target.prior.scales)
    angles = np.r_[model.predictor.angles, np.zeros(len(nuisance), bool)]
    if len(log_scales) > 1:  # the modes are compared at the scales that one of them suggests
        fit = corrected_laplace(model.target, model.start, damping, _ROUGH)
        model = replace(model, predictor=model.predictor.centred(fit.mode[:width]))
        log_scales = fit.log_scales

    def search(predictor: Predictor) -> tuple[float, Predictor]:
        for _ in range(10):
            target = model.target._replace(predictor=predictor.compiled)
            start = np.r_[predictor.start, nuisance]
            fit = _climb(target, start, log_scales, damping, _ROUGH, angles)
            predictor = predictor.centred(fit.mode[:width])
            if abs(fit.mode[angles]).max(initial=0) < _FAR / 20:
                break
        height = fit.log_likelihood if damping else fit.log_evidence
        return float(np.nan_to_num(height, nan=-np.inf)), predictor

    found = [search(model.predictor)]
    for _ in range(3):  # a better mode suggests attempts of its own
        previous, best = max(found, key=lambda pair: pair[0])
        found += map(search, best.attempts())
        highest, best = max(found, key=lambda pair: pair[0])
        if not highest > previous + 0.1:
            break
    rivals = [] if damping else [other for height, other in found if height > highest - _RIVAL]
    if any(_distance(model, best, other) > _APART for other in rivals):
        warn(
            "The posterior has far-apart modes of similar height, and chains may stay in one. The "
            "data hold more than one pattern of association: give rc another dimension, or use "
            "the whole interaction in place of unidiff."
        )
    return replace(model, predictor=best)


def _distance(model: Model, *predictors: Predictor) -> float:
    """The square of the number of standard errors between the tables at two starts."""
    cells = model.cells
    a, b = (
        replace(model, predictor=each).log_probabilities(each.start[None])[0][0, cells.observed]
        for each in predictors
    )
    return float(cells.totals[cells.stratum[cells.observed]] @ ((np.exp(a) - np.exp(b)) * (a - b)))


def corrected_laplace(target: Target, start: Floats, damping: float, slack: float = 0) -> Laplace:
    """As `laplace`, with steps that settle though the information is not the Hessian."""
    log_scales, volume = np.zeros(target.prior.scales), 0.0
    for _ in range(ROUNDS):
        fit = _climb(target, start, log_scales.copy(), damping, slack, np.zeros(len(start), bool))
        if len(log_scales) == 1 or math.isnan(fit.log_evidence):
            break
        start = fit.mode
        volume, moved = integrate_scales(target.prior, np.arange(len(start)), fit, log_scales)
        if moved < 0.1:
            break
    return fit._replace(log_evidence=fit.log_evidence + volume)


@kernel
def _derivatives(
    target: Target, beta: Floats, log_scales: Floats, damping: float, floor: float
) -> tuple[float, float, Floats, Floats]:
    """The log posterior, the log likelihood, the gradient and, above `floor`, the information."""
    columns, curvature = np.arange(len(beta)), np.empty(curvature_size(target))
    log_likelihood, by_cell = evaluate(target, columns, beta, curvature)
    gradient = project(target, columns, beta, by_cell)
    value = log_likelihood + log_prior(target.prior, columns, beta, log_scales, gradient)
    if not value > floor:
        return value, log_likelihood, gradient, np.empty((0, 0))
    matrix = information(target, columns, beta, curvature)
    add_prior_precision(target.prior, columns, log_scales, damping, matrix)
    return value, log_likelihood, gradient, matrix


def _climb(
    target: Target, beta: Floats, log_scales: Floats, damping: float, slack: float, angles: Bools
) -> Laplace:
    """Fisher's scoring, with L-BFGS updates near the mode. It stops if the `angles` go far."""
    rounding, ridge, log_evidence = 1e-10 + 1e-15 * target.total, 0.0, np.nan
    arguments = target, beta, log_scales, float(damping), -np.inf
    # Numba takes longer to find the types of a target than to do the work, so that is done once.
    derivatives = cast(Any, _derivatives).compile(tuple(map(numba.typeof, arguments)))
    value, log_likelihood, gradient, matrix = derivatives(*arguments)
    history, root = list[tuple[Floats, Floats]](), matrix
    for _ in range(_STEPS if matrix.size else 0):
        root, failed = dpotrf(matrix + ridge * np.eye(len(beta)), lower=True)
        if failed:
            ridge = max(10 * ridge, 1e-12 * target.total)
            continue
        step = dpotrs(root, gradient, lower=True)[0]
        if (decrement := step @ gradient) < rounding + slack:
            volume = len(beta) / 2 * math.log(2 * math.pi) - np.log(np.diag(root)).sum()
            log_evidence = value + volume
            break
        history = history[-_MEMORY:] if decrement < 10 else []
        step = _corrected(root, gradient, history) if history else step
        step /= max(abs(step[angles]).max(initial=0), 1)
        for _ in range(60):
            floor = value + 0.1 * float(step @ gradient) - 100 * rounding
            if (found := derivatives(target, beta + step, log_scales, damping, floor))[0] > floor:
                break
            step /= 2
        else:
            break
        if step @ (change := gradient - found[2]) > 0:
            history.append((step, change))
        beta, ridge, (value, log_likelihood, gradient, matrix) = beta + step, 0.0, found
        if abs(beta[angles]).max(initial=0) > _FAR:
            break
    root, spreads = np.ascontiguousarray(root), np.ones(len(log_scales))
    return Laplace(beta, root, log_scales, spreads, log_likelihood, log_evidence)


def _corrected(root: Floats, gradient: Floats, history: list[tuple[Floats, Floats]]) -> Floats:
    """The inverse of the information, after a BFGS update for each step, times the gradient."""
    if not history:
        return dpotrs(root, gradient, lower=True)[0]
    step, change = history[-1]
    share = step @ gradient / (step @ change)
    rest = _corrected(root, gradient - share * change, history[:-1])
    return rest + step * (share - change @ rest / (step @ change))
