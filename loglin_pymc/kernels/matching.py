"""The chance that a match to a population record is the right one."""

import math

import numpy as np

from ..arrays import Floats, Ints
from .compile import inner, kernel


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
