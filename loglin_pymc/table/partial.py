"""Rows that lack some answers, and the cells that each of them could be in.

A class is a cell, or a distinct partly known row. Values by class list the cells first.
"""

import math
from dataclasses import dataclass, field
from itertools import combinations
from typing import Self

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from ..arrays import Bools, Floats, Ints
from ..errors import counted, listing
from ..limits import MAX_PARTIAL_ENTRIES

_MOST_ROUNDS = 2000  # of the EM algorithm


@dataclass(frozen=True, eq=False)
class Partial:
    """The distinct partly known rows. It is false if there are none."""

    codes: Ints = field(default_factory=lambda: np.zeros((0, 0), np.int64))  # -1 is no answer
    counts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def pattern(self) -> Ints:
        """For each row, a number that is the same where the same answers are missing."""
        return (self.codes < 0) @ 2 ** np.arange(self.codes.shape[1])

    def fits(self, shape: tuple[int, ...], possible: Bools) -> csr_array:
        """A matrix with a 1 where a row could be in a cell."""
        if not self:
            return csr_array((0, len(possible)))
        sizes = np.where(self.codes < 0, shape, 1).prod(axis=1)
        if sizes.sum() > MAX_PARTIAL_ENTRIES:
            raise ValueError(
                f"The partly known rows fit {sizes.sum():,} cells between them, and the limit is "
                f"{MAX_PARTIAL_ENTRIES:,}. Choose fewer factors with factors=, or merge levels."
            )
        starts, cells = np.r_[0, np.cumsum(sizes)], np.empty(sizes.sum(), np.int64)
        first = np.ravel_multi_index(tuple(self.codes.clip(0).T), shape)
        grid, pattern = np.arange(len(possible)).reshape(shape), self.pattern
        for one in np.unique(pattern, return_index=True)[1]:
            rows = np.flatnonzero(pattern == pattern[one])
            steps = grid[tuple(slice(None) if code < 0 else 0 for code in self.codes[one])].ravel()
            cells[starts[rows, None] + np.arange(len(steps))] = first[rows, None] + steps
        fits = csr_array((possible[cells].astype(float), cells, starts), (len(self), len(possible)))
        fits.eliminate_zeros()
        return fits

    def account(self, factors: tuple[str, ...], total: int) -> list[str]:
        """What is missing, what is assumed of it, and what the data therefore cannot say."""
        lacking = self.counts @ (self.codes < 0)
        shares = [
            f"{name!r} in {f'{count / total:.1%}' if count > total / 2000 else f'{count:,}'}"
            for name, count in zip(factors, lacking, strict=True)
            if count
        ]
        lines = [
            f"Kept {counted(int(self.counts.sum()), 'unit')} with missing answers: "
            f"{listing(shares, len(shares))}.",
            "Assumed that they are missing at random: the chance that an answer is missing may "
            "depend on the answers that were given, but not on itself. No data can check that.",
        ]
        if self.counts.sum() == total:
            together = (self.codes >= 0).T @ (self.codes >= 0)
            pairs = combinations(range(len(factors)), 2)
            apart = [f"{factors[a]!r} with {factors[b]!r}" for a, b in pairs if not together[a, b]]
            lines.append(
                "No unit has every answer, so the prior alone sets the association of "
                f"{listing(apart) or 'all the factors together'}."
            )
        return lines

    def to_dataset(self) -> xr.Dataset:
        if not self:
            return xr.Dataset()
        return xr.Dataset(
            {
                "table_partial_codes": (("table_partial", "table_factor"), self.codes),
                "table_partial_counts": ("table_partial", self.counts),
            }
        )

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> Self:
        if "table_partial_codes" not in data:
            return cls()
        return cls(*(np.array(data[f"table_partial_{n}"], np.int64) for n in ("codes", "counts")))


def shared_out(by_class: Floats, fits: csr_array, shares: Floats) -> Floats:
    """Values by cell, with each partly known row's divided in proportion to `shares`."""
    whole, partly = np.split(by_class, [len(shares)])
    return whole + shares * (partly / (fits @ shares).clip(1e-300) @ fits)


def saturated_fit(by_class: Floats, fits: csr_array, prior: Floats, tolerance: float) -> Floats:
    """The likeliest means of the cells, with `prior` counts added, by the EM algorithm."""
    means = shared_out(by_class, fits, prior + 1e-300) + prior
    for _ in range(_MOST_ROUNDS):
        before, means = means, shared_out(by_class, fits, means) + prior
        if abs(np.sqrt(means) - np.sqrt(before)).max() < tolerance:
            break
    return means


def smooth_fit(
    by_class: Floats, fits: csr_array, shape: tuple[int, ...], possible: Bools
) -> Floats:
    """A rough fit that assumes no model. Where the data are silent, it leans to independence."""
    table = shared_out(by_class, fits, possible.astype(float)).reshape(shape)
    prior, axes = possible.reshape(shape).astype(float), range(len(shape))
    for axis in axes:
        margin = table.sum(axis=tuple(a for a in axes if a != axis), keepdims=True) + 0.5
        prior *= margin / margin.sum()
    weight = min(math.sqrt(by_class.sum()), possible.sum() / 2)
    return saturated_fit(by_class, fits, prior.ravel() * weight / prior.sum(), 1e-2)
