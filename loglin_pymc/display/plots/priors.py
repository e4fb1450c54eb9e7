"""What the prior contributes."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ...results.densities import prior_posterior
from ...results.intervals import interval_name
from ...workers import check_count
from ..numerals import counted, probability
from .canvas import BLUE, GREY, INK, LITERAL, PALETTE, canvas, legend, wrapped

_MARKERS = "osD^vPX"


def plot_prior_posterior(
    idata: xr.DataTree, coefficient: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """A coefficient's posterior density, and its prior dashed. Its numbers are `prior_posterior`.

    For a term with one coefficient, the ratio of the two at 0 is the Savage–Dickey Bayes factor.
    """
    frame = prior_posterior(idata, coefficient)
    ax, x, attrs = canvas(ax, 8, 4), frame.index.to_numpy(), frame.attrs
    within = (attrs["lower"] <= x) & (x <= attrs["upper"])
    flat = frame["prior"].isna().all()
    entries = [
        (ax.plot(x, frame["posterior"], color=BLUE, linewidth=2)[0], "posterior"),
        (
            ax.fill_between(x[within], frame["posterior"][within], color=BLUE, alpha=0.2, lw=0),
            wrapped(interval_name(), 20),
        ),
        (ax.plot(x, frame["prior"], "--", color=INK)[0], "prior (flat)" if flat else "prior"),
    ]
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    ax.scatter([0, 0], frame.loc[0.0], 22, [INK, BLUE], zorder=3, clip_on=False)
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_ylabel("Density")
    ax.set_xmargin(0)
    ax.lines[0].sticky_edges.y.append(0)  # limits stay automatic, for shared axes
    ax.update_datalim([(x[0], 0)])
    ax.set_xlabel(wrapped(f"Coefficient {frame.index.name}", 70), **LITERAL)
    if (inclusion := attrs["inclusion"]) is not None:
        title = f"Given that its term is in the model (probability {probability(inclusion)})"
        ax.set_title(title, fontsize=10)
    return ax


def plot_prior_sensitivity(
    sensitivity: pd.DataFrame, top: int = 7, *, ax: Axes | None = None
) -> Axes:
    """Inclusion probabilities against the prior's scale, from the numbers of `prior_sensitivity`.

    The `top` terms that change most are named, and any others are grey.
    """
    if not isinstance(sensitivity, pd.DataFrame) or sensitivity.index.names != ["scale", "term"]:
        raise TypeError("sensitivity must be the DataFrame that ll.prior_sensitivity returned.")
    optional = sensitivity.drop(sensitivity.attrs.get("held", []), level="term", errors="ignore")
    if optional.empty:
        raise ValueError("Every model has the same terms, so no probability depends on the prior.")
    values, errors = (optional[name].unstack("term") for name in ("probability", "mcse"))
    named = (values.max() - values.min()).nlargest(check_count(top, "top")).index
    ax, scales = canvas(ax, 8.5, 4.6), values.index.to_numpy()
    entries: list[tuple[Artist, str]] = []
    for i, term in enumerate(values[named].iloc[-1].sort_values(ascending=False).index):
        colour, marker = PALETTE[i % len(PALETTE)], _MARKERS[i % len(_MARKERS)]
        line = ax.errorbar(scales, values[term], 2 * errors[term], c=colour, marker=marker).lines[0]
        entries.append((line, wrapped(term, 32, 3)))
    if others := list(values.columns.difference(named)):
        lines = ax.plot(scales, values[others].to_numpy(), color="0.8", linewidth=0.8, zorder=1)
        entries.append((lines[0], counted(len(others), "other term")))
    if scales[0] <= (own := sensitivity.attrs.get("scale", np.nan)) <= scales[-1]:
        entries.append((ax.axvline(own, color=GREY, linestyle=":"), "the prior's own scale"))
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_xscale("log")
    ax.set_xticks(scales, [f"{scale:.3g}" for scale in scales])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(ylim=(-0.03, 1.03), xlabel="Prior standard deviation of a log odds ratio")
    ax.set_ylabel("Inclusion probability" + " ± 2 standard errors" * bool(errors.any(axis=None)))
    return ax
