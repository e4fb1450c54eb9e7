"""The strengths of unidiff's layers, and the scores of rc's levels."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...results.effects.scores import layer_strengths, scores
from ...results.posterior import Result
from ...results.summaries import at_probability, interval_name, summary
from ..text import estimate
from .canvas import BLUE, GREY, INK, LITERAL, ORANGE, SMALL, beside, canvas, legend, rows, wrapped
from .forest import plot_forest

_SIDES = ((BLUE, "o"), (ORANGE, "s"))


def plot_layer_strengths(
    idata: Result,
    term: str | None = None,
    *,
    reference: Any = None,
    ci_prob: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A forest of `layer_strengths`.

    Parameters
    ----------
    idata, term, reference
        As in `layer_strengths`.
    ci_prob
        The probability of an interval: by default, `az.rcParams["stats.ci_prob"]`.
    ax
        The matplotlib Axes to draw on: by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes that hold the plot.

    Examples
    --------
    >>> counts = [[[400, 250], [100, 200]], [[100, 200], [400, 250]]]
    >>> model = ll.poisson_model(ll.Table(counts), "A*C + B*C + unidiff(A:B, C)")
    >>> ll.plot_layer_strengths(ll.sample(model, random_seed=1)).get_xscale()
    'log'
    """
    draws = layer_strengths(idata, term, reference=reference)
    return plot_forest(draws, top=draws[0, 0].size, ci_prob=ci_prob, ax=ax)


def plot_scores(
    idata: Result,
    term: str | None = None,
    *,
    weights: str = "marginal",
    ci_prob: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The medians and intervals of `scores`: in rows, or as a map of the first two dimensions.

    Parameters
    ----------
    idata, term, weights
        As in `scores`.
    ci_prob
        The probability of an interval: by default, `az.rcParams["stats.ci_prob"]`.
    ax
        The matplotlib Axes to draw on: by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes that hold the plot.

    Examples
    --------
    >>> table = ll.read_table(ll.datasets.path("mental_health"), counts="count")
    >>> idata = ll.sample(ll.poisson_model(table, "SES + MHS + rc(SES, MHS)"), random_seed=1)
    >>> ll.plot_scores(idata).get_yticklabels()[0].get_text()
    'SES: A'
    """
    *sides, strength = scores(idata, term, weights=weights).data_vars.values()
    with at_probability(ci_prob):
        strengths = [f"strength {estimate(row, False)}" for row in summary(strength).itertuples()]
        return (_draw_rows if len(strengths) == 1 else _draw_map)(sides, strengths, ax)


def _draw_rows(sides: list[xr.DataArray], strengths: list[str], ax: Axes | None) -> Axes:
    frames = [summary(side[..., 0, :]) for side in sides]
    labels = [wrapped(f"{f.index.name}: {level}", 34) for f in frames for level in f.index]
    ax, first = rows(ax, labels, 6.5), 0
    for frame, (colour, marker) in zip(frames, _SIDES, strict=True):
        y = np.arange(first, first := first + len(frame))
        ax.hlines(y, frame["lower"], frame["upper"], colour, linewidth=2)
        ax.scatter(frame["median"], y, 36, colour, marker=marker, zorder=3)
    ax.axhline(len(frames[0]) - 0.5, color="0.8", linewidth=0.8)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_xlabel(f"Score, of {strengths[0]}\nMedian and {interval_name()}", size=SMALL)
    beside(ax, [estimate(row, False) for frame in frames for row in frame.itertuples()])
    return ax


def _draw_map(sides: list[xr.DataArray], strengths: list[str], ax: Axes | None) -> Axes:
    ax, entries = canvas(ax, 6.5, 5.5), []
    for side, (colour, marker) in zip(sides, _SIDES, strict=True):
        x, y = (summary(side[..., d, :]) for d in range(2))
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
    ax.set_xlabel(f"Dimension 1, of {strengths[0]}\nMedian and {interval_name()}", size=SMALL)
    ax.set_ylabel(f"Dimension 2, of {strengths[1]}", size=SMALL)
    legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
