"""Posterior predictive checks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Floats, Seed
from ..kernels.counts import replicate
from ..kernels.diagnostics import mcse
from ..kernels.discrepancy import DISCREPANCIES, compare
from ..workers import generator, seeds
from .draws import Draws

_MOST_VALUES = 2**27  # draws times cells, beyond which the draws are thinned
_LEAST_DRAWS = 500


@dataclass(frozen=True, repr=False)
class FitCheck:
    """`p_values` has a row for each discrepancy. A small `p_value` means that the model misfits.

    `residuals` are the posterior means of (y − μ)/√μ, and `expected` those of μ. Both are NaN in a
    cell with no observed count.
    """

    p_values: pd.DataFrame
    residuals: xr.DataArray
    expected: xr.DataArray

    def _largest(self) -> pd.DataFrame:
        flat = self.residuals.values.ravel()
        top = np.argsort(-np.nan_to_num(abs(flat), nan=-1), kind="stable")[
            : min(5, np.isfinite(flat).sum())
        ]
        where = zip(self.residuals.dims, np.unravel_index(top, self.residuals.shape), strict=True)
        index = pd.MultiIndex.from_arrays([self.residuals.get_index(dim)[i] for dim, i in where])
        return pd.DataFrame(
            {"expected": self.expected.values.ravel()[top], "residual": flat[top]}, index
        )

    def __repr__(self) -> str:
        return f"{self.p_values.round(3)}\n\nLargest residuals\n{self._largest().round(2)}"


def check_fit(
    idata: xr.DataTree, *, random_seed: Seed = None, progressbar: bool = True
) -> FitCheck:
    """Compare the counts with replicates from the posterior, by three discrepancies.

    Replicates keep the totals that the design fixed, and the structural zeros.
    """
    draws = Draws.of(idata)
    cells, seed = draws.cells, seeds(generator(random_seed), 1)[0]
    step = len(draws) // max(_MOST_VALUES // len(cells.counts), _LEAST_DRAWS)
    if step > 1:
        draws = Draws(
            draws.record, draws.data.isel({list(draws.sizes)[-1]: slice(None, None, step)})
        )
    seen = np.flatnonzero(cells.observed)
    stratum, counts = cells.stratum[seen], cells.counts[seen]
    discrepancies = np.empty((len(draws), 2, len(DISCREPANCIES)))

    def check(log_pi: Floats, rows: slice) -> Floats:
        rng = np.random.default_rng([seed, rows.start])
        means, level = draws.scale(log_pi, rows, rng)
        replicates = replicate(cells, log_pi, means, rng)
        discrepancies[rows], by_cell = compare(log_pi, level, seen, stratum, counts, replicates)
        return by_cell

    by_cell = np.full((2, len(cells.counts)), np.nan)
    by_cell[:, seen] = draws.mean(check, "Replicating", progressbar)[0]
    observed, replicated = discrepancies.transpose(1, 0, 2)
    exceeds = draws.by_chain(replicated >= observed * (1 - 1e-12))
    p_values = pd.DataFrame(
        {
            "p_value": exceeds.mean(axis=(0, 1)),
            "mcse": np.maximum(mcse(exceeds), 1 / len(draws)),
            "observed": observed.mean(axis=0),
            "replicated": replicated.mean(axis=0),
        },
        pd.Index(DISCREPANCIES, name="discrepancy"),
    )
    return FitCheck(
        p_values, cells.labelled(by_cell[0], "residual"), cells.labelled(by_cell[1], "expected")
    )
