"""What the plots share: their Axes, their colours, and labels that stay text."""

import base64
import io
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.spines import Spine
from matplotlib.text import Text

# From the palette of Okabe and Ito, which readers with any colour vision can tell apart.
BLUE, ORANGE, GREY, INK = "#0072B2", "#D55E00", "#999999", "#222222"
PALETTE = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", INK)

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
SMALL, _LARGEST = 9, 10  # points

_LINE = 0.16  # inches
_DOTS, _PIXELS = 180, 108  # to an inch, in an image and on a page
_CJK_FONTS = {"Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic"}


class Sheet(Figure):
    """A figure outside pyplot, which takes the size that its plot asks for."""


def as_image(plot: Callable[[Axes], object]) -> tuple[str, int]:
    """A PNG in base 64, and its width on a page."""
    sheet, buffer = Sheet(layout="constrained"), io.BytesIO()
    plot(sheet.add_subplot(facecolor="white"))
    _black_on_white(sheet)
    page: dict[str, Any] = {"facecolor": "white", "edgecolor": "white", "transparent": False}
    sheet.savefig(buffer, format="png", dpi=_DOTS, metadata={"Software": None}, **page)
    return base64.b64encode(buffer.getvalue()).decode(), round(sheet.get_figwidth() * _PIXELS)


def _black_on_white(sheet: Sheet) -> None:
    """Undo what a user's style would make illegible. All threads share it, so it is not swapped."""
    family = rcParams["font.family"] + sorted(_CJK_FONTS & set(font_manager.get_font_names()))
    for axis in sheet.findobj(Axis):
        axis.set_tick_params(which="both", colors="black", labelfontfamily=family)
    for spine in sheet.findobj(Spine):
        spine.set_edgecolor("black")
    for text in sheet.findobj(Text):
        text.set(family=family, size=min(float(text.get_fontsize()), _LARGEST), usetex=False)
        if str(text.get_color()) in (rcParams["text.color"], rcParams["axes.labelcolor"]):
            text.set_color("black")


def canvas(ax: Axes | None, width: float, height: float) -> Axes:
    """The user's Axes as it is, or a new one of this size in inches."""
    if ax is None:
        from matplotlib import pyplot  # chooses a backend, which a report has no need of

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax= takes one matplotlib Axes, not a {type(ax).__name__}.")
    elif isinstance(ax.figure, Sheet):
        ax.figure.set_size_inches(width, height)
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def rows(ax: Axes | None, labels: Sequence[str], width: float, least: float = 0) -> Axes:
    """Axes with a labelled row, of `least` inches or more, at each of y = 0, 1, ... downwards."""
    lines = max(label.count("\n") + 1 for label in labels)
    ax = canvas(ax, width, min(1.4 + len(labels) * max(0.07 + _LINE * lines, least), 60))
    ax.set_yticks(range(len(labels)), labels, fontsize=SMALL, **LITERAL)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)
    return ax


def beside(ax: Axes, texts: Sequence[str]) -> None:
    """A column of figures to the right of the rows."""
    column = ax.secondary_yaxis("right")
    column.set_yticks(range(len(texts)), texts, fontsize=SMALL, **LITERAL)
    column.tick_params(length=0, pad=8)
    column.spines["right"].set_visible(False)


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]], **placement: Any) -> None:
    handles, labels = zip(*entries, strict=True)
    box = ax.legend(handles, labels, frameon=False, fontsize=SMALL, **placement)
    for text in box.get_texts():
        text.set(**LITERAL)


def wrapped(label: object, width: int, lines: int = 3) -> str:
    """A label on a few lines. One that is too long loses its middle, as ends tell labels apart."""
    parts = textwrap.wrap(str(label), width) or [""]
    if len(parts) > lines:
        parts[lines - 1 :] = ["…" + " ".join(parts[lines - 1 :])[1 - width :]]
    return "\n".join(parts)


def cell_names(index: pd.Index) -> list[str]:
    """Each row's levels, each shortened so that all of them show."""
    keep = max(24 // index.nlevels, 4)  # letters at each end
    return [
        ", ".join(s if len(s) <= 2 * keep + 1 else f"{s[:keep]}…{s[-keep:]}" for s in levels)
        for levels in index.to_frame(index=False).astype(str).itertuples(index=False)
    ]
