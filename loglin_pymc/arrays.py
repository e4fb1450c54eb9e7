"""Names for the array types that the layers pass to each other."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Seed = int | np.random.Generator | None
