"""How the posterior's table departs from a simpler one: the numbers behind a mosaic."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Floats, Ints
from ..errors import warn
from ..table.cells import Cells
from ..terms.basis import Basis, Block
from ..terms.formula import parse
from ..terms.levels import Nominal
from .associations import associations
from .draws import Draws, check_distinct, factor_names, margin_index
from .intervals import summarise
from .margins import adder, margin_labels
from .summaries import probabilities
from .thinning import thinned

MOSAIC_FACTORS = 4  # one for each side

_MOST_TILES = 200
_MOST_CYCLES = 200
_TOLERANCE = 1e-9  # relative, of each fitted count


def departures(
    idata: xr.DataTree, factors: Any = None, against: str | None = None, *, progressbar: bool = True
) -> pd.DataFrame:
    """A row for each cell of a margin: how far its mean count μ is from that of a simpler table.

    Each draw of μ is fitted by the model `against`, a formula of whole factors, to give μ₀ and the
    residual (μ − μ₀)/√μ₀. The default is independence, or equal rates for one factor. The fixed
    margin, the offsets and the structural zeros are always kept. `expected` and `reference` are the
    means of μ and μ₀, and `median`, `lower` and `upper` summarise the residual.

    `factors` defaults to at most four, which are the most strongly associated.
    """
    idata = thinned(idata)
    draws = Draws.of(idata)
    cells = draws.cells
    factors = factor_names(factors, cells, "factors=") or _leading_factors(idata, cells)
    check_distinct(factors=factors)
    index, shape = margin_index(cells, factors)
    shares = probabilities(idata, factors, progressbar=progressbar).values.reshape(len(draws), -1)
    means = shares * cells.totals.sum()
    if cells.hidden.any():  # the total is that of the observed cells alone
        seen = draws.map(lambda logs, _: np.exp(logs) @ cells.observed, "Summing", progressbar)
        means /= np.concatenate(seen)[:, None].clip(1e-100)

    exposure = np.bincount(index, np.exp(cells.offset - cells.offset.max()) * cells.possible)
    start = exposure if cells.offset.any() else (exposure > 0).astype(float)
    position = dict(zip(factors, np.indices(shape).reshape(len(shape), -1), strict=True))
    groups = [
        np.unique([position[f] for f in margin], axis=1, return_inverse=True)[1].ravel()
        for margin in _margins(cells, factors, against)
    ]
    reference = _fit(means, start, [*groups, _strata(cells, factors, index)])
    gap = np.where(abs(means - reference) < 100 * _TOLERANCE * reference, 0, means - reference)
    frame = pd.DataFrame(
        {
            "observed": np.bincount(index, np.where(cells.hidden, np.nan, cells.counts)),
            "expected": means.mean(axis=0),
            "reference": reference.mean(axis=0),
            **summarise(gap / np.sqrt(reference.clip(1e-300))),
        },
        margin_labels(cells, factors),
    )
    frame.loc[exposure == 0, ["median", "lower", "upper"]] = np.nan
    frame.attrs["against"] = against or ("independence" if len(factors) > 1 else "equal rates")
    frame.attrs["fixed"] = [f for f in factors if f in (cells.fixed or ())]
    return frame


def _leading_factors(idata: xr.DataTree, cells: Cells) -> list[str]:
    """Grow a set from the strongest association, preferring factors that are linked to it."""
    pairs = associations(idata).sort_values("fixed", kind="stable").query("probability > 0").index
    chosen = list(pairs[0] if len(pairs) else cells.factors[:1])
    while len(chosen) < min(MOSAIC_FACTORS, len(cells.factors)):
        linked = [f for pair in pairs if set(pair) & set(chosen) for f in pair]
        factor = next(f for f in [*linked, *cells.factors] if f not in chosen)
        if len(chosen) > 1 and prod(len(cells.levels[f]) for f in [*chosen, factor]) > _MOST_TILES:
            break
        chosen.append(factor)
    # What the design fixed is split first, so that the later splits show the responses.
    return sorted(chosen, key=lambda f: (f not in (cells.fixed or ()), cells.factors.index(f)))


def _margins(cells: Cells, factors: list[str], against: str | None) -> list[list[str]]:
    if against is None:
        return [[factor] for factor in factors] if len(factors) > 1 else []
    basis = Basis([Block(Nominal(), {f: cells.levels[f]}) for f in factors], factors)
    return [sorted(term.factors) for term in parse(against, basis, "against=")]


def _strata(cells: Cells, factors: list[str], index: Ints) -> Ints:
    """The groups of the margin's cells whose totals the design fixed."""
    stratum = cells.stratum
    if cells.fixed:
        stratum = margin_index(cells, [f for f in cells.fixed if f in factors])[0]
    group = np.zeros(index.max() + 1, np.int64)
    group[index] = stratum
    return group - group.min() if (group[index] == stratum).all() else 0 * group


def _fit(means: Floats, start: Floats, groups: list[Ints]) -> Floats:
    """Iterative proportional fitting of every draw at once."""
    fitted = np.tile(start, (len(means), 1))
    margins = [(group, add, means @ add) for group in groups for add in [adder(group)]]
    for _ in range(_MOST_CYCLES):
        before = fitted.copy()
        for group, add, wanted in margins:
            fitted *= (wanted / (fitted @ add).clip(1e-300))[:, group]
        if (abs(fitted - before) <= _TOLERANCE * fitted).all():
            return fitted
    if (abs(fitted - before) > 1e-3 * np.sqrt(fitted)).any():
        warn("The reference model was fitted only roughly. Choose a simpler one with against=.")
    return fitted
