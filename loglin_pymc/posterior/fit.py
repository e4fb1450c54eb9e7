"""A posterior predictive check, and the discrepancies of a table's cells."""

from dataclasses import dataclass
from math import exp, log, sqrt

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Floats, Ints
from ..kernels.compile import kernel, lean

DISCREPANCIES = ("chi_squared", "deviance", "freeman_tukey")


@dataclass(frozen=True, repr=False)
class FitCheck:
    """`p_values` has a row for each discrepancy. A small `p_value` means that the model misfits.

    `residuals` are the posterior means of (y − μ)/√μ, and `expected` those of μ. Both are NaN in a
    cell with no observed count. After `method="simulated"` they are by margin: its deviance as a
    normal deviate, or 0 if that is negative, and the mean deviance of its replicates.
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


@lean
def _discrepancies(y: float, log_mean: float, root: float) -> tuple[float, float, float]:
    mean = root * root
    if not y:  # as in most cells of a large table
        return mean, 2 * mean, 4 * mean
    deviance = 2 * (mean - y + y * (log(y) - log_mean))
    return (y - mean) ** 2 / mean, deviance, 4 * (sqrt(y) - root) ** 2


@kernel
def compare_counts(
    seen: Ints, log_means: Floats, counts: Floats, replicates: Floats, by_cell: Floats
) -> Floats:
    """By draw: the discrepancies of the counts and a replicate; and residuals, in `by_cell`."""
    totals = np.zeros((len(log_means), 2, len(DISCREPANCIES)))
    for d in range(len(log_means)):
        for i, cell in enumerate(seen):
            log_mean = max(log_means[d, cell], -600.0)
            root = exp(log_mean / 2)
            for k, y in enumerate((counts[d, cell], replicates[d, cell])):
                parts = _discrepancies(y, log_mean, root)
                totals[d, k, 0] += parts[0]
                totals[d, k, 1] += parts[1]
                totals[d, k, 2] += parts[2]
            by_cell[d, 0, i] = counts[d, cell] / root - root
    return totals
