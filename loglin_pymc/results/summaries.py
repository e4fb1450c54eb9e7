"""Draws of probabilities and odds ratios, for any margin."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from ..arrays import Floats
from ..kernels.margins import log_sums
from .draws import Draws, check_distinct, factor_names, margin_index

ROUNDING = 1e-11  # a log odds ratio below this is one that the draw's model makes zero


def probabilities(
    idata: xr.DataTree,
    margin: Any = None,
    given: Any = None,
    *,
    adjust: Any = None,
    group: str = "posterior",
    progressbar: bool = True,
) -> xr.DataArray:
    """Draws of the joint probability of the factors in `margin`, by default all that are left.

    `given` conditions on factors, with a value for each of their levels. `adjust` controls for
    factors, by standardising to their distribution in the pooled sample. The other factors are
    summed out, with strata weighted by their sample totals. `group="predictions"` reads the
    predicted population. A probability given something impossible is NaN.
    """
    draws = Draws.of(idata, group)
    cells = draws.cells
    given, adjust = factor_names(given, cells, "given="), factor_names(adjust, cells, "adjust=")
    rest = [factor for factor in cells.factors if factor not in given + adjust]
    margin = rest if margin is None else factor_names(margin, cells, "margin=")
    check_distinct(margin=margin, given=given, adjust=adjust)

    joint = _log_margin(draws, [margin, given, adjust], progressbar)
    with np.errstate(invalid="ignore"):
        conditional = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    values = _pool(conditional, draws, adjust)
    return draws.labelled(values, {f: cells.levels[f] for f in margin + given}, "probability")


def odds_ratios(
    idata: xr.DataTree,
    a: str,
    b: str,
    given: Any = None,
    *,
    adjust: Any = None,
    group: str = "posterior",
    progressbar: bool = True,
) -> xr.DataArray:
    """Draws of the odds ratios of two factors, which compare each level with the first.

    `given` returns a value for each level of those factors. `adjust` returns their geometric
    mean, weighted by each level's share of the sample. With offsets, these are ratios of rates,
    which are crude over any factor that is not named.
    A ratio is exactly 1 in a draw whose model implies that, and NaN where it involves only
    structural zeros.
    """
    draws = Draws.of(idata, group)
    cells = draws.cells
    given, adjust = factor_names(given, cells, "given="), factor_names(adjust, cells, "adjust=")
    pair = factor_names([a, b], cells, "odds_ratios")
    check_distinct(a=pair[:1], b=pair[1:], given=given, adjust=adjust)
    for factor in pair:
        if len(cells.levels[factor]) < 2:
            raise ValueError(f"{factor!r} has only one level, so it has no odds to compare.")

    axes = [pair[:1], pair[1:], given, adjust]
    logs = _log_margin(draws, axes, progressbar)
    index = margin_index(cells, pair + given + adjust)[0]
    exposure = log_sums(cells.offset[None], np.where(cells.possible, index, -1), logs[0].size)
    exposure = exposure.reshape(logs.shape[1:])
    if cells.offset.any() and group != "predictions":
        logs -= np.nan_to_num(exposure, neginf=0)
    logs[:, np.isinf(exposure)] = np.nan
    with np.errstate(invalid="ignore", over="ignore"):
        contrasts = logs[:, 1:, 1:] - logs[:, :1, 1:] - logs[:, 1:, :1] + logs[:, :1, :1]
        pooled = _pool(contrasts, draws, adjust)
        ratios = np.exp(np.where(abs(pooled) < ROUNDING, 0, pooled))
    versus = {
        f: [f"{level} vs {cells.levels[f][0]}" for level in cells.levels[f][1:]] for f in pair
    }
    return draws.labelled(ratios, versus | {f: cells.levels[f] for f in given}, "odds_ratio")


def _log_margin(draws: Draws, axes: Sequence[list[str]], progressbar: bool) -> Floats:
    """Log expected counts by draw, with one further axis for each list of factors."""
    cells = draws.cells
    shape = [int(np.prod([len(cells.levels[factor]) for factor in axis])) for axis in axes]
    index, size = margin_index(cells, [f for axis in axes for f in axis])[0], int(np.prod(shape))
    draws.check_size(size)
    weights = np.log(cells.totals)[np.maximum(cells.stratum, 0)]
    weighed = len(cells.strata) > 1 and "population" not in draws.data

    def collapse(logs: Floats, _: slice) -> Floats:
        return log_sums(logs + weights if weighed else logs, index, size)

    return np.concatenate(draws.map(collapse, "Summing", progressbar)).reshape(-1, *shape)


def _pool(values: Floats, draws: Draws, adjust: list[str]) -> Floats:
    """The mean over the last axis by its share of the sample, among the layers that are defined."""
    cells = draws.cells
    if not adjust:
        return values[..., 0]
    index = margin_index(cells, adjust)[0]
    weights = np.bincount(index, cells.counts * cells.observed) * ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return (np.where(weights > 0, values, 0) * weights).sum(axis=-1) / weights.sum(axis=-1)
