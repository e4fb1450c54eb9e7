"""Disclosure risk: how identifiable the people in the sample are."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Floats
from ..kernels.diagnostics import mcse
from ..kernels.margins import log_sums
from ..kernels.matching import risks
from .draws import Draws
from .totals import check_totals


def disclosure_risk(idata: xr.DataTree, totals: Any, *, progressbar: bool = True) -> pd.DataFrame:
    """A row for each occupied cell, where Y is the cell's count in the population.

    `unique` is P(Y = 1), and `match` is E(1/Y), the chance that a match on these factors is the
    right person. Each has a standard error. `.attrs["expected_uniques"]`, the sum of `unique`, is
    the expected number of sample uniques that are population uniques. `totals` is as in
    `predict_population`.
    """
    draws = Draws.of(idata)
    cells = draws.cells
    known = check_totals(totals, cells)
    occupied = np.flatnonzero(cells.counts)
    group, counts = known.group[occupied], cells.counts[occupied]
    uniques = np.empty(len(draws))

    def assess(log_pi: Floats, rows: slice) -> Floats:
        sums = log_sums(log_pi, known.group, len(known.unsampled))
        shares = np.ascontiguousarray(log_pi[:, occupied] - sums[:, group])
        values = risks(shares, counts, known.unsampled[group])
        uniques[rows] = values[:, 0].sum(axis=1)
        return values

    (unique, match), (unique_mcse, match_mcse) = draws.mean(assess, "Assessing risk", progressbar)
    index = pd.MultiIndex(
        list(cells.levels.values()), np.unravel_index(occupied, cells.shape), names=cells.factors
    )
    frame = pd.DataFrame(
        {
            "count": counts,
            "unique": unique,
            "match": match,
            "unique_mcse": unique_mcse,
            "match_mcse": match_mcse,
        },
        index if len(cells.factors) > 1 else index.get_level_values(0),
    )
    frame.attrs = {
        "expected_uniques": float(uniques.mean()),
        "expected_uniques_mcse": float(mcse(draws.by_chain(uniques))),
    }
    return frame
