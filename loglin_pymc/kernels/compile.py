"""The two ways in which kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import register_jitable

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel[F: Callable](function: F) -> F:
    """For a function that Python calls: it releases the GIL, and is cached on disk."""
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # neither the install directory nor the user's cache is writable
        return numba.njit(function, nogil=True, **_OPTIONS)


def inner[F: Callable](function: F) -> F:
    """For a function that only kernels call, which halves the time to compile it."""
    return register_jitable(**_OPTIONS)(function)
