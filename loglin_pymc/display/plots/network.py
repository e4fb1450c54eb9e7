"""The graph of many factors: their strongest links, around a circle that keeps neighbours close."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from .canvas import BLUE, INK, LITERAL, canvas, legend, wrapped

_PROBABLE = 0.9
_LINKS_EACH = 2.5  # the most that are drawn, for each factor


def draw_network(pairs: pd.DataFrame, factors: Sequence[str], ax: Axes | None) -> Axes:
    """From the rows of `associations`."""
    probable = pairs[pairs["probability"] >= _PROBABLE]
    edges = probable.nlargest(int(_LINKS_EACH * len(factors)), "strength")
    order = _order(edges["strength"], list(factors))
    places = np.exp(1j * np.pi * (0.5 - (2 * np.arange(len(order)) + 1) / len(order)))
    place, strongest = dict(zip(order, places, strict=True)), edges["strength"].max()
    side = np.clip(5 + len(order) / 18, 6.5, 10)
    ax, t = canvas(ax, side, side), np.linspace(0, 1, 40)
    for (a, b), strength in edges["strength"][::-1].items():
        middle = (place[a] + place[b]) / 2 * (0.85 - 0.3 * abs(place[a] - place[b]))
        curve = (1 - t) ** 2 * place[a] + 2 * t * (1 - t) * middle + t**2 * place[b]
        ax.plot(curve.real, curve.imag, **_style(strength / strongest))
    size = min(10, 700 / len(order))
    ax.scatter(places.real, places.imag, size**2 / 2, "white", edgecolors=INK, zorder=3)
    for factor, at in place.items():
        ax.annotate(
            wrapped(factor, 22, 1),
            (at.real, at.imag),
            (size * at.real, size * at.imag),
            textcoords="offset points",
            ha="left" if at.real >= 0 else "right",
            va="center",
            rotation=np.angle(at if at.real >= 0 else -at, deg=True),
            rotation_mode="anchor",
            size=size,
            **LITERAL,
        )
    if strongest > 0:
        keys = [
            (Line2D([], [], **_style(s)), f"strength {s * strongest:.2g}") for s in (0.25, 0.5, 1)
        ]
        legend(ax, keys, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3)
    reach = 1.12 + 0.03 * min(max(map(len, factors)), 22)
    shown = (
        f"The {len(edges):,} strongest of {len(probable):,}"
        if len(edges) < len(probable)
        else f"The {len(edges):,}"
    )
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    ax.set_title(f"{shown} direct associations of probability {_PROBABLE} or more")
    ax.set_axis_off()
    return ax


def _order(strengths: pd.Series, factors: list[str]) -> list[str]:
    """The leaves of a clustering by strength."""
    near = np.zeros((len(factors), len(factors)))
    for (a, b), strength in strengths.fillna(1).items():
        near[factors.index(a), factors.index(b)] = strength
    near += near.T
    tree = linkage(near.max() - squareform(near), "average", optimal_ordering=True)
    return [factors[leaf] for leaf in leaves_list(tree)]


def _style(share: float) -> dict:
    share = share if share >= 0 else 1  # a result without coefficients has no strengths
    return {"color": BLUE, "linewidth": 0.5 + 3.5 * share, "alpha": 0.3 + 0.65 * share}
