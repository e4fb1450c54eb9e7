"""How the second of two answers on one scale differs from the first, in the same units."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import softmax

from ...arrays import Floats, Ints
from ..posterior import Posterior
from .contrasts import ROUNDING
from .textbook import has_classical, margin, wald


class Change(NamedTuple):
    """Draws, with the classical estimate, lower and upper if the table has them."""

    draws: xr.DataArray
    classical: Floats | None


def squares(posterior: Posterior) -> dict[str, tuple[str, str]]:
    """The pairs declared as a `Square` whose margins may differ, by the term that lets them."""
    cells = posterior.cells
    return {
        term.label: (a, b)
        for term in posterior.terms
        if len(term.factors) == 2
        for a, b in permutations(term.factors)
        if term.label == f"shift({a}, {b})"
        and not (cells.grid.is_fixed(a) or cells.grid.is_fixed(b) or cells.has_exposure)
        and cells.possible.all()
    }


def paired_odds_ratio(posterior: Posterior, before: str, after: str, ranks: Ints) -> Change:
    """The units that rise in rank over those that fall. With two levels it is McNemar's ratio."""
    rises = ranks[:, None] < ranks
    shares, counts = _square(posterior, before, after)
    logs = np.log(shares[:, rises].sum(axis=1) / shares[:, rises.T].sum(axis=1))
    draws = posterior.labelled(np.exp(np.where(abs(logs) < ROUNDING, 0, logs)), {}, "odds_ratio")
    if counts is None:
        return Change(draws, None)
    up, down = (counts[side].sum() or np.nan for side in (rises, rises.T))
    return Change(
        draws,
        np.exp(
            wald(posterior.cells, posterior.interval, np.log(up / down), np.add(1 / up, 1 / down))
        ),
    )


def share_differences(posterior: Posterior, before: str, after: str) -> Change:
    """By level: its share after, less its share before."""
    shares, counts = _square(posterior, before, after)
    rows = shares.sum(axis=1) - shares.sum(axis=2)
    coords = {after: posterior.cells.levels[after]}
    draws = posterior.labelled(np.where(abs(rows) < 1e-14, 0, rows), coords, "risk_difference")
    if counts is None:
        return Change(draws, None)
    gains, losses = ((counts.sum(axis) - counts.diagonal()) / counts.sum() for axis in (0, 1))
    variance = (gains + losses - (gains - losses) ** 2) / counts.sum()
    return Change(draws, wald(posterior.cells, posterior.interval, gains - losses, variance))


def _square(posterior: Posterior, before: str, after: str) -> tuple[Floats, Floats | None]:
    cells, shares = (
        posterior.cells,
        softmax(posterior.margins.log_margin([before, after]), axis=(1, 2)),
    )
    return shares, margin(cells, [], [before, after]).counts[0] if has_classical(cells) else None
