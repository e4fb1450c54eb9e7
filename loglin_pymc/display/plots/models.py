"""The probabilities of the best models."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ...results.best import best_models
from ..numerals import counted, probability
from .canvas import BLUE, INK, beside, rows, wrapped

_WIDTH = 46  # letters


def plot_model_probabilities(idata: xr.DataTree, top: int = 10, *, ax: Axes | None = None) -> Axes:
    """A bar for each of the best models. Its numbers are `best_models`.

    Where formulas are long, each is written as its difference from the best model.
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
    beside(ax, "", [probability(value) for value in values] if len(values) > 1 else ["1"])
    ax.set_xlim(0, min(1, ax.get_xlim()[1]))
    ax.set_xlabel("Posterior probability" + " ± 2 standard errors" * bool(best["mcse"].any()))
    return ax


def _difference(terms: tuple[str, ...], best: tuple[str, ...]) -> str:
    changes = [f"+ {term}" for term in terms if term not in best]
    changes += [f"− {term}" for term in best if term not in terms]
    return " ".join(["best", *changes]) if changes else f"best ({counted(len(best), 'term')})"
