"""The search for a mode, and for the several that a model whose parameters multiply may have."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..arrays import Floats, Ints
from ..kernels.laplace import ROUNDS, Laplace, compiled_laplace, laplace
from ..kernels.target import Target
from ..limits import chunks
from ..workers import one_blas_thread
from .model import Model
from .parts import Predictor

RIVAL, _APART = 6, 150  # the log height within which a mode counts, and its squared distance
_CENTRED = 0.1  # the most that a mode's angles may be, in their standard deviations


def find_mode(
    target: Target,
    start: Floats,
    damping: float = 0.0,
    *,
    columns: Ints | None = None,
    log_scales: Floats | None = None,
    compiled: bool = False,
    required: bool = True,
) -> Laplace:
    """The mode nearest to `start`, at these scales or else at those that it suggests.

    Newton's method is `compiled` if there will be enough steps to repay that. Unless a mode is
    `required`, a search that does not settle returns where it ended, with a log evidence of NaN.
    """
    columns = np.arange(len(start)) if columns is None else columns
    rounds = ROUNDS if log_scales is None else 1
    log_scales = np.zeros(target.prior.scales) if log_scales is None else log_scales
    search = compiled_laplace if compiled else laplace
    fit = search(target, columns, start.copy(), log_scales, rounds, float(damping))
    if required and math.isnan(fit.log_evidence):
        raise no_mode()
    return fit


def no_mode() -> ValueError:
    return ValueError(
        "The posterior's mode cannot be found in double precision: the prior variances and the "
        "counts span too many orders of magnitude. Use a prior with less extreme variances."
    )


def modes(model: Model, damping: float = 0.0) -> list[Model]:
    """The same model, set to start at the best mode found, and then at each far-off rival.

    A `damping` is for a flat prior, under which the best has the greatest likelihood, and no rival.
    """
    if model.predictor.is_linear or model.cells.latent:
        return [model]
    with one_blas_thread():  # more are slower here, and could change the result
        (highest, best), *others = sorted(_searches(model, damping), key=lambda pair: -pair[0])
    found = [replace(model, predictor=best)]
    for height, predictor in others:
        if not damping and height > highest - RIVAL:
            rival = replace(model, predictor=predictor)
            if distances(rival, predictor.start[None], found).min() > _APART:
                found.append(rival)
    return found


def _searches(model: Model, damping: float) -> list[tuple[float, Predictor]]:
    """The log height and the start that each reaches."""
    width = len(model.term_of)
    nuisance, log_scales = model.start[width:], np.zeros(model.target.prior.scales)
    angles = np.r_[model.predictor.angles, np.zeros(len(nuisance), bool)]
    climb = partial(find_mode, damping=damping, compiled=True, required=False)
    if len(log_scales) > 1:  # the modes are compared at the scales that one of them suggests
        fit = climb(model.target, model.start)
        model = replace(model, predictor=model.predictor.centred(fit.mode[:width]))
        log_scales = fit.log_scales

    def search(predictor: Predictor) -> tuple[float, Predictor]:
        for _ in range(10):
            target = model.target._replace(predictor=model.compiled(predictor))
            start = np.r_[predictor.start, nuisance]
            fit = climb(target, start, log_scales=log_scales)
            predictor = predictor.centred(fit.mode[:width])
            if abs(fit.mode[angles]).max(initial=0) < _CENTRED:
                break
        height = fit.log_likelihood if damping else fit.log_evidence
        return float(np.nan_to_num(height, nan=-np.inf)), predictor

    found = [search(model.predictor)]
    for _ in range(3):  # a better mode suggests attempts of its own
        previous, best = max(found, key=lambda pair: pair[0])
        found += map(search, best.attempts())
        if not max(height for height, _ in found) > previous + 0.1:
            break
    return found


def distances(model: Model, beta: Floats, others: Sequence[Model]) -> Floats:
    """The squared standard errors from the table of each row of `beta` to each other's start."""
    seen, out = model.cells.observed, np.empty((len(beta), len(others)))
    totals = model.cells.totals[model.cells.stratum[seen]]
    ends = [each.log_probabilities(each.predictor.start[None])[0][:, seen] for each in others]
    for rows in chunks(len(beta), len(seen)):
        own = model.log_probabilities(beta[rows])[0][:, seen]
        for k, end in enumerate(ends):
            out[rows, k] = ((np.exp(own) - np.exp(end)) * (own - end)) @ totals
    return out
