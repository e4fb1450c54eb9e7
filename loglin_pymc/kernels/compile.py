"""The two ways in which kernels are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}

# Numba checks a cached function against its own file alone, and not against what it calls.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()[:8]


def kernel[F: Callable](function: F) -> F:
    """For a function that Python calls: it releases the GIL, and is cached on disk."""
    function.__qualname__ += f"_{_VERSION}"  # which names the cache's files
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # neither the install directory nor the user's cache is writable
        return numba.njit(function, nogil=True, **_OPTIONS)


def inner[F: Callable](function: F) -> F:
    """For a function that is compiled only into the kernels that call it, which takes half as long.

    Called from Python it runs as Python, which suits one that spends its time in other kernels.
    """
    return register_jitable(**_OPTIONS)(function)
