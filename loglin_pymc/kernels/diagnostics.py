"""Monte Carlo errors and agreement between chains, for many series at once.

Draws are by chain, draw and then any other axes.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints


def _batches(draws: np.ndarray, per_chain: int | None = None) -> np.ndarray:
    """Runs of consecutive draws, by default few enough to be long beside the autocorrelation."""
    per_chain = per_chain or int(min(32, np.sqrt(draws.shape[1])))
    length = draws.shape[1] // per_chain
    whole = draws[:, draws.shape[1] - length * per_chain :]
    return whole.reshape(len(draws) * per_chain, length, *draws.shape[2:])


def mcse(draws: np.ndarray) -> Floats:
    """The standard error of the mean, by batch means. Disagreement of chains adds to it."""
    means = _batches(draws).mean(axis=1)
    if len(means) < 2:
        return np.full(draws.shape[2:], np.inf)
    return means.std(axis=0, ddof=1) / np.sqrt(len(means))


def share_mcse(labels: Ints) -> Floats:
    """`mcse` of the indicator of each label 0, 1, ..., without building the indicators."""
    batches, size = _batches(labels), labels.max() + 1
    count, length = batches.shape
    if count < 2:
        return np.full(size, np.inf)
    pairs, hits = np.unique(batches * count + np.arange(count)[:, None], return_counts=True)
    total, squares = (np.bincount(pairs // count, (hits / length) ** k, size) for k in (1, 2))
    return np.sqrt(np.maximum(squares - total**2 / count, 0) / (count - 1) / count)


def effective_size(draws: np.ndarray) -> Floats:
    """The number of independent draws that would give the same error. Constants count in full."""
    error = mcse(draws)
    total = np.full(draws.shape[2:], float(draws.shape[0] * draws.shape[1]))
    return np.divide(draws.var(axis=(0, 1)), error**2, out=total, where=error > 0)


def r_hat(draws: np.ndarray) -> Floats:
    """Split R-hat: the spread of all the draws over the spread within half-chains."""
    if draws.shape[1] < 4:
        return np.full(draws.shape[2:], np.inf)
    halves = _batches(draws, 2).mean(axis=1)
    total = draws.var(axis=(0, 1))
    within = np.maximum(total - halves.var(axis=0), 1e-12 * total)
    return np.sqrt(np.divide(total, within, out=np.ones_like(total), where=total > 0))


def autocorrelation(chain: Floats) -> Floats:
    """The correlation of successive draws of one chain. It is 1 if the chain never moves."""
    spread, steps = chain.var(axis=0), (np.diff(chain, axis=0) ** 2).mean(axis=0)
    return 1 - np.divide(steps, 2 * spread, out=np.zeros_like(steps), where=spread > 0)


@dataclass(frozen=True)
class Mixing:
    """The worst diagnostics among a single model's variables."""

    r_hat: float
    effective_draws: float
    divergences: int

    @classmethod
    def of(cls, variables: Iterable[np.ndarray], divergences: int) -> "Mixing":
        worst, fewest = 1.0, np.inf
        for draws in variables:
            series = draws.reshape(*draws.shape[:2], draws[0, 0].size).astype(float)
            series = series[:, :, np.isfinite(series).all(axis=(0, 1))]
            series = np.log(series) if (series > 0).all() else series  # a scale may lack a variance
            series -= series[0, 0].copy()  # so that a constant is exactly 0
            worst = r_hat(series).max(initial=worst)
            fewest = effective_size(series).min(initial=fewest)
        return cls(worst, fewest, divergences)

    @property
    def converged(self) -> bool:
        return self.r_hat <= 1.04 and self.effective_draws >= 100 and not self.divergences
