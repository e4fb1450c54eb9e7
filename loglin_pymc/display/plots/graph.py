"""The association graph."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...results.associations import associations
from ...results.draws import read_record
from ..numerals import probability
from .canvas import BLUE, GREY, INK, LITERAL, canvas, legend, wrapped

_FAINT = 0.05  # among many factors, a less probable edge is not drawn
_IN_DOUBT = (0.25, 0.95)  # and only these are labelled
_MOST_LABELS = 10
_FEW = 4  # factors


def plot_graph(idata: xr.DataTree, *, ax: Axes | None = None) -> Axes:
    """The factors, joined by lines as heavy as the probability that some term links them.

    Its numbers are `associations`.
    """
    pairs, factors = associations(idata), read_record(idata).cells.factors
    ax = canvas(ax, 7, 2.4 if len(factors) < 3 else 5 if len(factors) <= _FEW else 6.5)
    turns = np.arange(len(factors)) / len(factors)
    places = np.exp(1j * np.pi * (0.5 + 1 / len(factors) - 2 * turns))
    place = dict(zip(factors, places, strict=True))
    edges = pairs[(pairs["probability"] > 0) | ~pairs["certain"]]
    if len(factors) > _FEW:
        edges = edges[edges["probability"] >= _FAINT]
    lines = {pair: np.linspace(place[pair[0]], place[pair[1]], 101) for pair in edges.index}
    for edge in edges[::-1].itertuples():
        ends = lines[edge.Index][[0, -1]]
        ax.plot(ends.real, ends.imag, **_style(edge.probability, edge.fixed))
    doubtful = edges["probability"][~edges["certain"]]
    if len(factors) > _FEW:
        doubtful = doubtful[doubtful.between(*_IN_DOUBT)].nlargest(_MOST_LABELS)
    _label_edges(ax, lines, doubtful)

    ax.scatter(places.real, places.imag, 170, "white", edgecolors=INK, linewidths=1.5, zorder=3)
    for factor, at in place.items():
        ax.annotate(
            wrapped(factor, 18),
            (at.real, at.imag),
            (12 * at.real, 12 * at.imag),
            textcoords="offset points",
            ha="center" if abs(at.real) < 0.3 else "left" if at.real > 0 else "right",
            va="center" if abs(at.imag) < 0.3 else "bottom" if at.imag > 0 else "top",
            **LITERAL,
        )
    keys = [(1.0, False, "in the model")] if edges["certain"].all() else []
    keys = keys or [(p, False, f"{p:g}") for p in (0.1, 0.5, 0.9)]
    keys += [(1.0, True, "fixed by design")] * bool(edges["fixed"].any())
    entries = [(Line2D([], [], **_style(p, fixed)), label) for p, fixed, label in keys]
    if len(edges):
        legend(ax, entries, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4, handlelength=3)
    ax.set(xlim=(-1.8, 1.8), ylim=(places.imag.min() - 0.35, places.imag.max() + 0.35))
    ax.set(aspect="equal", title="Probability of a direct association")
    ax.set_axis_off()
    return ax


def _label_edges(ax: Axes, lines: dict[tuple[str, str], np.ndarray], values: pd.Series) -> None:
    """Write each probability where its line is clearest of the other lines and labels."""
    box = {"facecolor": "white", "edgecolor": "0.8", "boxstyle": "round,pad=0.2"}
    taken: list[complex] = []
    for pair, value in values.items():
        spots = lines[pair][20:81]
        others = np.concatenate([line for key, line in lines.items() if key != pair] + [[]])
        room = np.minimum(
            abs(spots[:, None] - others).min(axis=1, initial=0.2),
            abs(spots[:, None] - taken).min(axis=1, initial=1) - 0.2,
        )
        taken.append(at := spots[(room - 0.02 * abs(spots - spots.mean())).argmax()])
        ax.text(at.real, at.imag, probability(value), size=8, ha="center", va="center", bbox=box)


def _style(weight: float, fixed: bool) -> dict[str, Any]:
    if fixed:
        return {"color": GREY, "linewidth": 2.5, "linestyle": ":"}
    return {
        "color": BLUE,
        "linewidth": 0.6 + 2.8 * weight,
        "alpha": 0.35 + 0.65 * weight,
        "linestyle": "-" if weight >= 0.5 else "--",
    }
