"""The profiles of latent classes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...docstrings import documented
from ...results.classes import class_shares, leading_profiles
from ...results.interval import CiProb
from ...results.posterior import Posterior, Result
from .canvas import PALETTE, SMALL, legend, rows, wrapped

_MARKERS = "os^Dv<>"


@documented
def plot_classes(idata: Result, *, ci_prob: CiProb = None, ax: Axes | None = None) -> Axes:
    """The medians and intervals of `class_profiles`. An item of two levels shows only its second.

    Examples
    --------
    >>> table = ll.read_table(ll.datasets.path("values"), counts="count", latent={"kind": 2})
    >>> idata = ll.sample(ll.poisson_model(table, "kind*(A + B + C + D)"), random_seed=1)
    >>> ll.plot_classes(idata).get_yticklabels()[0].get_text()
    'A = 2'
    """
    posterior = Posterior.of(idata, ci_prob=ci_prob)
    frame, shares = leading_profiles(posterior), np.median(class_shares(posterior), axis=0)
    count, entries = len(shares), []
    labels = [wrapped(f"{item} = {level}", 34, 2) for item, level, _ in frame.index[::count]]
    ax = rows(ax, labels, 6.5, least=0.09 * (count + 1) if len(labels) <= 20 else 0)
    for k, (colour, marker) in enumerate(zip(PALETTE[:count], _MARKERS, strict=False)):
        own, y = frame.iloc[k::count], np.arange(len(labels)) + 0.6 * ((k + 0.5) / count - 0.5)
        ax.hlines(y, own["lower"], own["upper"], colour, linewidth=1.5)
        ax.scatter(own["median"], y, 22, colour, marker=marker, zorder=3)
        name = f"{posterior.cells.latent} {k + 1} ({shares[k]:.0%})"
        entries.append((Line2D([], [], color=colour, marker=marker), name))
    for row in range(1, len(labels)):
        new_item = frame.index[row * count][0] != frame.index[row * count - 1][0]
        ax.axhline(row - 0.5, color="0.75" if new_item else "0.94", linewidth=0.6)
    ax.set_xlim(-0.02, 1.02)
    ax.set_xlabel(
        f"Chance of the answer in the class\nMedian and {posterior.interval.name}", size=SMALL
    )
    legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=min(count, 3))
    return ax
