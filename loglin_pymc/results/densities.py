"""The prior and posterior densities of one coefficient (§7.1 of the paper)."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from ..arrays import Floats
from ..errors import unknown
from ..kernels.counts import log_gamma
from ..model.coefficients import CoefficientPrior
from .draws import Draws, read_group
from .intervals import summarise
from .models import inclusion_probabilities

_LEAST_DRAWS = 20
_PRIOR_DRAWS = 4000


def prior_posterior(idata: xr.DataTree, coefficient: str | None = None) -> pd.DataFrame:
    """The `prior` and `posterior` densities of an entry of `beta`, given that its term is in.

    The default belongs to the term whose inclusion is most in doubt, or else to the last term.
    `prior` is NaN where it is flat. `.attrs` has the term's `inclusion` probability, and the
    posterior's `median`, `lower` and `upper`.
    """
    draws = Draws.of(idata)
    record, names = draws.record, draws.record.coefficients
    if "beta" not in draws.data or not names:
        raise ValueError("This result has no draws of a coefficient. Sample `beta`, with a term.")
    inclusion = inclusion_probabilities(idata)["probability"].to_numpy()[record.term_of]
    if coefficient is None:
        doubt = inclusion * (1 - inclusion) - (inclusion * len(draws) < 2 * _LEAST_DRAWS)
        coefficient = names[np.flatnonzero(doubt == doubt.max())[-1]]
    if coefficient not in names:
        raise unknown("coefficient", coefficient, names)
    column = names.index(coefficient)
    values = draws.rows("beta", ["coefficient"])[:, column]
    if "included" in draws.data:
        values = values[draws.rows("included", ["term"])[:, record.term_of[column]] > 0]
    if len(np.unique(values)) < _LEAST_DRAWS:
        raise ValueError(
            f"Too few draws include {coefficient} to show its density. Sample a model that has it."
        )

    low, high = np.quantile(values, [0.001, 0.999])
    near = np.linspace(low - (high - low) / 4, high + (high - low) / 4, 300)
    far = np.linspace(min(near[0], 0) - (high - low) / 2, max(near[-1], 0) + (high - low) / 2, 200)
    grid = np.unique(np.r_[near, far, 0])
    frame = pd.DataFrame(
        {
            "prior": _prior_density(idata, draws, column, grid),
            "posterior": stats.gaussian_kde(values)(grid),
        },
        pd.Index(grid, name=coefficient),
    )
    frame.attrs = {name: float(value[0]) for name, value in summarise(values[:, None]).items()}
    frame.attrs["inclusion"] = float(inclusion[column]) if "included" in draws.data else None
    return frame


def _prior_density(idata: xr.DataTree, draws: Draws, column: int, grid: Floats) -> Floats:
    data, record = read_group(idata, "constant_data"), draws.record
    if "prior" in idata.children and "beta" in idata["prior"]:
        beta = read_group(idata, "prior")["beta"].sel(coefficient=record.coefficients[column])
        return stats.gaussian_kde(beta.values.ravel())(grid)
    if "prior_concentration" in data:
        live = np.flatnonzero(record.cells.possible)
        shapes = data["prior_concentration"].values.ravel()[live]
        logits = log_gamma(shapes, _PRIOR_DRAWS, np.random.default_rng(0))
        vector = record.design.select(np.array([column])).rows(live)[:, 0]
        return stats.gaussian_kde(logits @ vector)(grid)
    if "prior_variance" not in data or np.isnan(data["prior_variance"][column]):
        raise ValueError(
            "This result does not carry that prior, which was written in PyMC. Add draws of it: "
            "idata['prior'] = ll.sample_prior(model)['prior']."
        )
    prior = CoefficientPrior.from_dataset(data)
    if np.isinf(prior.variance[column]):
        return np.full(len(grid), np.nan)
    family = stats.t(prior.df) if prior.group[column] >= 0 else stats.norm()
    scale = np.sqrt(prior.variance[column])
    return family.pdf((grid - prior.mean[column]) / scale) / scale
