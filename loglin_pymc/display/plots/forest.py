"""One forest for every measure: a row for each estimate, with its interval drawn and printed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ...docstrings import documented
from ...errors import check_count
from ...results.effects.measures import described, odds_ratios
from ...results.interval import CiProb, Interval
from ...results.posterior import Result, factor_names
from ...results.summaries import effect_ranks, is_ratio, labelled_summary, odds_ratio_summary
from ..text import counted, estimate
from .canvas import BLUE, INK, LITERAL, SMALL, beside, rows, wrapped

_MOST_ROWS = 24
_WIDTH = 34  # letters, of a label
_LETTER = 0.072  # inches
_WITH_ZERO = ("risk_difference", "kappa")


@documented
def plot_forest(
    draws: xr.DataArray | Mapping[Any, xr.DataArray],
    pooled: xr.DataArray | Mapping[Any, xr.DataArray] | None = None,
    *,
    top: int = _MOST_ROWS,
    ci_prob: CiProb = None,
    ax: Axes | None = None,
) -> Axes:
    """The median and interval of any draws, drawn and printed. Its numbers are `summary`.

    A marker is hollow where the interval includes the value of no effect.

    Parameters
    ----------
    draws
        What `odds_ratios`, `risk_ratios`, `rates`, `kappa`, `heterogeneity` or the like returned,
        or a mapping from label to such draws.
    pooled
        Draws to show as diamonds below the others: those of the same call with `adjust=` in place
        of `given=`, the result of `heterogeneity`, or a mapping from label to draws.
    top
        The most rows to show. Beyond it, the largest effects are chosen.

    Examples
    --------
    >>> table = ll.read_table(ll.datasets.path("ucb"), counts="count", fixed=["Gender", "Dept"])
    >>> idata = ll.average(table, ["Admit*Gender*Dept"], draws=100, random_seed=1)
    >>> each = ll.odds_ratios(idata, "Admit", "Gender", given="Dept")
    >>> ax = ll.plot_forest(each, pooled=ll.odds_ratios(idata, "Admit", "Gender", adjust="Dept"))
    >>> [label.get_text() for label in ax.get_yticklabels()][-2:]
    ['Dept: F', 'Pooled']
    """
    first = next(iter(draws.values())) if isinstance(draws, Mapping) else draws
    interval, name = Interval.of(ci_prob), str(first.name or "value")
    frame = _frame(draws, first, interval, "")
    below = None if pooled is None else _frame(pooled, first, interval, "Pooled")
    return draw_forest(frame, interval, name, is_ratio(first), ax, below, top)


@documented
def plot_odds_ratios(
    idata: Result,
    a: str | None = None,
    b: str | None = None,
    given: Any = None,
    *,
    adjust: Any = None,
    reference: Any = None,
    group: str | None = None,
    ci_prob: CiProb = None,
    ax: Axes | None = None,
    progressbar: bool = True,
) -> Axes:
    """A forest of `odds_ratio_summary`, with a row that pools over `given`.

    Parameters
    ----------
    a, b, given, adjust, reference
        As in `odds_ratios`. With no factors named, these are the main odds ratios.
    group
        As in `odds_ratio_summary`.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.plot_odds_ratios(idata, "A", "B").get_xscale()
    'log'
    """
    group = "posterior" if group is None and a is None else group
    posterior, below = described(idata, group, progressbar, ci_prob=ci_prob), None
    frame = odds_ratio_summary(
        posterior, a, b, given, adjust=adjust, reference=reference, group=group
    )
    if frame.empty:
        raise ValueError("There is no odds ratio to plot. It takes two factors, not both fixed.")
    if a is not None and b is not None and given is not None:
        strata = [f for names in (given, adjust) for f in factor_names(names, posterior.cells, "")]
        pooled = odds_ratios(posterior, a, b, adjust=strata, reference=reference)
        below = labelled_summary(pooled, posterior.interval, "Pooled")
    return draw_forest(frame, posterior.interval, "odds_ratio", True, ax, below)


def _frame(draws: Any, like: xr.DataArray, interval: Interval, label: str) -> pd.DataFrame:
    """The summary of draws on the scale of `like`: a mapping may hold others too."""
    if isinstance(draws, Mapping):
        alike = {name: each for name, each in draws.items() if is_ratio(each) == is_ratio(like)}
        if not alike:
            raise ValueError("pooled= must be on the scale of the draws: ratios beside ratios.")
        return pd.concat(
            [_frame(each, like, interval, _spoken(name)) for name, each in alike.items()]
        )
    return labelled_summary(draws, interval, label)


def _spoken(name: object) -> str:
    words = str(name).replace("_", " ")
    return words.capitalize() if words.islower() else words


def draw_forest(
    frame: pd.DataFrame,
    interval: Interval,
    measure: str,
    ratios: bool,
    ax: Axes | None,
    pooled: pd.DataFrame | None = None,
    top: int = _MOST_ROWS,
) -> Axes:
    """Rows are indexed by the parts of their labels. Parts that all of them share are the title."""
    if frame.empty:
        raise ValueError("There is nothing to plot: every entry is undefined.")
    total, pooled = (
        len(frame) + frame.attrs.get("omitted", 0),
        frame[:0] if pooled is None else pooled,
    )
    frame = frame[effect_ranks(frame["median"], ratios) < check_count(top, "top")]
    pooled = pooled[effect_ranks(pooled["median"], ratios) < top // 4 + 1]
    both = pd.concat([frame, pooled])
    shared = [part for part in both.index[0] if part and all(part in row for row in both.index)]
    labels = [_label([p for p in row if p and p not in shared]) for row in both.index]
    texts = [estimate(row, ratios) for row in both.itertuples()]
    letters = max(len(line) for label in labels for line in [*label.split("\n"), ""])
    ax = rows(ax, labels, 2.7 + _LETTER * (letters + max(map(len, texts))))

    limits = (1e-100, 1e100) if ratios else (-1e100, 1e100)
    median, lower, upper = both[["median", "lower", "upper"]].clip(*limits).to_numpy(float).T
    null = 1 if ratios else 0 if measure in _WITH_ZERO else np.nan
    y, hollow = np.arange(len(both)), (lower <= null) & (null <= upper)
    ax.set_xscale("log" if ratios else "linear")
    for at, colour, marker in ((y[: len(frame)], BLUE, "o"), (y[len(frame) :], INK, "D")):
        ax.hlines(at, lower[at], upper[at], colour, linewidth=2)
        fill = np.where(hollow[at], "white", colour).tolist()
        ax.scatter(median[at], at, 36, fill, marker=marker, edgecolors=colour, lw=1.5, zorder=3)
    if len(pooled):
        ax.axhline(len(frame) - 0.5, color="0.8", linewidth=0.8)
    if not np.isnan(null):
        ax.axvline(null, color=INK, linewidth=0.8)
    if ratios:
        _ratio_axis(ax, min(lower.min(), 0.8), max(upper.max(), 1.25))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.set_title("\n".join(wrapped(part, 40, 2) for part in shared), fontsize=10, **LITERAL)
    cut = f"\n{len(frame)} of the largest among {counted(total, 'estimate')}" * (len(frame) < total)
    ax.set_xlabel(f"{_spoken(measure)}\nMedian and {interval.name}{cut}", size=SMALL, **LITERAL)
    beside(ax, texts)
    return ax


def _label(parts: list[str]) -> str:
    line = " × ".join(parts)
    return line if len(line) <= _WIDTH else "\n".join(wrapped(part, _WIDTH, 3) for part in parts)


def _ratio_axis(ax: Axes, low: float, high: float) -> None:
    """Widen the axis to these ratios. Limits stay automatic, so shared axes hold all their data."""
    ax.update_datalim([(low, 0), (high, 0)], updatey=False)
    ax.autoscale_view(scaley=False)
    spread = ax.get_xlim()[1] / ax.get_xlim()[0]
    steps = (1, 2, 5) if spread < 60 else (1, 3) if spread < 1000 else (1,)
    ax.xaxis.set_major_locator(MaxNLocator(4) if spread < 5 else LogLocator(subs=steps, numticks=6))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter("{x:g}")
