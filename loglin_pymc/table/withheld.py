"""Answers that are missing not at random: a selection model (Diggle and Kenward 1994).

Each pattern of blanks has a base chance that depends only on the answers that it gives, and a
whole row has what is left. That is missing at random, and the base then cancels from π's posterior.
Each blank multiplies its pattern's odds by a number for the level withheld, which the prior sets.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from numbers import Real
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.linalg import helmert
from scipy.sparse import coo_array, csr_array, hstack

from ..arrays import Bools, Floats, Ints, indicators
from ..errors import listing, unknown
from ..labels import Factor, factor_name, positions
from ..limits import MAX_CHANCES
from .chances import Chances
from .grid import Grid, margin_places
from .observations import Codes, Observations, shared_out, smooth_fit

_NARROW, _WIDE = 1.5, 10.0  # prior standard deviations, in the log odds of a base chance
_MOST_EFFECTS, _UNITS_EACH = 100, 5  # of a pattern's interactions


@dataclass(frozen=True)
class NotAtRandom:
    """For `missing=`: the chance of a blank may depend on the answer that was withheld.

    No data can say how, so you do, and the intervals allow for your doubt.

    Parameters
    ----------
    odds
        For some factors, the odds of a blank at some levels as multiples of those at the rest:
        `{"vote": {"no": 3}}` triples them for "no". By default every multiple is 1.
    scale
        The standard deviation of the log of that ratio, between any two levels of any factor that
        has blanks. At 1, the ratio is within 5 times its stated value, either way, with
        probability 0.9. At 0 it is known.

    Examples
    --------
    >>> missing = ll.NotAtRandom({"independence": {"no": 3}}, scale=0.5)
    >>> ll.read_table(ll.datasets.path("slovenia"), counts="count", missing=missing).shape
    (2, 2, 2)
    """

    odds: Mapping[Any, Mapping[Any, float]] | None = None
    scale: float = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        odds = {} if self.odds is None else self.odds
        if not isinstance(odds, Mapping) or not all(isinstance(v, Mapping) for v in odds.values()):
            raise TypeError("odds= takes levels for each factor, as in {'vote': {'no': 3}}.")
        for value in (value for each in odds.values() for value in each.values()):
            if not (isinstance(value, Real) and 1e-6 <= float(value) <= 1e6):
                raise ValueError(f"Each of odds= must be a number from 1e-6 to 1e6, not {value!r}.")
        if not (isinstance(self.scale, Real) and 0 <= self.scale <= 10):
            raise ValueError(f"scale= must be a number from 0 to 10, not {self.scale!r}.")

    def log_odds(self, levels: Mapping[str, Any], blank: Collection[str]) -> Floats:
        """By factor and level, for a table in which these factors have blanks."""
        names, logs = list(levels), np.zeros((len(levels), max(map(len, levels.values()))))
        for key, given in (self.odds or {}).items():
            if (name := factor_name(key)) not in names:
                raise unknown("factor in odds=", key, names)
            if name not in blank:
                raise ValueError(
                    f"odds= names {name!r}, which has no blanks. Leave it out, or list its codes "
                    "for no answer in na_values=."
                )
            for level, at in zip(given, positions(levels[name], given), strict=True):
                if at < 0:
                    raise unknown(f"level of {name} in odds=", level, levels[name])
                logs[names.index(name), at] = math.log(given[level])
        return logs

    def on(self, levels: Mapping[str, Any], factors: Mapping[str, Factor]) -> "Withheld | None":
        blank = [name for name, factor in factors.items() if factor.codes.min() < 0]
        logs = self.log_odds(levels, blank)
        return Withheld.of(logs, self.scale) if blank else None


@dataclass(frozen=True, eq=False)
class Withheld:
    """`NotAtRandom`, lined up with a table."""

    log_odds: Floats  # by factor and level
    scale: float

    @classmethod
    def of(cls, log_odds: Floats, scale: float) -> Self | None:
        """It is None if this is missing at random after all."""
        return cls(log_odds, float(scale)) if scale or log_odds.any() else None

    def observations(self, grid: Grid, by_cell: Ints, codes: Codes, counts: Ints) -> Observations:
        seen = Observations.of_rows(grid, by_cell, codes, counts)
        patterns, pattern = self.patterns(codes)
        if grid.size * len(patterns) > MAX_CHANCES:
            raise ValueError(
                f"NotAtRandom needs a chance for each of {len(patterns):,} patterns of blanks in "
                f"each of {grid.size:,} cells, and the limit is {MAX_CHANCES:,}. Choose fewer "
                "factors with factors=."
            )
        units = np.r_[by_cell.sum(), np.bincount(pattern, counts)]
        offset, tilt = self._tilt(grid, patterns)
        base = _base(grid, patterns, units)
        entries = seen.map.indices * len(patterns) + 1 + pattern[seen.map.tocoo().row]
        chances = Chances(
            1.0,
            entries[:, None],
            offset,
            hstack([tilt, csr_array(base.shape)], "csr"),
            np.zeros_like(offset),
            base=hstack([csr_array(tilt.shape), base], "csr"),
            base_offset=np.zeros_like(offset) + np.log((units + 1) / (units.sum() - units + 1)),
        )
        guess = _guess(seen, grid, offset.ravel()[entries])
        return replace(seen, map=guess, mechanism=self, chances=chances)

    @staticmethod
    def patterns(codes: Codes) -> tuple[Bools, Ints]:
        """Of blanks, after that of a whole row; and which of those others each row has."""
        patterns, pattern = np.unique(codes < 0, axis=0, return_inverse=True)
        return np.r_[patterns[:1] & False, patterns], pattern

    def _tilt(self, grid: Grid, patterns: Bools) -> tuple[Floats, csr_array]:
        """By cell and pattern: the stated log odds, and columns for the doubt about them."""
        offset = np.zeros((grid.size, len(patterns)))
        columns = [csr_array((offset.size, 0))]
        for axis in np.flatnonzero(patterns.any(axis=0)).tolist():
            level, size = margin_places(grid.shape, [axis]), grid.shape[axis]
            logs = self.log_odds[axis, :size]
            offset += np.outer((logs - logs.mean())[level], patterns[:, axis])
            if self.scale and size > 1:
                columns.append(csr_array(np.kron(self.doubt(size)[level], patterns[:, [axis]])))
        return offset, hstack(columns, "csr")

    def doubt(self, size: int) -> Floats:
        """By level of a factor: the change in its log odds for each of the factor's parameters."""
        return helmert(size).T * self.scale / math.sqrt(2)

    def recorded(self, grid: Grid) -> Mapping[str, Any]:
        return grid.levels

    def account(self, grid: Grid) -> list[str]:
        stated = [
            f"{math.exp(log):.3g} times for {name} = {level}"
            for (name, levels), logs in zip(grid.levels.items(), self.log_odds, strict=True)
            for level, log in zip(levels, logs, strict=False)
            if log
        ]
        centre = f"{listing(stated)}, against its other levels" if stated else "alike at all levels"
        doubt = f", give or take a factor of {math.exp(1.645 * self.scale):.2g} (90% sure)"
        return [
            "Assumed that the chance of a blank may depend on the answer withheld: its odds are "
            f"{centre}{doubt * bool(self.scale)}. No data can check that."
        ]

    def to_dataset(self, grid: Grid) -> xr.Dataset:
        odds = ("table_factor", "table_answer"), self.log_odds
        return xr.Dataset({"table_blank_log_odds": odds, "table_blank_scale": self.scale})

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> Self | None:
        if "table_blank_scale" not in data:
            return None
        return cls(np.array(data["table_blank_log_odds"]), float(data["table_blank_scale"]))


