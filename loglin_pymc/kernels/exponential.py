"""The exponential, where most of the likelihood's time would otherwise go."""

import math

import numpy as np

from .compile import inner

_LOG_2 = math.log(2)
_TAYLOR = tuple(1 / math.factorial(k) for k in range(13, -1, -1))


@inner
def exp_nonpositive(x: float) -> float:
    """exp(x) for x ≤ 0, as 2ᵏ exp(r). Unlike the C library's, a loop over it vectorises."""
    clipped = x if x > -708.0 else -708.0
    k = np.floor(clipped * (1 / _LOG_2) + 0.5)
    r, series = clipped - k * _LOG_2, 0.0
    for coefficient in _TAYLOR:
        series = series * r + coefficient
    power = np.int64((np.int32(k) + 1023) << 52).view(np.float64)
    return series * power if x > -708.0 else 0.0
