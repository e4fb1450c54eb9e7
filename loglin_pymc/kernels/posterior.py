"""The unnormalised log posterior of one model, whose integral is the evidence."""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..model.coefficients import CoefficientPrior
from ..model.record import Record
from .compile import kernel
from .likelihood import Likelihood, evaluate, score
from .prior import log_prior
from .triangular import add_multiple, solve, solve_transposed


class Target(NamedTuple):
    """A likelihood and a prior over the same columns."""

    likelihood: Likelihood
    prior: CoefficientPrior

    @classmethod
    def of(cls, record: Record, prior: CoefficientPrior) -> "Target":
        likelihood = Likelihood.of(record.cells, record.design)
        return cls(likelihood, prior.with_flat() if len(likelihood.censored) else prior)

    @property
    def columns(self) -> Ints:
        return self.likelihood.columns

    def select(self, columns: Ints) -> "Target":
        """The target of a smaller model."""
        design = self.likelihood.design.select(columns)
        return Target(self.likelihood._replace(design=design), self.prior.select(columns))

    def start(self) -> Floats:
        """Where to begin the search for the mode."""
        beta, likelihood = np.zeros(len(self.columns)), self.likelihood
        if len(likelihood.censored):
            level = np.log(likelihood.totals[0]) - np.logaddexp.reduce(likelihood.offset)
            beta[-1] = level * np.sqrt(len(likelihood.counts))
        return beta


def model_columns(term_of: Ints, included: Bools) -> Ints:
    """A model's columns. A censored table's constant counts as a last term, which is always in."""
    return np.flatnonzero(np.append(included, True)[term_of])


def column_terms(record: Record) -> Ints:
    """The term of each column of the record's target."""
    return np.append(record.term_of, np.full(int(record.cells.censored.any()), len(record.terms)))


@kernel
def log_densities(target: Target, points: Floats) -> Floats:
    """The log posterior at each row of `points`."""
    columns, unused = np.arange(points.shape[1]), np.zeros(points.shape[1])
    out = np.empty(len(points))
    for i in range(len(points)):
        out[i] = evaluate(target.likelihood, columns, points[i])[0]
        out[i] += log_prior(target.prior, columns, points[i], unused)
    return out


@kernel
def whitened(target: Target, mode: Floats, root: Floats, z: Floats) -> tuple[float, Floats]:
    """The log posterior at β = mode + L⁻ᵀ z, and its gradient in z."""
    size, beta = len(z), z.copy()
    columns = np.arange(size)
    solve_transposed(root, beta, size)
    add_multiple(beta, 1.0, mode, size)
    value, fitted = evaluate(target.likelihood, columns, beta)
    gradient = score(target.likelihood, columns, fitted)
    value += log_prior(target.prior, columns, beta, gradient)
    solve(root, gradient, size)
    return value, gradient
