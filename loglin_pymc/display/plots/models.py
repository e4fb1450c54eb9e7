"""Plots of the evidence: the best models, the graph, and what the prior contributes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from ...docstrings import documented
from ...errors import check_count
from ...results.interval import CiProb
from ...results.models import associations, best_models
from ...results.posterior import Posterior, Result
from ...results.priors import prior_posterior
from ..text import counted, mark, probability
from .canvas import BLUE, GREY, INK, LITERAL, PALETTE, beside, canvas, legend, rows, wrapped
from .network import draw_network

_WIDTH = 46  # letters
_FAINT = 0.05  # among many factors, a less probable edge is not drawn
_IN_DOUBT = (0.25, 0.95)  # and only these are labelled
_MOST_LABELS = 10
_FEW, _MANY = 4, 12  # factors
_MARKERS = "osD^vPX"


@documented
def plot_model_probabilities(idata: Result, top: int = 10, *, ax: Axes | None = None) -> Axes:
    """A bar for each of the best models. Its numbers are `best_models`.

    Where formulas are long, each is written as its difference from the best model.

    Parameters
    ----------
    top
        The number of models.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.plot_model_probabilities(idata).get_yticklabels()[0].get_text()
    'A*B'
    """
    best = best_models(idata, top)
    labels, values = list(best.index), best["probability"].tolist()
    changes = [_difference(terms, best["terms"].iloc[0]) for terms in best["terms"]]
    if max(map(len, labels)) > max(_WIDTH, 2 * max(map(len, changes))) and best["terms"].is_unique:
        labels = changes
    if others := best.attrs["others"]:
        labels.append(counted(others, "other model"))
        values.append(best.attrs["rest"])
    ax = rows(ax, [wrapped(label, _WIDTH) for label in labels], 8)
    ax.barh(range(len(best)), best["probability"], 0.66, color=BLUE)
    ax.errorbar(best["probability"], np.arange(len(best)), xerr=2 * best["mcse"], fmt="none", c=INK)
    beside(ax, [probability(value) for value in values] if len(values) > 1 else ["1"])
    ax.set_xlim(0, min(1, ax.get_xlim()[1]))
    ax.set_xlabel("Posterior probability" + " ± 2 standard errors" * bool(best["mcse"].any()))
    return ax


def _difference(terms: tuple[str, ...], best: tuple[str, ...]) -> str:
    changes = [f"+ {term}" for term in terms if term not in best]
    changes += [f"− {term}" for term in best if term not in terms]
    return " ".join(["best", *changes]) if changes else f"best ({counted(len(best), 'term')})"


@documented
def plot_graph(idata: Result, *, ax: Axes | None = None) -> Axes:
    """The factors, joined by lines as heavy as the probability that some term links them.

    Its numbers are `associations`. Among more than 12 factors it draws only the strongest of the
    probable links, as heavy as their strength, and puts linked factors side by side.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.plot_graph(idata).get_title()
    'Probability of a direct association'
    """
    posterior = Posterior.of(idata)
    pairs, factors = associations(posterior), posterior.cells.factors
    if len(factors) > _MANY:
        return draw_network(pairs, factors, ax)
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


@documented
def plot_prior_posterior(
    idata: Result, coefficient: str | None = None, *, ci_prob: CiProb = None, ax: Axes | None = None
) -> Axes:
    """A coefficient's posterior density, and its prior dashed. Its numbers are `prior_posterior`.

    For a term with one coefficient, the ratio of the two at 0 is the Savage–Dickey Bayes factor.

    Parameters
    ----------
    coefficient
        The label of an entry of `beta`. The default is that of `prior_posterior`.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.plot_prior_posterior(idata).get_xlabel()
    'Coefficient A:B'
    """
    posterior = Posterior.of(idata, ci_prob=ci_prob)
    frame = prior_posterior(posterior, coefficient)
    ax, x, attrs = canvas(ax, 8, 4), frame.index.to_numpy(), frame.attrs
    within = (attrs["lower"] <= x) & (x <= attrs["upper"])
    flat = frame["prior"].isna().all()
    entries = [
        (ax.plot(x, frame["posterior"], color=BLUE, linewidth=2)[0], "posterior"),
        (
            ax.fill_between(x[within], frame["posterior"][within], color=BLUE, alpha=0.2, lw=0),
            wrapped(posterior.interval.name, 20),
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


@documented
def plot_prior_sensitivity(
    sensitivity: pd.DataFrame, top: int = 7, *, ax: Axes | None = None
) -> Axes:
    """Inclusion probabilities, or estimates with their intervals, against what was varied.

    Parameters
    ----------
    sensitivity
        What `prior_sensitivity` returned.
    top
        The number of lines to name, which are those that change most. Any others are grey.

    Examples
    --------
    >>> table = ll.Table([[30, 20], [60, 15]], fixed="A")
    >>> sensitivity = ll.prior_sensitivity(table, [0.5, 1], draws=100, random_seed=1)
    >>> ll.plot_prior_sensitivity(sensitivity).get_xticks().tolist()
    [0.5, 1.0]
    """
    if not isinstance(sensitivity, pd.DataFrame) or sensitivity.index.names[0] not in (
        "scale",
        "odds",
    ):
        raise TypeError("sensitivity must be the DataFrame that ll.prior_sensitivity returned.")
    if of_terms := "probability" in sensitivity:
        frame = sensitivity.drop(sensitivity.attrs.get("held", []), level="term", errors="ignore")
        if frame.empty:
            raise ValueError(
                "Every model has the same terms, so no probability depends on the prior. To plot "
                "an estimate, give prior_sensitivity an estimate=."
            )
        value, reach = frame["probability"], 2 * frame["mcse"]
        frame = pd.DataFrame({"median": value, "lower": value - reach, "upper": value + reach})
        label = "Inclusion probability" + " ± 2 standard errors" * bool(reach.any())
    else:
        frame, label = sensitivity, f"Median and {sensitivity.attrs.get('interval', 'interval')}"
    names = [", ".join(map(str, row.Index[1:])) + mark(row) for row in frame.itertuples()]
    frame = frame.set_index([frame.index.get_level_values(0), names])
    values, lower, upper = (frame[name].unstack() for name in ("median", "lower", "upper"))
    named = (values.max() - values.min()).nlargest(check_count(top, "top")).index
    ax, scales = canvas(ax, 8.5, 4.6), values.index.to_numpy()
    entries: list[tuple[Artist, str]] = []
    for i, name in enumerate(values[named].iloc[-1].sort_values(ascending=False).index):
        colour, marker = PALETTE[i % len(PALETTE)], _MARKERS[i % len(_MARKERS)]
        errors = [values[name] - lower[name], upper[name] - values[name]]
        line = ax.errorbar(scales, values[name], errors, c=colour, marker=marker).lines[0]
        entries.append((line, wrapped(name, 32, 3)))
    if others := list(values.columns.difference(named)):
        lines = ax.plot(scales, values[others].to_numpy(), color="0.8", linewidth=0.8, zorder=1)
        entries.append((lines[0], counted(len(others), "other term" if of_terms else "other")))
    if scales[0] <= (own := sensitivity.attrs.get("scale", np.nan)) <= scales[-1]:
        entries.append((ax.axvline(own, color=GREY, linestyle=":"), "as declared"))
    if (threshold := sensitivity.attrs.get("threshold")) is not None:
        entries.append((ax.axhline(threshold, color=INK, linewidth=0.8), "the threshold"))
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_xscale("log" if scales[0] else "linear")
    ax.set_xticks(scales, [f"{scale:.3g}" for scale in scales])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(ylim=(-0.03, 1.03) if of_terms else None, ylabel=label)
    ax.set_xlabel(wrapped(sensitivity.attrs.get("varied", "Scale of the prior"), 70), **LITERAL)
    return ax
