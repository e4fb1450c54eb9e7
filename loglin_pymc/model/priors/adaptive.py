"""The default prior, under which each term learns its own scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...arrays import Floats
from ...kernels.compile import routine
from ...kernels.target import HYPERPRIOR
from ...table.table import Table
from ...terms.basis import Basis
from ...terms.term import Term, term_of
from ..parts import Prior, Tensor
from .invariant import TermPrior, check_positive
from .normal import Normal, ScaleMixture

SPREAD = 2.5  # the factor by which a term's scale typically differs from the median
MAIN, HIGHER = 2.0, 0.5  # the medians of a main effect and of a term above a pair, over `scale`
CLASS = 4.0  # the standard deviation of a log odds ratio with a latent factor, over `scale`
ROLES = {"plain": 1.0, "trend": 2.0, "departure": 1 / 3}  # further factors, in an interaction


@dataclass(frozen=True)
class AdaptivePrior(TermPrior):
    """The default: normal priors on the terms, each with a log-normal scale of its own.

    Most real associations are small, a few are huge, and almost none is zero. So each term's scale
    ranges widely, and the data choose it.

    Parameters
    ----------
    scale
        The median of the standard deviation of a pair's log odds ratios. The log odds of a main
        effect get twice it, and the contrasts of a higher term half. With an ordered factor, an
        interaction's trend gets twice its share, and each departure from the trend a third. With a
        latent factor, its log odds ratios get four times it. Those and the main effects are then
        normal, with no scale to learn.

    Examples
    --------
    >>> table = ll.Table([[30, 20], [60, 15]], fixed="A")
    >>> idata = ll.average(table, prior=ll.AdaptivePrior(scale=0.6), random_seed=1)
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        check_positive(self.scale, "scale")

    def resolve(self, table: Table, terms: Sequence[Term]) -> Prior:
        basis, owner = table.decomposition, term_of(terms)
        medians = self.scale * np.array([_multiple(basis, term) for term in terms])
        # The data see a latent factor so dimly that they would let its scales run to extremes.
        latent = table.cells.latent
        of_class = np.array([latent in term.factors and term.order == 2 for term in terms], bool)
        learned = ~of_class & np.array([not latent or term.order > 1 for term in terms], bool)
        medians[of_class] = self.scale * CLASS
        variances = medians**2 * list(map(basis.unit_variance, terms))
        normal, group = Normal.independent(variances[owner]), np.where(learned[owner], owner, -1)
        if latent and not learned.any():
            return normal
        return LogNormalMixture.over(normal, group, 2 * math.log(SPREAD))

    def rescaled(self, scale: float) -> "AdaptivePrior":
        return AdaptivePrior(scale)


def _multiple(basis: Basis, term: Term) -> float:
    if term.order == 1:
        return MAIN if basis.is_held(term) else 1
    return ROLES[basis.role(term)] * (HIGHER if term.order > 2 else 1)


def check_prior(prior: object) -> TermPrior:
    """A user's `prior=`, or the default."""
    if not isinstance(prior, TermPrior | None):
        raise TypeError(
            "prior= takes ll.AdaptivePrior(...), ll.NormalPrior(...) or ll.ScaledPrior(...), not "
            f"{prior!r}."
        )
    return prior or AdaptivePrior()


@routine(HYPERPRIOR)
def _log_normal(sigma: float, log_scale: float) -> tuple[float, float]:
    z = log_scale / sigma
    return -z * z / 2 - math.log(sigma * math.sqrt(2 * math.pi)), -z / sigma


class LogNormalMixture(ScaleMixture):
    """`shape` is the standard deviation of the log of a variance's multiplier."""

    hyperprior = _log_normal

    def declare_scales(self, name: str, dim: str) -> Tensor:
        import pymc as pm

        return pm.LogNormal(name, 0, self.shape, dims=dim)

    def draw_log_scales(self, size: int, count: int, rng: np.random.Generator) -> Floats:
        return self.shape * rng.standard_normal((size, count))
