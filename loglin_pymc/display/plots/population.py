"""The population behind the sample."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...arrays import Seed
from ...results.census import population_summary
from ...results.intervals import interval_name, summarise
from ...results.population import population_size
from .canvas import BLUE, INK, LITERAL, ORANGE, beside, canvas, cell_names, legend, rows, wrapped

_BINS = 60


def plot_population(
    idata: xr.DataTree,
    by: Any = None,
    *,
    ax: Axes | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Axes:
    """The population's counts `by` factors, or the distribution of its unknown size.

    Its numbers are `population_summary`, and `population_size` for the distribution.
    """
    frame = population_summary(idata, by, random_seed=random_seed, progressbar=progressbar)
    if frame.index.names == [None]:
        sizes = population_size(idata, random_seed=random_seed, progressbar=progressbar)
        ax = _distribution(ax, sizes.values.ravel(), frame["observed"].iloc[0])
    else:
        ax = _counts(ax, frame)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    return ax


def _counts(ax: Axes | None, frame: pd.DataFrame) -> Axes:
    ax = rows(ax, [wrapped(name, 56) for name in cell_names(frame.index)], 8.5)
    y = np.arange(len(frame))
    ax.barh(y, frame["observed"], 0.6, color="0.82")
    ax.hlines(y, frame["lower"], frame["upper"], BLUE, linewidth=2)
    ax.scatter(frame["median"], y, 24, BLUE, zorder=3)
    texts = [f"{row.median:,} ({row.lower:,} to {row.upper:,})" for row in frame.itertuples()]
    beside(ax, "", texts)
    ax.set_ylabel(wrapped(", ".join(frame.index.names), 14 + 3 * len(frame)), **LITERAL)
    ax.set_xlabel(f"Population count: median and {interval_name()}\nGrey bars: the count observed")
    return ax


def _distribution(ax: Axes | None, sizes: np.ndarray, observed: int) -> Axes:
    ax = canvas(ax, 7, 3.8)
    median, lower, upper = (value[0] for value in summarise(sizes[:, None]).values())
    end = min(sizes.max(), upper + 2 * (upper - lower) + 1)  # the tail can be very long
    width = max(1, int(end - sizes.min()) // _BINS)
    edges = np.arange(sizes.min(), end + width + 1, width) - 0.5
    heights = np.histogram(sizes, edges)[0] / len(sizes) / width
    ax.stairs(heights, edges, fill=True, color="#B5D5E8")
    entries = [
        (ax.axvline(observed, color=ORANGE, linestyle="--"), f"observed: {observed:,}"),
        (ax.axvline(median, color=INK, linewidth=1), f"median: {median:,}"),
        (
            ax.hlines(0, lower, upper, BLUE, linewidth=5, clip_on=False, zorder=3),
            f"{interval_name()}:\n{lower:,} to {upper:,}",
        ),
    ]
    legend(ax, entries, loc="best")
    ax.set(xlabel="Population size", ylabel="Posterior probability of each size", ylim=(0, None))
    return ax
