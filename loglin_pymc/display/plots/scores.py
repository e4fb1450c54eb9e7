"""The strengths of unidiff's layers, and the scores of rc's levels."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...docstrings import documented
from ...results.effects.scores import layer_strengths, scores
from ...results.interval import CiProb, Interval
from ...results.posterior import Posterior, Result
from ...results.summaries import summary
from ..text import estimate
from .canvas import BLUE, GREY, INK, LITERAL, ORANGE, SMALL, beside, canvas, legend, rows, wrapped
from .forest import plot_forest

_SIDES = ((BLUE, "o"), (ORANGE, "s"))


@documented
def plot_layer_strengths(
    idata: Result,
    term: str | None = None,
    *,
    reference: Any = None,
    ci_prob: CiProb = None,
    ax: Axes | None = None,
) -> Axes:
    """A forest of `layer_strengths`.

    Parameters
    ----------
    idata, term, reference
        As in `layer_strengths`.

    Examples
    --------
    >>> counts = [[[400, 250], [100, 200]], [[100, 200], [400, 250]]]
    >>> model = ll.poisson_model(ll.Table(counts), "A*C + B*C + unidiff(A:B, C)")
    >>> ll.plot_layer_strengths(ll.sample(model, random_seed=1)).get_xscale()
    'log'
    """
    posterior = Posterior.of(idata, ci_prob=ci_prob)
    draws = layer_strengths(posterior, term, reference=reference)
    return plot_forest(draws, top=draws[0, 0].size, ci_prob=posterior.interval, ax=ax)


@documented
def plot_scores(
    idata: Result,
    term: str | None = None,
    *,
    weights: str = "marginal",
    ci_prob: CiProb = None,
    ax: Axes | None = None,
) -> Axes:
    """The medians and intervals of `scores`: in rows, or as a map of the first two dimensions.

    Parameters
    ----------
    idata, term, weights
        As in `scores`.

    Examples
    --------
    >>> table = ll.read_table(ll.datasets.path("mental_health"), counts="count")
    >>> idata = ll.sample(ll.poisson_model(table, "SES + MHS + rc(SES, MHS)"), random_seed=1)
    >>> ll.plot_scores(idata).get_yticklabels()[0].get_text()
    'SES: A'
    """
    posterior = Posterior.of(idata, ci_prob=ci_prob)
    *sides, strength = scores(posterior, term, weights=weights).data_vars.values()
    sizes = summary(strength, posterior.interval).itertuples()
    strengths = [f"strength {estimate(row, False)}" for row in sizes]
    return (_draw_rows if len(strengths) == 1 else _draw_map)(
        sides, strengths, posterior.interval, ax
    )


def _draw_rows(
    sides: list[xr.DataArray], strengths: list[str], interval: Interval, ax: Axes | None
) -> Axes:
    frames = [summary(side[..., 0, :], interval) for side in sides]
    labels = [wrapped(f"{f.index.name}: {level}", 34) for f in frames for level in f.index]
    ax, first = rows(ax, labels, 6.5), 0
    for frame, (colour, marker) in zip(frames, _SIDES, strict=True):
        y = np.arange(first, first := first + len(frame))
        ax.hlines(y, frame["lower"], frame["upper"], colour, linewidth=2)
        ax.scatter(frame["median"], y, 36, colour, marker=marker, zorder=3)
    ax.axhline(len(frames[0]) - 0.5, color="0.8", linewidth=0.8)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_xlabel(f"Score, of {strengths[0]}\nMedian and {interval.name}", size=SMALL)
    beside(ax, [estimate(row, False) for frame in frames for row in frame.itertuples()])
    return ax


def _draw_map(
    sides: list[xr.DataArray], strengths: list[str], interval: Interval, ax: Axes | None
) -> Axes:
    ax, entries = canvas(ax, 6.5, 5.5), []
    for side, (colour, marker) in zip(sides, _SIDES, strict=True):
        x, y = (summary(side[..., d, :], interval) for d in range(2))
        ax.hlines(y["median"], x["lower"], x["upper"], colour, linewidth=1, alpha=0.4)
        ax.vlines(x["median"], y["lower"], y["upper"], colour, linewidth=1, alpha=0.4)
        ax.scatter(x["median"], y["median"], 30, colour, marker=marker, zorder=3)
        style = {"textcoords": "offset points", "color": colour, "size": SMALL, **LITERAL}
        for level, *point in zip(x.index, x["median"], y["median"], strict=True):
            offset = (4, 4) if marker == "o" else (4, -11)
            ax.annotate(wrapped(level, 18, 2), tuple(point), offset, **style)
        entries.append((Line2D([], [], color=colour, marker=marker, ls=""), str(x.index.name)))
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_xlabel(f"Dimension 1, of {strengths[0]}\nMedian and {interval.name}", size=SMALL)
    ax.set_ylabel(f"Dimension 2, of {strengths[1]}", size=SMALL)
    legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
