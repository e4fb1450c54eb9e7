"""The mosaic of the posterior's table."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.patches import Rectangle

from ...arrays import Floats
from ...docstrings import documented
from ...results.fit import MOSAIC_FACTORS, departures
from ...results.interval import CiProb, Interval
from ...results.posterior import Posterior, Result
from ..text import NO_ANSWER, joined
from .canvas import GREY, INK, LITERAL, SMALL, canvas, wrapped

_STEPS = (-8, -4, -2, -1, 1, 2, 4, 8)
_GAPS = (0.022, 0.018, 0.007, 0.006)  # between the levels of each factor in turn
_MOST_LABELS = 24  # along one side
_LETTER, _LINE = 0.014, 0.034  # their size, as a share of a side


@documented
def plot_mosaic(
    idata: Result,
    factors: Any = None,
    against: str | None = None,
    *,
    ci_prob: CiProb = None,
    ax: Axes | None = None,
    progressbar: bool = True,
) -> Axes:
    """A tile for each cell, with the area of its posterior mean. Its numbers are `departures`.

    Blue tiles hold more than under a simpler model, and red tiles less. A tile has a dark outline
    if its residual's interval excludes 0.

    Parameters
    ----------
    factors
        Up to four, which split the square in turn, and are labelled on the left, top, right and
        bottom. By default they are the most strongly associated.
    against
        The simpler model, as a formula: by default, independence.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.plot_mosaic(idata).get_title()
    'Departure from independence'
    """
    if np.size(factors) > MOSAIC_FACTORS:
        raise ValueError(f"A mosaic can label {MOSAIC_FACTORS} factors. Name fewer in factors=.")
    posterior = Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob)
    frame = departures(posterior, factors, against)
    names = list(frame.index.names)
    levels = [frame.index.unique(i).astype(str).tolist() for i in range(len(names))]
    tiles = _tiles(frame["expected"].to_numpy().reshape([*map(len, levels)]))
    wordy = max(len(level) for found in levels for level in found) > 16
    ax = canvas(ax, *((10, 8) if wordy else (8, 6.4)))
    ax.set(xlim=(-0.005, 1.005), ylim=(1.005, -0.005), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    _draw(ax, tiles.reshape(-1, 2, 2), frame, posterior.interval)
    for depth, name in enumerate(names):
        _label(ax, tiles, depth, name, levels[depth])
    fixed = frame.attrs["fixed"]
    title = f"Departure from {frame.attrs['against']}"
    title += f", given the margin of {joined(fixed)}" if len(fixed) > 1 else ""
    if "uninformed" in frame:
        title += f". A hatched tile {NO_ANSWER}"
        for (y, x), (height, width) in tiles.reshape(-1, 2, 2)[frame["uninformed"]]:
            ax.add_patch(Rectangle((x, y), width, height, fill=False, hatch="//", ec="0.75", lw=0))
    ax.set_title(wrapped(title, 70), pad=12, **LITERAL)
    return ax


def _tiles(counts: Floats) -> Floats:
    """For each cell: its start and its length, down and then across."""
    tiles = np.tile([[0.0, 0.0], [1.0, 1.0]], (*counts.shape, 1, 1))
    for depth, size in enumerate(counts.shape):
        sums = counts.sum(axis=tuple(range(depth + 1, counts.ndim)), keepdims=True) + 1e-300
        share = sums / sums.sum(axis=depth, keepdims=True)
        start, length = tiles[..., 0, depth % 2], tiles[..., 1, depth % 2]
        gap = np.minimum(_GAPS[depth], 0.25 * length / size)
        room = length - gap * (size - 1)
        start += (share.cumsum(axis=depth) - share) * room + np.indices(sums.shape)[depth] * gap
        length[...] = share * room
    return tiles


def _draw(ax: Axes, tiles: Floats, frame: pd.DataFrame, interval: Interval) -> None:
    possible = frame["median"].notna().to_numpy()
    tiles, frame = tiles[possible], frame[possible]
    clear = ((frame["lower"] > 0) | (frame["upper"] < 0)).to_numpy()
    patches = PatchCollection(
        [Rectangle((x, y), width, height) for (y, x), (height, width) in tiles],
        array=frame["median"].to_numpy(),
        cmap=ListedColormap(colormaps["RdBu"](np.linspace(0.06, 0.94, len(_STEPS) + 1))),
        norm=BoundaryNorm(_STEPS, len(_STEPS) + 1, extend="both"),
        edgecolors=np.where(clear, INK, GREY).tolist(),
        linewidths=np.where(clear, 1.3, 0.5),
    )
    ax.add_collection(patches)
    bar = ax.figure.colorbar(patches, ax=ax, shrink=0.7, aspect=28, pad=0.02, ticks=_STEPS)
    bar.set_label(
        f"Median posterior residual\nDark outline: its {interval.name} excludes 0", size=SMALL
    )
    for (start, length), row in zip(tiles, frame.itertuples(), strict=True):
        median = f"{row.median:+.1f}" if row.median else "0"
        ends = f"{row.lower:z.1f} to {row.upper:z.1f}"
        for text in (f"{median}\n{ends}", f"{median} ({ends})", median):
            lines = text.split("\n")
            if (length > [_LINE * len(lines), _LETTER * max(map(len, lines)) + 0.01]).all():
                (y, x), colour = start + length / 2, "#FFFFFF" if abs(row.median) >= 4 else INK
                ax.text(x, y, text.replace("-", "−"), ha="center", va="center", size=8, c=colour)
                break


def _label(ax: Axes, tiles: Floats, depth: int, name: str, levels: list[str]) -> None:
    """Label a factor's levels along the tiles that touch its side."""
    along, shape = depth % 2, tiles.shape[:-2]
    edge = tuple(slice(None) if d % 2 == along else -(depth > 1) for d in range(len(shape)))
    groups = prod(shape[along : depth + 1 : 2])
    start, length = tiles[edge][..., along].reshape(groups, -1, 2).transpose(2, 0, 1)
    centres = (start[:, 0] + (start + length)[:, -1]) / 2
    if groups > _MOST_LABELS:  # the order repeats, so the first run explains the others
        centres = centres[: len(levels)]
    step = -(-len(centres) // (2 * _MOST_LABELS))
    centres, labels = centres[::step], (levels * groups)[: len(centres) : step]

    letters = int(0.9 / len(labels) / _LETTER) - 1
    turned = along and letters < 12 and sum(len(label) + 2 for label in labels) * _LETTER > 0.8
    lines = int(np.clip(1 / _LINE / len(labels), 1, 3)) if turned or not along else 4
    texts = [wrapped(s, max(letters, 12) if along and not turned else 20, lines) for s in labels]
    if along and not turned:
        sizes = [_LETTER * (max(map(len, text.split("\n"))) + 1) for text in texts]
    else:
        sizes = [_LINE * (text.count("\n") + 1) for text in texts]
    sides = [
        lambda: ax.yaxis,
        lambda: ax.secondary_xaxis("top").xaxis,
        lambda: ax.secondary_yaxis("right").yaxis,
        lambda: ax.xaxis,
    ]
    axis = sides[depth]()
    places = _spread(centres, np.array(sizes))
    axis.set_ticks(places, texts, fontsize=SMALL, rotation=90 * turned, **LITERAL)
    axis.set_tick_params(length=0)
    axis.labelpad = 8
    axis.set_label_text(wrapped(name, 60, 2), fontweight="bold", **LITERAL)
    axis.axes.spines[:].set_visible(False)


def _spread(centres: Floats, sizes: Floats) -> Floats:
    """Places from 0 to 1 near `centres`, at which labels of these sizes do not overlap."""
    packed = np.r_[0, np.cumsum((sizes[1:] + sizes[:-1]) / 2)] / max(sizes.sum(), 1)
    slack = centres - packed
    middle = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    return packed + middle.clip(0, 1 - packed[-1])
