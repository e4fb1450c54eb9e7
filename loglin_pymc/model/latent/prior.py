"""The prior of a latent model, which must not tell the classes apart."""

from collections.abc import Sequence

import numpy as np

from ...table.table import Table
from ...terms.term import Term
from ..parts import Prior
from ..priors.invariant import TermPrior
from ..priors.normal import Normal


def latent_prior(table: Table, terms: Sequence[Term], prior: TermPrior | Prior) -> Prior:
    found = prior.resolve(table, terms) if isinstance(prior, TermPrior) else prior
    if (
        not isinstance(found, Normal)
        or found.flat.any()
        or found.mean.any()
        or found.covariance.size
    ):
        raise ValueError(
            "With latent=, the prior must be proper and treat the classes alike. Use "
            "ll.poisson_model or ll.multinomial_model, with a prior= whose variances are finite "
            "numbers and that has no mean= or covariance=."
        )
    if table.cells.grid.listed:
        return found
    return found.stretched(float(table.decomposition.size) ** -0.5, np.ones(len(found.mean), bool))
