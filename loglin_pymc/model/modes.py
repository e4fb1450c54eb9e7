"""The search for the best of the several modes that a model whose parameters multiply may have."""

from dataclasses import replace

import numpy as np

from ..arrays import Floats
from ..errors import warn
from ..kernels.laplace import ROUNDS, Laplace, compiled_laplace
from ..kernels.target import Target
from ..workers import one_blas_thread
from .model import Model
from .parts import Predictor

_RIVAL, _APART = 3, 150  # the log height within which a mode counts, and its squared distance
_CENTRED = 0.1  # the most that a mode's angles may be, in their standard deviations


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
        fit = summit(model.target, model.start, damping)
        model = replace(model, predictor=model.predictor.centred(fit.mode[:width]))
        log_scales = fit.log_scales

    def search(predictor: Predictor) -> tuple[float, Predictor]:
        for _ in range(10):
            target = model.target._replace(predictor=predictor.compiled)
            start = np.r_[predictor.start, nuisance]
            fit = summit(target, start, damping, log_scales)
            predictor = predictor.centred(fit.mode[:width])
            if abs(fit.mode[angles]).max(initial=0) < _CENTRED:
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


def summit(
    target: Target, start: Floats, damping: float, log_scales: Floats | None = None
) -> Laplace:
    """The mode nearest to `start`, at these scales or else at those that it suggests."""
    rounds = ROUNDS if log_scales is None else 1
    log_scales = np.zeros(target.prior.scales) if log_scales is None else log_scales
    return compiled_laplace(
        target, np.arange(len(start)), start, log_scales, rounds, float(damping)
    )
