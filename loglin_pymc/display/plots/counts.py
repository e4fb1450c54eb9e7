"""Plots of counts: observed against fitted, and the population behind the sample."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ...arrays import Floats, Seed
from ...docstrings import documented
from ...results.fit import fitted_counts
from ...results.interval import CiProb, Interval
from ...results.populations.counts import count_summary, population_size, population_summary
from ...results.posterior import Posterior, Result
from ..text import NO_ANSWER, mark
from .canvas import (
    BLUE,
    GREY,
    INK,
    LITERAL,
    ORANGE,
    SMALL,
    beside,
    canvas,
    cell_names,
    legend,
    rows,
    wrapped,
)

_OFFSETS = ((10, 24), (-2, 30), (-12, 18))  # in points, of the marks on the cells that fit worst
_CROWD = 500  # cells
_BINS = 60


@documented
def plot_fit(
    idata: Result,
    margin: Any = None,
    *,
    ci_prob: CiProb = None,
    ax: Axes | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Axes:
    """Each count against its fitted value, over the interval for a replicate of it.

    The worst cells are named. Its numbers are `fitted_counts`.

    Parameters
    ----------
    margin
        The factors by which to sum the observed cells: by default, all of them.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.plot_fit(idata).get_ylabel()
    'Observed count'
    """
    posterior = Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob)
    frame = fitted_counts(posterior, margin, random_seed=random_seed)
    return draw_fit(frame, posterior.interval, ax)


def draw_fit(frame: pd.DataFrame, interval: Interval, ax: Axes | None) -> Axes:
    ax, crowded = canvas(ax, 7.5, 4.4), len(frame) > _CROWD
    fitted, observed = frame["fitted"], frame["observed"]
    lower, upper = frame["replicate_lower"], frame["replicate_upper"]
    inside = observed.between(lower, upper)
    size = 9 if crowded else 26
    bars = ax.vlines(fitted, lower, upper, "#B5D5E8", linewidth=3, rasterized=crowded)
    near = ax.scatter(fitted[inside], observed[inside], size, BLUE, zorder=3, rasterized=crowded)
    far = ax.scatter(fitted[~inside], observed[~inside], size, ORANGE, marker="D", zorder=3)
    entries: list[tuple[Artist, str]] = [
        (bars, f"{interval.name}\nfor a replicate count"),
        (near, f"inside it: {inside.sum():,}"),
        (far, f"outside it: {(~inside).sum():,}"),
    ]
    if "uninformed" in frame:
        x, y = frame.loc[frame["uninformed"], ["fitted", "observed"]].to_numpy().T
        entries.append((ax.scatter(x, y, 4 * size, INK, marker="x", zorder=4), NO_ANSWER))
    worst = frame.loc[frame["residual"][~inside].abs().nlargest(len(_OFFSETS)).index]
    for rank, (name, row) in enumerate(
        zip(cell_names(worst.index), worst.itertuples(), strict=True), 1
    ):
        ax.annotate(
            str(rank),
            (row.fitted, row.observed),
            _OFFSETS[rank - 1],
            textcoords="offset points",
            size=SMALL,
            weight="bold",
            arrowprops={"arrowstyle": "-", "linewidth": 0.6},
        )
        entries.append((Line2D([], [], linestyle=""), wrapped(f"({rank}) {name}", 30, 4)))
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1.02, 1))

    values = frame[["fitted", "observed", "replicate_lower", "replicate_upper"]].to_numpy()
    low, high = np.sqrt([values.min(), values.max()])
    limits = _square(np.array([low, high]) + np.array([-1, 1]) * 0.04 * (high - low + 1))
    ax.plot(limits, limits, color=GREY, linewidth=0.8, zorder=1)
    ax.set_xscale("function", functions=(_root, _square))
    ax.set_yscale("function", functions=(_root, _square))
    if high > 3 * low:  # evenly spaced numbers would leave the small counts with no tick
        ticks = _ticks(low, high)
        ax.set(xticks=ticks, yticks=ticks)
    ax.set(xlim=limits, ylim=limits)
    ax.set(xlabel="Fitted count (square-root scale)", ylabel="Observed count")
    return ax


def _ticks(low: float, high: float) -> list[int]:
    """Round numbers, the roundest first, whose roots are not too close."""
    ticks: list[int] = []
    for digit, power in product((0, 1, 5, 2, 3, 4, 7), range(12, -1, -1)):
        root = np.sqrt(digit * 10**power)
        if low <= root <= high and (abs(np.sqrt(ticks) - root) > (high - low) / 9).all():
            ticks.append(digit * 10**power)
    return sorted(ticks)


def _root(values: Any) -> Floats:
    return np.sign(values) * np.sqrt(np.abs(values))


def _square(values: Any) -> Floats:
    return values * np.abs(values)


@documented
def plot_population(
    idata: Result,
    by: Any = None,
    *,
    ci_prob: CiProb = None,
    ax: Axes | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Axes:
    """The population's counts, or the distribution of its unknown size.

    Its numbers are `population_summary`, and `population_size` for the distribution.

    Parameters
    ----------
    idata
        A result of `predict_population`, or any result for a table with hidden cells.
    by
        The factors of the rows, as in `population_summary`.

    Examples
    --------
    >>> table = ll.Table([[0, 200], [300, 600]], unobserved={"A": 0, "B": 0})
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.plot_population(idata).get_xlabel()
    'Population size'
    """
    posterior = Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob)
    if posterior.cells.hidden.any() and not by:
        return draw_size(posterior, population_size(posterior, random_seed=random_seed), ax)
    frame = population_summary(posterior, by, random_seed=random_seed)
    return draw_counts(frame, posterior.interval, ax)


def draw_counts(frame: pd.DataFrame, interval: Interval, ax: Axes | None) -> Axes:
    ax = rows(ax, [wrapped(name, 56) for name in cell_names(frame.index)], 8.5)
    y = np.arange(len(frame))
    ax.barh(y, frame["observed"], 0.6, color="0.82")
    ax.hlines(y, frame["lower"], frame["upper"], BLUE, linewidth=2)
    ax.scatter(frame["median"], y, 24, BLUE, zorder=3)
    texts = [
        f"{r.median:,.0f} ({r.lower:,.0f} to {r.upper:,.0f}){mark(r)}" for r in frame.itertuples()
    ]
    beside(ax, texts)
    ax.set_ylabel(wrapped(", ".join(frame.index.names), 14 + 3 * len(frame)), **LITERAL)
    ax.set_xlabel(f"Population count: median and {interval.name}\nGrey bars: the count observed")
    return _count_axis(ax, frame)


def draw_size(posterior: Posterior, draws: xr.DataArray, ax: Axes | None) -> Axes:
    ax = canvas(ax, 6, 3.2)
    frame, sizes = count_summary(posterior, draws), draws.values.ravel()
    observed, median, lower, upper = frame.iloc[0, :4]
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
            f"{posterior.interval.name}:\n{lower:,} to {upper:,}",
        ),
    ]
    legend(ax, entries, loc="best")
    ax.set(xlabel="Population size", ylabel="Probability of each size", ylim=(0, None))
    return _count_axis(ax, frame)


def _count_axis(ax: Axes, frame: pd.DataFrame) -> Axes:
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    if "note" in frame:
        ax.set_title("The data give no upper bound: the prior sets this", color=ORANGE, size=10)
    return ax
