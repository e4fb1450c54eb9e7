"""Maximum likelihood for a table with `outcome=`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from ..arrays import Floats
from ..kernels.target import average_derivatives, information, project
from ..model.likelihoods.responses import Responses
from ..model.model import Model
from ..model.modes import find_mode
from ..model.predictors.regression import Regression
from ..model.priors.normal import Normal
from ..terms.term import Term

_NONE = 1e-6  # units, which stand for no information
_NUDGE = 1e-4


@dataclass(frozen=True, eq=False)
class Maximum:
    """Where the data are separated, the fit is on its way to a limit."""

    model: Model  # under a flat prior
    predictor: Regression
    likelihood: Responses
    mode: Floats
    log_likelihood: float

    @classmethod
    def of(cls, predictor: Regression, likelihood: Responses) -> "Maximum":
        """A survey's solves the weighted score equations."""
        predictor, likelihood = replace(predictor, working=None), replace(likelihood, scale=1.0)
        count = len(predictor.products)
        prior = Normal.independent(np.full(count, np.inf))
        model = Model([Term((), count)], predictor, likelihood, prior)
        ridge = 1e-13 * model.target.total * predictor.unit**2
        fit = find_mode(model.target, model.start, ridge, required=False)
        return cls(model, predictor, likelihood, fit.mode, fit.log_likelihood)

    def _information(self, beta: Floats) -> Floats:
        target, columns = self.model.target, np.arange(len(beta))
        if self.likelihood.has_exact_curvature:
            return information(target, columns, beta, average_derivatives(target, beta[None])[1])
        steps = _NUDGE / self.predictor.unit * np.eye(len(beta))
        scores = [
            [project(target, columns, at, average_derivatives(target, at[None])[0]) for at in ends]
            for ends in (beta - steps, beta + steps)
        ]
        return np.subtract(scores[0], scores[1]).reshape(steps.shape) / (
            2 * _NUDGE / self.predictor.unit
        )

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        """The root of the covariance, and the directions on which the data hold no information."""
        values, vectors = np.linalg.eigh(self._information(self.mode))
        known = values > _NONE * self.predictor.unit**2
        return vectors[:, known] / np.sqrt(values[known]), vectors[:, ~known]

    @cached_property
    def parameters(self) -> int:
        """How many the predictors could determine, whatever the outcomes."""
        if not self._axes[1].size:
            return len(self.mode)
        values = np.linalg.eigvalsh(self._information(0 * self.mode))
        return int((values > _NONE * self.predictor.unit**2).sum())

    @property
    def exists(self) -> bool:
        return self._axes[0].shape[1] >= self.parameters

    @property
    def means(self) -> Floats:
        """By cell of the outcomes and row: a unit's fitted chance, or its mean number of events."""
        likelihood, size = self.likelihood, len(self.predictor.cell_order)
        eta = self.predictor.log_rates(self.mode[None], np.zeros(size)).reshape(
            -1, self.predictor.count
        )
        if likelihood.study.events is not None:
            return np.exp(eta + likelihood.offset)
        if likelihood.study.sets is not None:
            return np.r_[1 - (cases := likelihood.chances_in_sets(eta)), cases]
        return softmax(np.r_[0 * eta, eta] if len(eta) == 1 else eta, axis=0)

    def of_rows(self, rows: Floats) -> Floats:
        """The estimates and standard errors of some linear combinations, or NaN if they have none.

        A survey's errors are the design's.
        """
        (root, free), design = self._axes, self.likelihood.cells.design
        errors = np.linalg.norm(rows @ root, axis=1)
        if design and not design.is_plain:
            gradient = average_derivatives(self.model.target, self.mode[None])[0]
            scores = self.predictor.scores(gradient, design.weights) @ root @ (rows @ root).T
            errors = np.sqrt(design.variances(scores, exact=True))
        lost = np.linalg.norm(rows @ free, axis=1) > 1e-4 * np.linalg.norm(rows, axis=1)
        return np.where(lost, np.nan, [rows @ self.mode, errors])
