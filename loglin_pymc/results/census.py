"""A population's counts in summary, whether predicted from its totals or partly unobserved."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Seed
from ..table.cells import Cells
from .draws import Draws, check_distinct, factor_names, margin_index, read_record
from .intervals import summarise
from .margins import adder, margin_labels
from .population import population_size

_MOST_ROWS = 32


def population_summary(
    idata: xr.DataTree, by: Any = None, *, random_seed: Seed = 0, progressbar: bool = True
) -> pd.DataFrame:
    """The count `observed`, and the population's `median`, `lower` and `upper`, `by` factors.

    After `predict_population`, `by` defaults to as many factors as give a few dozen rows. For a
    table with unobserved cells this summarises `population_size`, by default in one row.
    """
    cells = read_record(idata).cells
    by = factor_names(by, cells, "by=")
    check_distinct(by=by)
    if cells.hidden.any():
        sizes = population_size(idata, by, random_seed=random_seed, progressbar=progressbar)
        rows = sizes.values.reshape(len(Draws.of(idata)), -1)
    else:
        by = by or _few_factors(cells)
        counts = Draws.of(idata, "predictions").rows("population", cells.factors)
        rows = counts @ adder(margin_index(cells, by)[0])
    index = margin_index(cells, by)[0]
    frame = pd.DataFrame(
        {"observed": (cells.counts * cells.observed) @ adder(index), **summarise(rows)},
        margin_labels(cells, by) if by else pd.Index(["all"]),
    )
    return frame[np.bincount(index, cells.possible) > 0]


def _few_factors(cells: Cells) -> list[str]:
    """Fixed factors come last, because their totals were given."""
    chosen = sorted(cells.factors, key=lambda factor: factor in (cells.fixed or ()))
    while len(chosen) > 1 and prod(len(cells.levels[f]) for f in chosen) > _MOST_ROWS:
        chosen.pop()
    return [factor for factor in cells.factors if factor in chosen]
