"""The ratio for each step or unit of an ordered factor, averaged over the sample.

In each draw, the log odds or log rates are fitted by a line within every stratum, with the weights
that logistic or Poisson regression would give them. So it is the model's slope where that is common
to the strata, and near the regression's where it is not.
"""

from collections.abc import Sequence

import numpy as np

from ...arrays import Floats
from ...table.cells import Cells
from ..posterior import Posterior
from .contrasts import ROUNDING, Contrast, Versus


class Trend(Contrast):
    """A contrast whose last factor has one entry, its slope."""

    @classmethod
    def along(cls, cells: Cells, factor: str, outcome: Versus | None, adjust: list[str]) -> "Trend":
        """Of the odds of an outcome, or of the rate if there is none."""
        levels = cells.levels[factor]
        values, each = cells.grid.trend(factor), np.arange(len(levels))
        stepped = (np.diff(values) == 1).all() and values.tolist() != levels.tolist()
        per = "per step" if stepped else "per unit"
        slope = Versus(factor, each, each, [per])

        def odds_ratio(logs: Floats, exposure: Floats, versus: Sequence[Versus]) -> Floats:
            events, others = (logs.take(at, axis=1) for at in (versus[0].level, versus[0].base))
            offset = exposure.take(versus[0].level, axis=1) - exposure.take(versus[0].base, axis=1)
            weights = np.exp(-np.logaddexp(-events, -others))
            return _slope(events - others - offset, weights, values)

        def rate_ratio(logs: Floats, exposure: Floats, _: Sequence[Versus]) -> Floats:
            return _slope(logs - exposure, np.exp(logs), values)

        if outcome is None:
            return cls(rate_ratio, [], [slope], [], adjust)
        return cls(odds_ratio, [], [outcome, slope], [], adjust)


def _slope(logs: Floats, weights: Floats, values: Floats) -> Floats:
    """The last axes are the ordered factor, the given level and the stratum."""
    known, x = np.isfinite(logs), values[:, None, None]
    weights, logs = np.where(known, weights, 0), np.where(known, logs, 0)
    x = x - (weights * x).sum(axis=-3, keepdims=True) / (weights.sum(-3, keepdims=True) + 1e-300)
    slope = (weights * x * logs).sum(axis=(-3, -1)) / (weights * x**2).sum(axis=(-3, -1))
    return np.exp(np.where(abs(slope) < ROUNDING, 0, slope))


def ordered_factors(posterior: Posterior) -> list[str]:
    """Those with a linear trend and more than two levels. A cycle's first wave is not a line."""
    parts = {part.label for term in posterior.terms for part in term.parts}
    # A wave has two dimensions, so only a line is in a term of odd dimension.
    odd = {part.label for term in posterior.terms if term.dimension % 2 for part in term.parts}
    return [
        factor
        for factor, levels in posterior.cells.levels.items()
        if len(levels) > 2 and (f"{factor}[1]" in odd or f"{factor}[rest]" in parts)
    ]
