"""Margins as the rows of a DataFrame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ..arrays import Ints
from ..table.cells import Cells


def margin_labels(cells: Cells, factors: Sequence[str]) -> pd.Index:
    """The cells of a margin, in the order of `margin_index`."""
    index = pd.MultiIndex.from_product([cells.levels[f] for f in factors], names=factors)
    return index if len(factors) > 1 else index.get_level_values(0)


def adder(group: Ints) -> csr_array:
    """The matrix that sums a row of cells over each group."""
    return csr_array((np.ones(len(group), np.int64), (np.arange(len(group)), group)))
