"""A report's figures, as images that a page can hold."""

import base64
import io
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import xarray as xr
from matplotlib import style
from matplotlib.axes import Axes

from ..results.draws import read_record
from ..results.models import read_models
from .plots.canvas import Sheet
from .plots.fit import plot_fit
from .plots.forest import plot_odds_ratios
from .plots.graph import plot_graph
from .plots.models import plot_model_probabilities
from .plots.mosaic import plot_mosaic
from .plots.population import plot_population

_DOTS, _PIXELS = 160, 90  # to an inch, in the image and on the page


class Image(NamedTuple):
    section: str
    caption: str
    png: str  # in base 64
    width: int


def figures(idata: xr.DataTree, sections: Collection[str]) -> list[Image]:
    """The figures that have something to show, for these sections."""
    plots: list[tuple[str, str, Callable[..., Axes]]] = [
        (
            "Data",
            "Each tile has the area of its cell's posterior mean. Blue tiles hold more than the "
            "simpler model would give them, and red tiles less. Factors not shown are summed out.",
            partial(plot_mosaic, progressbar=False),
        ),
        (
            "Odds ratios",
            "A hollow marker's interval includes 1.",
            partial(plot_odds_ratios, progressbar=False),
        ),
        (
            "Population",
            "The population behind the counts.",
            partial(plot_population, progressbar=False),
        ),
        ("Fit", "Observed against fitted counts.", partial(plot_fit, progressbar=False)),
    ]
    if read_models(idata).sizes["model"] > 1:
        plots.append(("Models", "The most probable models.", plot_model_probabilities))
    if len(read_record(idata).cells.factors) > 2:
        plots.append(("Models", "Two factors are joined if a term links them.", plot_graph))
    return [
        Image(section, caption, *_render(plot, idata))
        for section, caption, plot in plots
        if section in sections
    ]


def _render(plot: Callable[..., Axes], idata: xr.DataTree) -> tuple[str, int]:
    with style.context("default"):  # a report looks the same whatever style is in use
        sheet, buffer = Sheet(layout="constrained"), io.BytesIO()
        plot(idata, ax=sheet.add_subplot())
        sheet.savefig(buffer, format="png", dpi=_DOTS, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode(), round(sheet.get_figwidth() * _PIXELS)
