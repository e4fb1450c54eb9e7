"""The estimates for small areas."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...docstrings import documented
from ...errors import unknown
from ...labels import positions
from ...results.effects.contrasts import baseline
from ...results.effects.measures import described
from ...results.interval import CiProb
from ...results.populations.areas import small_areas
from ...results.posterior import Result
from .canvas import BLUE, LITERAL, ORANGE, SMALL, canvas, legend, rows, wrapped

_MOST_NAMED = 60


@documented
def plot_small_areas(
    idata: Result,
    outcome: str,
    area: str,
    level: Any = None,
    *,
    ci_prob: CiProb = None,
    ax: Axes | None = None,
    progressbar: bool = True,
) -> Axes:
    """`small_areas` in the order of their medians. Up to 60 are named, with their sample sizes.

    Parameters
    ----------
    outcome, area
        Two factors.
    level
        Of the outcome: by default, the first that is not its reference.

    Examples
    --------
    >>> table = ll.Table([[3, 1], [20, 30], [0, 0]], factors=["town", "poor"])
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.plot_small_areas(idata, "poor", "town").get_yticklabels()[0].get_text()
    '1 (50)'
    """
    posterior = described(idata, None, progressbar, outcome, area, ci_prob=ci_prob)
    frame = small_areas(posterior, outcome, area)
    levels = posterior.cells.levels[outcome := str(frame.index.names[0])]
    place = baseline(posterior.cells, outcome).level[0]
    if level is not None and (place := positions(levels, [level])[0]) < 0:
        raise unknown(f"level of {outcome}", level, levels)
    frame = frame.loc[levels[place]].sort_values("median", ascending=False)
    if named := len(frame) <= _MOST_NAMED:
        labels = [f"{wrapped(name, 30, 1)} ({n:,})" for name, n in frame["sampled"].items()]
        ax = rows(ax, labels, 6.2)
    else:
        ax = canvas(ax, 6.2, 5)
        ax.set(yticks=[], ylim=(len(frame), -1))
        ax.set_ylabel(f"{len(frame):,} levels of {frame.index.name}", **LITERAL)
    y, size = np.arange(len(frame)), 20 if named else 2
    ax.hlines(y, frame["lower"], frame["upper"], BLUE, linewidth=1.5, alpha=1 if named else 0.1)
    ax.scatter(frame["direct"], y, size, ORANGE, marker="x", linewidths=1, zorder=3)
    ax.scatter(frame["median"], y, size, BLUE, zorder=4)
    ax.set_xlabel(f"Share with {outcome} = {levels[place]}", size=SMALL, **LITERAL)
    entries = [
        (Line2D([], [], color=BLUE, marker="o"), f"Median and {posterior.interval.short_name}"),
        (Line2D([], [], color=ORANGE, marker="x", linestyle=""), "Direct estimate"),
    ]
    legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
