"""Refuse tables that are too large, before anything of their size is allocated."""

import math

import pandas as pd

from ..errors import listing
from ..limits import MAX_CELLS, MAX_FACTORS
from .lookalikes import GLANCE, ID_NAME, distinct


def check_shape(shape: dict[str, int], qualifier: str = "") -> None:
    cells = math.prod(shape.values())
    if cells > MAX_CELLS or len(shape) > MAX_FACTORS:
        largest = sorted(shape, key=lambda name: -shape[name])
        size = f"{cells:,}" if cells < 10**30 else f"about 10^{math.log10(cells):.0f}"
        raise ValueError(
            f"The table would have {qualifier}{size} cells in {len(shape):,} factors, and the "
            f"limit is {MAX_CELLS:,} cells in {MAX_FACTORS} factors. Choose fewer with factors=, "
            f"or merge levels. Levels: {listing((f'{n} {shape[n]:,}' for n in largest), 5)}."
        )


def check_factors(columns: dict[str, pd.Series], *, individuals: bool) -> None:
    """Refuse too many columns, and a column that tells rows apart instead of grouping them."""
    rows = len(next(iter(columns.values())))
    shape = {name: distinct(labels.iloc[:GLANCE]) for name, labels in columns.items()}
    seen = min(rows, GLANCE)
    qualifier = "at least " if rows > seen else ""
    check_shape(shape, qualifier)
    for name, levels in shape.items():
        if isinstance(columns[name].dtype, pd.CategoricalDtype):
            continue
        if individuals:
            identifies = levels >= max(10, 0.9 * seen) or levels >= max(100, 0.5 * seen)
        else:  # one factor has a level for each row, and so has a table that is all diagonal
            identifies = levels == seen >= 10 and any(1 < other < seen for other in shape.values())
        if identifies or (ID_NAME.fullmatch(name) and levels == seen > 2 and len(shape) > 1):
            raise ValueError(
                f"Column {name!r} has {levels:,} different values in {seen:,} rows, like an "
                f"identifier or a measurement. The table would have {qualifier}"
                f"{math.prod(shape.values()):,} cells, mostly empty (the limit is {MAX_CELLS:,}). "
                "Leave it out with factors=, or group its values with pd.cut. "
                "If these are its levels, make it a Categorical."
            )
