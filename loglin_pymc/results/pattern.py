"""What a model implies, found by examining one table that it generates.

A linear identity that holds for random coefficients holds for all of them. So these tests need to
know nothing of symmetries, hierarchy or strata.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ..arrays import Bools, Floats
from ..kernels.margins import log_rates
from ..model.record import Record

_ROUNDING = 1e-9


def _vanishes(values: np.ndarray) -> bool:
    return bool((abs(values) < _ROUNDING).all())


@dataclass(frozen=True)
class Pattern:
    """Log rates, or contrasts of them, with an axis for each factor."""

    values: Floats
    factors: tuple[str, ...]

    @classmethod
    def of(cls, record: Record, included: Bools, strata: bool = False) -> "Pattern":
        """A table with these terms, and with any totals in the strata if those are asked for."""
        cells, model, rng = record.cells, record.select(included), np.random.default_rng(0)
        size = len(cells.counts)
        beta = rng.standard_normal((1, len(model.term_of))) * np.sqrt(size)
        values = log_rates(model.design, beta, np.zeros(size))[0]
        if strata:
            values += rng.standard_normal(size + 1)[cells.stratum - cells.stratum.min()]
        return cls(values.reshape(cells.shape), cells.factors)

    def contrasts(self, *factors: str) -> "Pattern":
        """The part that varies with all these factors: for two, the log odds ratios."""
        values = self.values
        for axis in map(self.factors.index, factors):
            values = values - values.mean(axis, keepdims=True)
        return Pattern(values, self.factors)

    def varies(self, *factors: str) -> bool:
        """Whether it depends on one factor, or has an interaction of several."""
        values = self.values
        for axis in map(self.factors.index, factors):
            values = np.diff(values, axis=axis)
        return not _vanishes(values)

    def links(self) -> list[tuple[str, str]]:
        return [pair for pair in combinations(self.factors, 2) if self.varies(*pair)]

    def is_polynomial(self, factor: str, degree: int) -> bool:
        """Whether it is held to that degree in the rank of the levels."""
        differences = np.diff(self.values, degree + 1, self.factors.index(factor))
        return differences.size > 0 and _vanishes(differences)

    def frequencies(self, factor: str) -> list[int]:
        """The waves around the levels that it is made of."""
        axis = self.factors.index(factor)
        spectrum = np.moveaxis(np.fft.rfft(self.values, axis=axis, norm="forward"), axis, 0)
        return [k for k in range(1, len(spectrum)) if not _vanishes(spectrum[k])]

    def _square(self, a: str, b: str) -> Floats:
        return np.moveaxis(self.values, [self.factors.index(a), self.factors.index(b)], [0, 1])

    def is_symmetric(self, a: str, b: str) -> bool:
        square = self._square(a, b)
        return _vanishes(square - square.swapaxes(0, 1))

    def is_additive_off_diagonal(self, a: str, b: str) -> bool:
        """Whether a term for rows and one for columns account for every cell off the diagonal."""
        square = self._square(a, b)
        rows, columns = np.nonzero(~np.eye(len(square), dtype=bool))
        design = np.eye(len(square))[np.c_[rows, columns]].reshape(len(rows), -1)
        values = square[rows, columns].reshape(len(rows), -1)
        return _vanishes(values - design @ np.linalg.lstsq(design, values)[0])
