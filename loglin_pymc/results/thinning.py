"""Fewer draws, for summaries that visit every cell of a large table."""

import xarray as xr

from .draws import Draws

_MOST_VALUES = 2**24  # draws times cells
_LEAST_DRAWS = 400


def thinned(idata: xr.DataTree) -> xr.DataTree:
    """The result itself, unless its table is large."""
    draws = Draws.of(idata)
    step = len(draws) // max(_MOST_VALUES // len(draws.cells.counts), _LEAST_DRAWS)
    return idata.isel({list(draws.sizes)[-1]: slice(None, None, step)}) if step > 1 else idata
