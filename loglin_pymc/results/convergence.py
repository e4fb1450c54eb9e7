"""Whether the run behind a result can be trusted."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from ..kernels.diagnostics import effective_size, r_hat
from .draws import Draws, read_group

_R_HAT, _LEAST_EFFECTIVE = 1.04, 100  # the limits at which `sample` warns


@dataclass(frozen=True)
class Mixing:
    """The worst diagnostics among a single model's variables."""

    r_hat: float
    effective_draws: float
    divergences: int

    @property
    def converged(self) -> bool:
        mixed = self.r_hat <= _R_HAT and self.effective_draws >= _LEAST_EFFECTIVE
        return mixed and not self.divergences


def mixing(idata: xr.DataTree) -> Mixing:
    draws = Draws.of(idata)
    derived = {"pi", "mu"} if "beta" in draws.data else {"mu"}
    worst, fewest = 1.0, float(len(draws))
    for name, variable in draws.data.data_vars.items():
        if name in derived or not set(draws.sizes) <= set(variable.dims):
            continue
        rows = draws.rows(str(name), [str(d) for d in variable.dims if d not in draws.sizes])
        rows = rows[:, np.isfinite(rows).all(axis=0)].astype(float)
        if rows.size:
            rows = np.log(rows) if (rows > 0).all() else rows  # a scale may have no variance
            chains = draws.by_chain(rows - rows[0])  # so that a constant is exactly 0
            worst = r_hat(chains).max(initial=worst)
            fewest = effective_size(chains).min(initial=fewest)
    stats = read_group(idata, "sample_stats") if "sample_stats" in idata.children else xr.Dataset()
    return Mixing(worst, fewest, int(stats["diverging"].sum()) if "diverging" in stats else 0)
