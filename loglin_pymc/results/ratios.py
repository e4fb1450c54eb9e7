"""Odds ratios in summary: how large they are, and on which side of 1."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array, hstack

from ..arrays import Floats
from ..kernels.diagnostics import mcse
from ..table.cells import Cells
from .associations import associations
from .draws import Draws
from .intervals import summarise
from .summaries import ROUNDING, odds_ratios
from .thinning import thinned

_MOST_PAIRS = 8
_MOST_ROWS = 18


def odds_ratio_summary(
    idata: xr.DataTree,
    a: str | None = None,
    b: str | None = None,
    given: Any = None,
    *,
    adjust: Any = None,
    group: str = "posterior",
    progressbar: bool = True,
) -> pd.DataFrame:
    """A row for each of `odds_ratios`, with its `median` and its interval, `lower` to `upper`.

    `p_below`, `p_equal` and `p_above` are the probabilities that it is below, at and above 1, and
    `mcse` is the largest of their standard errors. Undefined ratios have no row.

    With no factors named, these are the main odds ratios: the clearest few of the most probable
    associations, each adjusted for all the other factors. `.attrs["omitted"]` counts the rest.
    """
    if a is None and b is None and given is None and adjust is None and group == "posterior":
        return _main_ratios(thinned(idata), progressbar)
    if a is None or b is None:
        raise ValueError("Name both factors, a and b, or nothing at all for the main odds ratios.")
    ratios = odds_ratios(idata, a, b, given, adjust=adjust, group=group, progressbar=progressbar)
    draws = Draws.of(idata, group)
    dims = [dim for dim in ratios.dims if dim not in draws.sizes]
    labels = [[f"{dim}: {level}" for level in ratios.get_index(dim)] for dim in dims]
    index = [(first, second, ", ".join(rest)) for first, second, *rest in product(*labels)]
    with np.errstate(divide="ignore"):
        return _summary(draws, np.log(ratios.values.reshape(len(draws), -1)), index)


def _summary(draws: Draws, logs: Floats, index: list[tuple[str, str, str]]) -> pd.DataFrame:
    """Intervals are found on the log scale, so that swapping two levels only inverts them."""
    sides = draws.by_chain(np.stack([logs < 0, logs == 0, logs > 0], axis=1))
    with np.errstate(over="ignore"):
        columns = {name: np.exp(values) for name, values in summarise(logs).items()}
    columns |= zip(("p_below", "p_equal", "p_above"), sides.mean(axis=(0, 1)), strict=True)
    columns["mcse"] = np.maximum(mcse(sides).max(axis=0), 1 / len(draws))
    frame = pd.DataFrame(columns, pd.MultiIndex.from_tuples(index, names=["a", "b", "given"]))
    frame = frame[~np.isnan(logs).any(axis=0)]
    frame.attrs = {"draws": len(draws), "omitted": 0}
    return frame


def _main_ratios(idata: xr.DataTree, progressbar: bool) -> pd.DataFrame:
    """As `odds_ratios` with every other factor in `adjust`, but for all pairs in one pass."""
    draws, pairs = Draws.of(idata), associations(idata).query("not fixed").index
    cells, shown = draws.cells, pairs[:_MOST_PAIRS]
    if shown.empty:
        return _summary(draws, np.full((len(draws), 1), np.nan), [("", "", "")])  # no rows
    matrices = [_contrasts(cells, a, b) for a, b in shown]
    matrix = hstack(matrices, "csr")
    shift = np.log(cells.totals)[np.maximum(cells.stratum, 0)] - cells.offset

    def contrast(log_pi: Floats, _: slice) -> Floats:
        return np.where(cells.possible, log_pi + shift, 0) @ matrix

    logs = np.concatenate(draws.map(contrast, "Odds ratios", progressbar))
    logs[abs(logs) < ROUNDING] = 0
    defined = abs(matrix).sum(axis=0) > 0
    logs[:, ~defined] = np.nan
    index = [(x, y, "") for a, b in shown for x in _versus(cells, a) for y in _versus(cells, b)]
    frame = _summary(draws, logs, index)

    pair = np.repeat(np.arange(len(shown)), [m.shape[1] for m in matrices])[defined]
    clarity = pd.Series(abs(logs.mean(axis=0)) / logs.std(axis=0).clip(ROUNDING))[defined]
    rank = clarity.groupby(pair).rank(method="first", ascending=False).to_numpy()
    frame = frame.iloc[np.sort(np.argsort(rank, kind="stable")[:_MOST_ROWS])]
    left_out = sum(len(_versus(cells, a)) * len(_versus(cells, b)) for a, b in pairs[_MOST_PAIRS:])
    frame.attrs["omitted"] = len(rank) - len(frame) + left_out
    return frame


def _versus(cells: Cells, factor: str) -> list[str]:
    first, *others = cells.levels[factor]
    return [f"{factor}: {level} vs {first}" for level in others]


def _contrasts(cells: Cells, a: str, b: str) -> csr_array:
    """Cells by ratios: the weights that give each mean log odds ratio from the log rates."""
    axes = [cells.factors.index(a), cells.factors.index(b)]
    grid = np.moveaxis(np.arange(len(cells.counts)).reshape(cells.shape), axes, [0, 1])
    grid = grid.reshape(*grid.shape[:2], -1)
    corners = np.stack(
        np.broadcast_arrays(grid[1:, 1:], grid[:1, :1], grid[:1, 1:], grid[1:, :1])
    ).reshape(4, -1, grid.shape[2])
    shares = (cells.counts * cells.observed)[grid].sum(axis=(0, 1)) * cells.possible[corners].all(0)
    weights = np.multiply.outer([1, 1, -1, -1], shares / shares.sum(axis=1, keepdims=True).clip(1))
    ratio = np.indices(corners.shape)[1]
    return csr_array(
        (weights.ravel(), (corners.ravel(), ratio.ravel())), (grid.size, corners.shape[1])
    )
