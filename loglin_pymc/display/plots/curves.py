"""The risk along a numeric covariate."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from ...docstrings import documented
from ...results.effects.contrasts import baseline
from ...results.effects.curves import risk_curve
from ...results.interval import CiProb
from ...results.posterior import Posterior, Result, factor_names
from ..text import number
from .canvas import GREY, LITERAL, PALETTE, canvas, legend

_TICKS = 200  # of the rug


@documented
def plot_risk_curve(
    idata: Result,
    covariate: str,
    given: Any = None,
    *,
    ci_prob: CiProb = None,
    ax: Axes | None = None,
    progressbar: bool = True,
) -> Axes:
    """The median and interval of `risk_curve`, above a rug that shows where the data lie.

    Parameters
    ----------
    covariate
        A numeric covariate of a table with `outcome=`.

    Examples
    --------
    >>> import pandas as pd
    >>> dose = np.linspace(0, 10, 200)
    >>> people = {"dose": dose, "ill": np.random.default_rng(0).random(200) < dose / 10}
    >>> idata = ll.average(ll.Table(pd.DataFrame(people), outcome="ill"), draws=100, random_seed=1)
    >>> ll.plot_risk_curve(idata, "dose").get_xlabel()
    'dose'
    """
    posterior = Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob).thinned()
    draws, cells = risk_curve(posterior, covariate, given), posterior.cells
    assert cells.study
    (name,), subject = (
        factor_names(covariate, cells, "covariate"),
        str(draws.name).replace("_", " "),
    )
    for outcome in (f for f in cells.study.outcomes if f in draws.dims):
        if draws.name == "risk" and draws.sizes[outcome] == 2:
            draws = draws.isel({outcome: baseline(cells, outcome).level})
        if draws.sizes[outcome] == 1:
            subject += f" of {outcome} = {draws[outcome].item()}"
            draws = draws.squeeze(outcome, drop=True)
    dims = [dim for dim in draws.dims if dim not in (*posterior.sizes, name)]
    draws, points = draws.transpose(*posterior.sizes, *dims, name), draws[name].to_numpy()
    ax, entries = canvas(ax, 6.2, 3.6), []
    for at, colour in zip(np.ndindex(*draws.shape[len(posterior.sizes) : -1]), cycle(PALETTE)):
        own = draws.isel(dict(zip(dims, at, strict=True)))
        median, lower, upper = posterior.interval.bounds(
            own.values.reshape(-1, len(points))
        ).values()
        ax.fill_between(points, lower, upper, color=colour, alpha=0.18, linewidth=0)
        (line,) = ax.plot(points, median, color=colour)
        entries.append((line, ", ".join(f"{dim}: {own[dim].item()}" for dim in dims)))
    values, shares = cells.study.numbers[name], (np.arange(_TICKS) + 0.5) / _TICKS
    rug = np.quantile(values, shares, weights=cells.weights, method="inverted_cdf")
    rug = rug[(rug >= points[0]) & (rug <= points[-1])]
    ax.vlines(rug, 0, 0.03, GREY, transform=ax.get_xaxis_transform(), linewidth=0.5)
    if draws.name == "odds_ratio":
        ax.set_yscale("log")
        ax.axhline(1, color=GREY, linewidth=0.8)
        ax.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        ax.yaxis.set_major_formatter("{x:g}")
        subject += f", against {number(draws.attrs['against'])}"
    else:
        ax.set_ylim(bottom=0)
    ax.set_xlabel(name, **LITERAL)
    ax.set_title(f"{subject[0].upper()}{subject[1:]}", loc="left", fontsize=10, **LITERAL)
    ax.set_ylabel(f"Median and {posterior.interval.short_name}")
    if dims:
        legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
