"""An estimate's design effect: its variance over that from a simple sample of as many units."""

from collections.abc import Sequence
from math import prod

import numpy as np
import xarray as xr

from ...posterior.cells import Reduction, margin_cells, margin_index
from ..posterior import Posterior

DESIGN_EFFECT = "design_effect"
MOST_CELLS = 1024  # of the margin that an estimate is a function of

_STEP = 1e-4


def with_design_effect(
    draws: xr.DataArray, posterior: Posterior, factors: Sequence[str], measure: Reduction
) -> xr.DataArray:
    """A survey's draws, with that as a coordinate. They are the `measure` of these factors' margin.

    The simple sample's variance is by the delta method, at the weighted sample's own shares.
    Student's widening is no part of the design's variance, and is taken out.
    """
    design, size = posterior.cells.design, prod(len(posterior.cells.levels[f]) for f in factors)
    if not design or posterior.cells.study or posterior.group != "posterior" or size > MOST_CELLS:
        return draws
    if posterior.cells.latent in factors:  # of which the sample has no shares
        return draws
    cells = margin_cells(posterior.cells, factors)
    index, shape = margin_index(cells, factors)
    units = cells.observations.by_class[cells.observations.places(index) >= 0].sum()
    means = np.bincount(index, cells.adjusted, size) * units / cells.adjusted.sum()
    scale = np.log if str(draws.name).endswith("ratio") else np.asarray
    with np.errstate(all="ignore"):
        logs = np.log(means) + _STEP * np.eye(size + 1, size, -1)
        values = scale(measure(logs.reshape(-1, *shape))).reshape(size + 1, -1)
        simple = ((values[1:] - values[0]) / _STEP).T ** 2 @ np.where(means > 0, 1 / means, 0)
        own = scale(draws.values).reshape(len(posterior), -1).var(axis=0) / design.widening
        effect = np.where(simple > 1e-20, own / simple, np.nan)
    dims = [dim for dim in draws.dims if dim not in posterior.sizes]
    return draws.assign_coords(
        {DESIGN_EFFECT: (dims, effect.reshape([draws.sizes[d] for d in dims]))}
    )
