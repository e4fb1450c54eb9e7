"""Observed against fitted counts."""

from itertools import product
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...arrays import Floats, Seed
from ...results.fitted import fitted_counts
from ...results.intervals import interval_name
from .canvas import BLUE, GREY, ORANGE, SMALL, canvas, cell_names, legend, wrapped

_OFFSETS = ((10, 24), (-2, 30), (-12, 18))  # in points, of the marks on the cells that fit worst
_CROWD = 500  # cells


def plot_fit(
    idata: xr.DataTree,
    margin: Any = None,
    *,
    ax: Axes | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Axes:
    """Each count against its fitted value, over the interval for a replicate of it.

    The worst cells are named. Its numbers are `fitted_counts`.
    """
    frame = fitted_counts(idata, margin, random_seed=random_seed, progressbar=progressbar)
    ax, crowded = canvas(ax, 8, 5), len(frame) > _CROWD
    fitted, observed = frame["fitted"], frame["observed"]
    lower, upper = frame["replicate_lower"], frame["replicate_upper"]
    inside = observed.between(lower, upper)
    size = 9 if crowded else 26
    bars = ax.vlines(fitted, lower, upper, "#B5D5E8", linewidth=3, rasterized=crowded)
    near = ax.scatter(fitted[inside], observed[inside], size, BLUE, zorder=3, rasterized=crowded)
    far = ax.scatter(fitted[~inside], observed[~inside], size, ORANGE, marker="D", zorder=3)
    entries: list[tuple[Artist, str]] = [
        (bars, f"{interval_name()}\nfor a replicate count"),
        (near, f"inside it: {inside.sum():,}"),
        (far, f"outside it: {(~inside).sum():,}"),
    ]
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
