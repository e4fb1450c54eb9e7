"""Random tables."""

import numpy as np

from ..arrays import Floats, Ints
from ..table.cells import Cells


def draw_counts(log_weights: Floats, layout: Ints, totals: Ints, rng: np.random.Generator) -> Ints:
    """Deal each total among the cells of its row of `layout`, once for each row of weights.

    The cost does not grow with the totals. Padding comes first in a row, because NumPy leaves
    whatever rounding spares to the last cell.
    """
    shares = np.where(layout >= 0, log_weights[:, layout], -np.inf)
    shares = np.exp(shares - shares.max(axis=2, keepdims=True))
    dealt = rng.multinomial(totals, shares / shares.sum(axis=2, keepdims=True))
    counts = np.zeros(log_weights.shape, np.int64)
    counts[:, layout[layout >= 0]] = dealt[:, layout >= 0]
    return counts


def replicate(cells: Cells, log_pi: Floats, means: Floats, rng: np.random.Generator) -> Ints:
    """New counts for the observed cells. Their total varies, about `means`, if nothing is fixed."""
    if cells.fixed is not None:
        return draw_counts(log_pi, cells.observed_by_stratum, cells.totals, rng)
    seen = np.where(cells.observed, log_pi, -np.inf)
    shares = np.exp(seen - seen.max(axis=1, keepdims=True))
    return rng.poisson(shares * (means / shares.sum(axis=1, keepdims=True)))


def log_gamma(shape: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Rows of logs of gamma variables, which do not underflow however small the shape."""
    sizes = (size, len(shape))
    return np.log(rng.gamma(shape + 1, size=sizes)) - rng.standard_exponential(sizes) / shape
