"""Observed counts beside what the posterior expects of them."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Floats, Seed
from ..kernels.counts import replicate
from ..workers import generator, seeds
from .draws import Draws, check_distinct, factor_names, margin_index
from .intervals import summarise
from .margins import adder, margin_labels
from .thinning import thinned


def fitted_counts(
    idata: xr.DataTree, margin: Any = None, *, random_seed: Seed = 0, progressbar: bool = True
) -> pd.DataFrame:
    """A row for each observed cell, or for the sums of those cells in a `margin`.

    `fitted` is the posterior mean of its mean count, and `lower` to `upper` the interval for that.
    `replicate_lower` to `replicate_upper` is the wider interval for a new count, in which most
    `observed` counts should lie. `residual` is that of Freeman and Tukey, which stays on the
    scale of a standard normal where the counts are small.
    """
    draws = Draws.of(thinned(idata))
    cells, seed = draws.cells, seeds(generator(random_seed), 1)[0]
    margin = factor_names(margin, cells, "margin=") or list(cells.factors)
    check_distinct(margin=margin)
    add = adder(margin_index(cells, margin)[0])
    draws.check_size(add.shape[1])
    stratum = np.where(cells.observed, cells.stratum, -1)
    means, counts = np.empty((2, len(draws), add.shape[1]))

    def predict(log_pi: Floats, rows: slice) -> None:
        rng = np.random.default_rng([seed, rows.start])
        totals, level = draws.scale(log_pi, rows, rng)
        replicates = replicate(cells, log_pi, totals, rng)
        means[rows] = np.exp(np.where(cells.observed, log_pi + level[:, stratum], -np.inf)) @ add
        counts[rows] = replicates @ add

    draws.map(predict, "Replicating", progressbar)
    observed, fitted = (cells.counts * cells.observed) @ add, means.mean(axis=0)
    of_mean, of_count = summarise(means), summarise(counts)
    frame = pd.DataFrame(
        {
            "observed": observed,
            "fitted": fitted,
            "lower": of_mean["lower"],
            "upper": of_mean["upper"],
            "replicate_lower": of_count["lower"],
            "replicate_upper": of_count["upper"],
            "residual": np.sqrt(observed) + np.sqrt(observed + 1) - np.sqrt(4 * fitted + 1),
        },
        margin_labels(cells, margin),
    )
    return frame[cells.observed @ add > 0]
