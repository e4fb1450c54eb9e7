"""Medians and credible intervals, of the kind and probability that `az.rcParams` asks for."""

import numpy as np
from arviz_base import rcParams

from ..arrays import Floats


def interval_name() -> str:
    kind = "highest-density" if rcParams["stats.ci_kind"] == "hdi" else "equal-tailed"
    return f"{100 * rcParams['stats.ci_prob']:g}% {kind} interval"


def summarise(rows: np.ndarray) -> dict[str, Floats]:
    """The `median`, `lower` and `upper` of each column.

    Each is one of the draws, so that a count stays whole and a point mass stays exact.
    """
    ordered, count = np.sort(rows, axis=0), len(rows)
    span = min(int(rcParams["stats.ci_prob"] * count), count - 1)
    first = np.full(rows.shape[1], (count - 1 - span) // 2)
    if rcParams["stats.ci_kind"] == "hdi":
        with np.errstate(invalid="ignore"):
            widths = ordered[span:] - ordered[: count - span]
        first = np.where(np.isnan(widths), np.inf, widths).argmin(axis=0)
    columns = np.arange(rows.shape[1])
    return {
        "median": ordered[(count - 1) // 2].copy(),
        "lower": ordered[first, columns],
        "upper": ordered[first + span, columns],
    }
