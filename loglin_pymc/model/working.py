"""A likelihood of an outcome that has the centre and the variance of a survey's estimates.

The weighted likelihood has the right maximum, but its curvature H is not the inverse of the
design's variance H⁻¹ V H⁻¹. Taken at a linear function of β it can have both (Chandler and Bate
2007). Then priors, evidence and samplers need know nothing of the design.

Few clusters cannot estimate a large V. So only the main effects have it whole. Each further term is
made orthogonal to them, and has one design effect of its own, as in Rao and Scott's test.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from ..arrays import Floats
from ..kernels.target import average_derivatives, information, project
from ..terms.term import Term
from ..workers import one_blas_thread
from .likelihoods.responses import Responses
from .model import Model
from .modes import find_mode
from .predictors.regression import Regression, Working
from .priors.normal import Normal

_VAGUE = 25.0  # the variance of a main effect, which keeps the mode finite
_WIDE = 0.25  # that of a further term
_SPARSE = 5  # units, in a direction whose variance is half the design's and half the model's
_MOST_CREDIT = 0.05  # the least design effect, as a share of their mean


@one_blas_thread()
def under_design(model: Model, main: Collection[Term] | None = None) -> Model:
    """By default every term is among the `main` ones. Any other kind of model is left as it is."""
    design, predictor, likelihood = model.cells.design, model.predictor, model.likelihood
    if not (isinstance(predictor, Regression) and isinstance(likelihood, Responses)):
        return model
    if design is None or design.is_plain or not model.terms:
        return model
    first = np.array([main is None or term in main for term in model.terms])[model.term_of]
    own, rest, unit = np.flatnonzero(first), np.flatnonzero(~first), predictor.unit**2
    variances = np.where(first, _VAGUE, _WIDE) / unit
    target, columns = (
        replace(model, prior=Normal.independent(variances)).target,
        np.arange(len(first)),
    )
    centre = np.zeros(len(first))
    centre[own] = find_mode(target, centre[own], columns=own).mode
    gradient, curvature = average_derivatives(target, centre[None])
    matrix = information(target, columns, centre, curvature) + np.diag(1 / variances)
    scores = predictor.scores(gradient, design.weights)

    def effects(scores: Floats, matrix: Floats) -> tuple[Floats, Floats]:
        """Axes on which the information is I, and the design effects among them."""
        units, axes = eigh(matrix / unit)
        axes /= np.sqrt(units * unit)
        white, sparse = scores @ axes, (1 + (units * len(units) / _SPARSE) ** 2) ** -0.5
        # Where units are few, their scores understate the variance, and the model makes that up.
        unseen = np.eye(len(units)) - white.T * design.weights @ white
        return axes, design.covariance(white) + kish * np.outer(sparse, sparse) * unseen

    kish, freedom = design.squares.sum() / design.weights.sum(), min(design.freedom, design.size)
    axes, found = effects(scores[:, own], matrix[np.ix_(own, own)])
    mean, trust = (
        max(np.trace(found) / len(own), _MOST_CREDIT),
        1 - (len(own) / (len(own) + freedom)) ** 2,
    )
    values, turn = np.linalg.eigh(found / mean)
    values = (trust * values.clip(0) + 1 - trust).clip(_MOST_CREDIT)
    narrowing = np.eye(len(first))
    narrowing[np.ix_(own, own)] = axes @ (turn / np.sqrt(values)) @ turn.T @ np.linalg.inv(axes)

    # In the coordinates `mixed` β, the main effects are those of a fit without the other terms.
    slopes, mixed = (
        np.linalg.solve(matrix[np.ix_(own, own)], matrix[np.ix_(own, rest)]),
        np.eye(len(first)),
    )
    mixed[np.ix_(own, rest)] = slopes
    for t in np.unique(model.term_of[rest]):
        at = model.term_of[rest] == t
        left = matrix[np.ix_(rest[at], rest[at])] - matrix[np.ix_(rest[at], own)] @ slopes[:, at]
        effect = np.diag(
            effects(scores[:, rest[at]] - scores[:, own] @ slopes[:, at], left)[1]
        ).mean()
        narrowing[rest[at], rest[at]] = max(effect / mean, min(kish / mean, 1)) ** -0.5
    score = project(target, columns, centre, gradient) - centre / variances
    centre += np.linalg.solve(matrix, score)
    mixing = np.linalg.solve(mixed, narrowing @ mixed)
    working = Working(predictor.products, centre - mixing @ centre, mixing)
    return replace(
        model,
        predictor=replace(predictor, working=working),
        likelihood=replace(likelihood, scale=1 / mean),
    )
