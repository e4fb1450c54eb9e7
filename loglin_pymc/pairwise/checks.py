"""Checking a table that has no cells, by its two- and three-way margins.

Each margin of the data is compared with that of simulated rows, after those are scaled to its own
lower margins. Further simulated rows, which lack answers as the data do, make the replicates.
"""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import rel_entr

from ..arrays import Floats
from ..kernels.rows import SCALINGS, TRACE, three_way_deviances
from ..posterior.fit import FitCheck
from ..randomness import seeds
from ..table.cells import Cells
from ..table.observations import Codes
from ..workers import workers
from .information import concealed, gap_causes
from .model import Simulated

_EFFORT = 2e9  # for all the replicates, in about nanoseconds
_FEWEST, _MOST = 40, 400  # replicates
_LARGEST_SHARE = 0.2  # of the simulated rows, in one replicate


class _Margins:
    """Every pair and triple of factors, with their counts in some simulated rows."""

    def __init__(self, shape: tuple[int, ...], simulated: Codes) -> None:
        self.shape, self.starts = np.array(shape), np.cumsum([0, *shape])
        varying = np.flatnonzero(self.shape > 1).tolist()
        self.pairs, self.triples = (
            np.array(list(combinations(varying, k)), np.int64).reshape(-1, k) for k in (2, 3)
        )
        self.freedom = np.concatenate(
            [(self.shape - 1)[m].prod(1) for m in (self.pairs, self.triples)]
        )
        self.expected = self._counts(simulated)

    def _counts(self, codes: Codes) -> tuple[np.ndarray, np.ndarray]:
        """By two levels, and by three in ascending order."""
        starts, owner = self.starts, np.repeat(np.arange(len(self.shape)), self.shape)
        marks = codes[:, owner] == (np.arange(len(owner)) - starts[owner]).astype(np.int8)
        ones, by_three = marks.astype(np.float32), np.zeros((len(owner),) * 3, np.float32)
        for level, later in enumerate(starts[owner + 1]):
            some = ones[marks[:, level], later:]
            by_three[level, later:, later:] = some.T @ some
        return ones.T @ ones, by_three

    def compare(self, codes: Codes) -> Floats:
        """The deviance of each pair, and then of each triple."""
        (two, three), starts = self._counts(codes), self.starts
        fitted, firsts = self.expected[0] + np.float64(TRACE), starts[:-1]
        for axis in [0, 1] * 4 * SCALINGS:  # to the margins of every pair at once
            seen, sums = (np.add.reduceat(each, firsts, axis) for each in (two, fitted))
            fitted *= np.repeat(seen / (sums + 1e-300), self.shape, axis)
        by_pair = np.add.reduceat(np.add.reduceat(2 * rel_entr(two, fitted), firsts, 0), firsts, 1)
        by_triple = three_way_deviances(
            three, self.expected[1], starts, self.triples, self.shape.max()
        )
        return np.r_[by_pair[*self.pairs.T], by_triple]

    def standardised(self, deviances: Floats) -> Floats:
        """As normal deviates, by the cube root of Wilson and Hilferty."""
        variance = 2 / (9 * self.freedom)
        return (np.cbrt(deviances / self.freedom) - 1 + variance) / np.sqrt(variance)

    def discrepancies(self, deviances: Floats) -> dict[str, float]:
        found, ends = dict[str, float](), [len(self.pairs)]
        parts = np.split(deviances, ends), np.split(self.standardised(deviances), ends)
        for name, own, deviates in zip(("two_way", "three_way"), *parts, strict=True):
            if len(own):
                found |= {name: own.sum(), f"worst_{name}": deviates.max()}
        return found


def _units(rows: Cells, most: int, rng: np.random.Generator) -> Codes:
    """The data as units of equal weight, thinned where it has a design or is too large."""
    chance = rows.weights / rows.observations.counts
    chance *= min(1 / chance.max(), min(most, rows.effective_size) / rows.weights.sum())
    return np.repeat(rows.codes, rng.binomial(rows.observations.counts, chance.clip(max=1)), axis=0)


def check_margins(likelihood: Simulated, rng: np.random.Generator, progressbar: bool) -> FitCheck:
    rows, (first, second) = likelihood.cells, np.array_split(likelihood.simulated, 2)
    data = _units(rows, int(_LARGEST_SHARE * 2 * len(second)), rng)
    causes = gap_causes(rows)
    with workers(None, progressbar=progressbar) as pool:
        margins = _Margins(rows.shape, first)
        effort = (
            len(data) * len(rows.shape) * sum(rows.shape) ** 2 / 100 + 15 * sum(rows.shape) ** 3
        )

        def replicate(_: Any, seed: int) -> Floats:
            rng = np.random.default_rng(seed)
            codes = second[rng.choice(len(second), len(data), replace=False)]
            return margins.compare(np.where(concealed(rows, causes, codes, rng), -1, codes))

        count = int(np.clip(_EFFORT / effort, _FEWEST, _MOST))
        observed = margins.compare(data)
        replicates = pool.map(replicate, seeds(rng, count), "Replicating")
    own = pd.Series(margins.discrepancies(observed))
    others = pd.DataFrame(map(margins.discrepancies, replicates))
    p_value = (others >= own).mean()
    # Replicates overlap, so they are worth no more than a few times the number that would not.
    worth = min(count, 4 * len(second) / len(data))
    p_values = pd.DataFrame(
        {
            "p_value": p_value,
            "mcse": np.sqrt(p_value * (1 - p_value) / worth).clip(lower=1 / count),
            "observed": own,
            "replicated": others.mean(),
        }
    ).rename_axis("discrepancy")
    p_values.attrs["draws"] = count
    names = np.array(rows.factors, object)
    labels = [":".join(each) for group in (margins.pairs, margins.triples) for each in names[group]]
    by_margin = {
        "residual": margins.standardised(observed).clip(0),
        "expected": np.mean(replicates, axis=0),
    }
    frame = pd.DataFrame(by_margin, pd.Index(labels, name="margin"))
    return FitCheck(p_values, xr.DataArray(frame["residual"]), xr.DataArray(frame["expected"]))
