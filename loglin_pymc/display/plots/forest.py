"""A forest of odds ratios."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ...results.intervals import interval_name
from ...results.ratios import odds_ratio_summary
from ..numerals import probability
from .canvas import BLUE, INK, beside, rows, wrapped

_WIDTH = 48  # letters
_SIDES = {"p_below": "P(<1)", "p_equal": "P(=1)", "p_above": "P(>1)"}


def plot_odds_ratios(
    idata: xr.DataTree,
    a: str | None = None,
    b: str | None = None,
    given: Any = None,
    *,
    adjust: Any = None,
    group: str = "posterior",
    ax: Axes | None = None,
    progressbar: bool = True,
) -> Axes:
    """Medians and intervals, with the probabilities of being below, at and above 1.

    Its numbers and its arguments are those of `odds_ratio_summary`. A marker is hollow where the
    interval includes 1.
    """
    frame = odds_ratio_summary(
        idata, a, b, given, adjust=adjust, group=group, progressbar=progressbar
    )
    if frame.empty:
        raise ValueError("There is no odds ratio to plot. It takes two factors, not both fixed.")
    shared = [level for level in range(3) if len(set(frame.index.get_level_values(level))) == 1]
    shared = shared if len(frame) > 1 else [2] * (not frame.index[0][2])
    labels = [_label([p for i, p in enumerate(row) if i not in shared]) for row in frame.index]
    ax, y = rows(ax, labels, 9.5), np.arange(len(frame))
    median, lower, upper = frame[["median", "lower", "upper"]].clip(1e-100, 1e100).to_numpy().T
    ax.set_xscale("log")
    ax.axvline(1, color=INK, linewidth=0.8)
    ax.hlines(y, lower, upper, BLUE, linewidth=2)
    fill = np.where((lower > 1) | (upper < 1), BLUE, "white")
    ax.scatter(median, y, 36, fill, edgecolors=BLUE, linewidths=1.5, zorder=3)
    _ratio_axis(ax, min(lower.min(), 0.8), max(upper.max(), 1.25))
    title = "\n".join(wrapped(frame.index[0][i], 60, 2) for i in shared if frame.index[0][i])
    ax.set_title(title, fontsize=10, parse_math=False, usetex=False)
    ax.set_xlabel(f"Odds ratio: median and {interval_name()}")
    beside(
        ax,
        " ".join(f"{heading:>6}" for heading in _SIDES.values()),
        [
            " ".join(f"{probability(p, frame.attrs['draws']):>6}" for p in sides)
            for sides in frame[list(_SIDES)].to_numpy()
        ],
    )
    return ax


def _label(parts: list[str]) -> str:
    line = " × ".join(parts)
    return line if len(line) <= _WIDTH else "\n".join(wrapped(part, _WIDTH, 3) for part in parts)


def _ratio_axis(ax: Axes, low: float, high: float) -> None:
    """Widen the axis to these ratios. Limits stay automatic, so shared axes hold all their data."""
    ax.update_datalim([(low, 0), (high, 0)], updatey=False)
    ax.autoscale_view(scaley=False)
    spread = ax.get_xlim()[1] / ax.get_xlim()[0]
    steps = (1, 2, 5) if spread < 200 else (1,)
    ax.xaxis.set_major_locator(MaxNLocator(5) if spread < 5 else LogLocator(subs=steps, numticks=7))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter("{x:g}")
