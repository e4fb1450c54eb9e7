"""The array types that the layers pass to each other, and what NumPy and SciPy lack for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack
from scipy.special import logsumexp

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Seed = int | np.random.Generator | None


def indicators(groups: Sequence[Ints]) -> csr_array:
    """A column for each group of each grouping."""
    return hstack([csr_array((np.ones(len(g)), (np.arange(len(g)), g))) for g in groups], "csr")


def is_symbolic(value: object) -> bool:
    """Whether it is a PyMC variable, or any other of PyTensor's."""
    return hasattr(value, "owner") and hasattr(value, "type") and hasattr(value, "eval")


def entries_of(variable: Any) -> Ints:
    """The flat position of each entry of such a variable, in its shape."""
    shape = variable.shape.eval(mode="FAST_COMPILE")
    return np.arange(shape.prod()).reshape(shape)


def log_mean_exp(logs: Floats, axis: int = 0) -> Floats:
    return logsumexp(logs, axis=axis) - np.log(logs.shape[axis])
