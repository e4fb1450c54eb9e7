"""The interval that a call gives. It is passed as a value, since threads share `az.rcParams`."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from arviz_base import rcParams

from ..arrays import Floats

type CiProb = float | Interval | None


@dataclass(frozen=True)
class Interval:
    probability: float
    shortest: bool  # or else equal-tailed

    @classmethod
    def of(cls, ci_prob: CiProb) -> "Interval":
        """What is not given comes from `az.rcParams`."""
        if isinstance(ci_prob, Interval):
            return ci_prob
        if ci_prob is not None and not (isinstance(ci_prob, Real) and 0 < ci_prob < 1):
            raise ValueError(f"ci_prob= takes a probability such as 0.95, not {ci_prob!r}.")
        return cls(float(ci_prob or rcParams["stats.ci_prob"]), rcParams["stats.ci_kind"] == "hdi")

    @property
    def name(self) -> str:
        kind = "highest-density" if self.shortest else "equal-tailed"
        return f"{100 * self.probability:g}% {kind} interval"

    @property
    def short_name(self) -> str:
        return f"{100 * self.probability:g}% interval"

    def bounds(self, rows: np.ndarray, ratios: bool = False) -> dict[str, Floats]:
        """The `median`, `lower` and `upper` of each column.

        Each is a draw, so that a count stays whole and a point mass stays exact. The width
        of an interval of `ratios` is on the log scale, so swapping two levels only inverts it.
        """
        ordered, count = np.sort(rows, axis=0), len(rows)
        span = min(int(self.probability * count), count - 1)
        first = np.full(rows.shape[1], (count - 1 - span) // 2)
        if self.shortest:
            with np.errstate(all="ignore"):
                widths = (np.divide if ratios else np.subtract)(
                    ordered[span:], ordered[: count - span]
                )
            first = np.where(np.isnan(widths), np.inf, widths).argmin(axis=0)
        columns = np.arange(rows.shape[1])
        return {
            "median": ordered[(count - 1) // 2].copy(),
            "lower": ordered[first, columns],
            "upper": ordered[first + span, columns],
        }