def _base(grid: Grid, patterns: Bools, units: Floats) -> csr_array:
    """Columns for each pattern's log odds: as high an order of its answers as its units can bear.

    What they left out, or what a narrow prior held back, would be put down to the answers withheld.
    """
    blocks = []
    for p in range(1, len(patterns)):
        given, margins = np.flatnonzero(~patterns[p]).tolist(), list[tuple[int, ...]]()
        for order in range(1, len(given) + 1):
            higher = list(combinations(given, order))
            width = sum(math.prod(grid.shape[a] for a in axes) for axes in higher)
            if width > (min(_MOST_EFFECTS, units[p] / _UNITS_EACH) if order > 1 else 2 * units[p]):
                break
            margins = higher
        own = indicators([margin_places(grid.shape, axes) for axes in [(), *margins]]).tocoo()
        effect = np.clip(math.sqrt(units[p] / own.shape[1]) / 2, _NARROW, _WIDE)
        sizes, shape = np.where(own.col, effect, _WIDE), (grid.size * len(patterns), own.shape[1])
        blocks.append(coo_array((sizes, (own.row * len(patterns) + p, own.col)), shape))
    return hstack(blocks, "csr")


def _guess(seen: Observations, grid: Grid, log_odds: Floats) -> csr_array:
    """Rough weights for the map, under which its best fit deals out the blanks by these odds."""
    fits, answering = seen.map.copy(), smooth_fit(seen.by_class, seen.map, grid)
    fits.data = np.exp(log_odds)
    everyone = shared_out(seen.by_class + 1e-9, fits, answering)
    fits.data *= (answering / everyone)[fits.indices]
    return fits
