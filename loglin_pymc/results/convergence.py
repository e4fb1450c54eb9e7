"""Whether the run behind a result can be trusted."""

from dataclasses import replace

import xarray as xr

from ..kernels.diagnostics import Mixing
from .draws import Draws, read_group


def mixing(idata: xr.DataTree) -> Mixing:
    draws = Draws.of(idata)
    derived = {"pi", "mu"} if "beta" in draws.data else {"mu"}
    variables = (
        draws.by_chain(draws.rows(str(name), [str(d) for d in v.dims if d not in draws.sizes]))
        for name, v in draws.data.data_vars.items()
        if name not in derived and set(draws.sizes) <= set(v.dims)
    )
    stats = read_group(idata, "sample_stats") if "sample_stats" in idata.children else xr.Dataset()
    found = Mixing.of(variables, int(stats["diverging"].sum()) if "diverging" in stats else 0)
    return replace(found, effective_draws=min(found.effective_draws, len(draws)))
