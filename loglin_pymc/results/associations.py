"""The posterior of the association graph."""

from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Bools, Floats
from ..kernels.diagnostics import mcse
from ..model.record import Record
from .draws import Draws
from .models import read_models


def associations(idata: xr.DataTree) -> pd.DataFrame:
    """A row for each pair of factors, the most probable and then the strongest first.

    `probability` is that of a model with some term that links the pair, and `mcse` its standard
    error. `certain` marks the pairs on which all the models agree by construction. `strength` is
    the root mean square that the linking terms add to a log mean. `fixed` marks the pairs whose
    margin the design fixed.
    """
    draws, models = Draws.of(idata), read_models(idata)
    record, cells = draws.record, draws.cells
    pairs = list(combinations([f for f in cells.factors if len(cells.levels[f]) > 1], 2))
    links = _links(record, pairs)
    linked = models["has_term"].values.astype(bool) @ links
    probability = np.where(linked.all(axis=0), 1, models["probability"].values @ linked).clip(0, 1)
    optional = models["optional"].values.astype(bool)
    certain = links[~optional].any(axis=0) | ~links.any(axis=0)
    fixed = np.array([set(pair) <= set(cells.fixed or ()) for pair in pairs], bool)
    frame = pd.DataFrame(
        {
            "probability": np.where(fixed, 1.0, probability),
            "mcse": np.where(certain | fixed, 0, _errors(draws, models, links, linked)),
            "strength": np.sqrt(_squares(draws) @ links[record.term_of] / len(cells.counts)),
            "certain": certain | fixed,
            "fixed": fixed,
        },
        pd.MultiIndex.from_tuples(pairs, names=["a", "b"]),
    )
    return frame.iloc[np.lexsort([-frame["strength"], -frame["probability"].round(2)])]


def _links(record: Record, pairs: list[tuple[str, str]]) -> Bools:
    """By term and pair. A component on several factors, like a square's margins, may link none."""
    links = [[frozenset(pair) in term.links for pair in pairs] for term in record.terms]
    return np.array(links, bool).reshape(len(record.terms), len(pairs))


def _squares(draws: Draws) -> Floats:
    if "beta" not in draws.data:
        return np.full(len(draws.record.term_of), np.nan)
    return (draws.rows("beta", ["coefficient"]) ** 2).mean(axis=0)


def _errors(draws: Draws, models: xr.Dataset, links: Bools, linked: Bools) -> Floats:
    """From the chains, or by the delta method from the errors of the models' evidence."""
    if draws.data.attrs.get("method") == "jump":
        included = draws.rows("included", ["term"]).astype(bool)
        return np.maximum(mcse(draws.by_chain(included @ links)), 1 / len(draws))
    if "log_evidence_mcse" not in models:
        return np.zeros(links.shape[1])
    weights, refined = models["probability"].values, models["refined"].values.astype(bool)
    shakes = abs(linked - weights @ linked).T * weights * models["log_evidence_mcse"].values
    return np.sqrt((shakes[:, refined] ** 2).sum(axis=1) + shakes[:, ~refined].sum(axis=1) ** 2)
