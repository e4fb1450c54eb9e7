"""Disclosure risk: how identifiable the people in the sample are."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints
from ...docstrings import documented
from ...infer.diagnostics import mcse
from ...kernels.compile import inner, kernel
from ...posterior.table import Chunk
from ..posterior import Posterior, Result
from .totals import check_totals


@documented
def disclosure_risk(idata: Result, totals: Any, *, progressbar: bool = True) -> pd.DataFrame:
    """The chance that someone who knows these factors picks out a person in the sample.

    Parameters
    ----------
    totals
        The population's size, as in `predict_population`.

    Returns
    -------
    pandas.DataFrame
        A row for each occupied cell, whose count in the population is Y. `unique` is P(Y = 1), and
        `match` is E(1/Y), the chance that a match on these factors is the right person. Each has
        a standard error. `.attrs["expected_uniques"]`, the sum of `unique`, is the expected number
        of sample uniques that are population uniques.

    Examples
    --------
    >>> idata = ll.average(ll.Table([[1, 20], [60, 15]]), draws=100, random_seed=1)
    >>> ll.disclosure_risk(idata, totals=96)["unique"].tolist()  # the sample is a census
    [1.0, 0.0, 0.0, 0.0]
    """
    posterior = Posterior.of(idata, progressbar=progressbar)
    cells = (table := posterior.every_cell("disclosure_risk")).cells
    if not cells.simple:
        raise ValueError(
            "disclosure_risk needs every record's cell, and the same chance of selection for every "
            "unit of a stratum. It has no method for a survey's design or for missing answers."
        )
    known = check_totals(totals, cells)
    unsampled = known.unsampled(cells.counts)
    occupied = np.flatnonzero(cells.counts)
    group, counts = known.group[occupied], cells.counts[occupied]
    uniques = np.empty(len(posterior))

    def assess(chunk: Chunk) -> Floats:
        shares = np.ascontiguousarray(chunk.log_shares(known.group)[:, occupied])
        values = risks(shares, counts, unsampled[group])
        uniques[chunk.rows] = values[:, 0].sum(axis=1)
        return values

    (unique, match), (unique_mcse, match_mcse) = table.mean(assess, "Assessing risk")
    index = pd.MultiIndex(
        list(cells.levels.values()), np.unravel_index(occupied, cells.shape), names=cells.factors
    )
    frame = pd.DataFrame(
        {
            "count": counts,
            "unique": unique,
            "match": match,
            "unique_mcse": unique_mcse,
            "match_mcse": match_mcse,
        },
        index if len(cells.factors) > 1 else index.get_level_values(0),
    )
    frame.attrs = {
        "expected_uniques": float(uniques.mean()),
        "expected_uniques_mcse": float(mcse(posterior.by_chain(uniques))),
    }
    return frame


@inner
def _mean_reciprocal(y: int, m: float, p: float) -> float:
    """E 1/(y + K) for K ~ Binomial(m, p), which is ₂F₁(−m, 1; y + 1; p) / y."""
    mean = y + m * p
    if m == 0 or p >= 1:
        return 1 / mean
    if mean > 3000:  # by moments, to a relative error of about 1/mean³
        variance = m * p * (1 - p)
        skew, fourth = variance * (1 - 2 * p), 3 * variance**2
        return (1 + (variance - (skew - fourth / mean) / mean) / mean**2) / mean
    if m * p < y:  # the series alternates, and its terms shrink from the start
        term, total, k = 1.0, 0.0, 0
        while abs(term) > 1e-17:
            total += term
            term *= -(m - k) * p / (y + 1 + k)
            k += 1
        return total / y
    value = -math.expm1((m + 1) * math.log1p(-p)) / ((m + 1) * p)
    for count in range(1, y):  # here the recurrence in y damps its errors
        value = (1 - count * (1 - p) * value) / ((m + count + 1) * p)
    return value


@kernel
def risks(log_shares: Floats, counts: Ints, unsampled: Ints) -> Floats:
    """P(Y = 1) and E(1/Y), by draw and cell, where Y − count is Binomial(unsampled, share)."""
    out = np.zeros((len(log_shares), 2, len(counts)))
    for d in range(len(log_shares)):
        for i, y in enumerate(counts):
            m, p = float(unsampled[i]), min(math.exp(log_shares[d, i]), 1.0)
            if y == 1:
                out[d, 0, i] = math.exp(m * math.log1p(-p)) if m else 1.0
            out[d, 1, i] = _mean_reciprocal(y, m, p)
    return out
