"""The one way in which kernels are compiled."""

from collections.abc import Callable
from functools import partial

import numba

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_compile = partial(numba.njit, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


def kernel[F: Callable](function: F) -> F:
    """Compile on first use, release the GIL, and cache on disk."""
    try:
        return _compile(cache=True)(function)
    except RuntimeError:  # neither the install directory nor the user's cache is writable
        return _compile()(function)
