"""Monte Carlo errors and agreement between chains, for many series at once.

Draws are by chain, draw and then any other axes.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from ..arrays import Bools, Floats, Ints

FEWEST_EFFECTIVE = 100  # draws, for a run to count as converged

_RANKED, _SUSPECTS = 2, 8


def _batches(draws: np.ndarray, per_chain: int | None = None) -> np.ndarray:
    """Runs of consecutive draws, by default few enough to be long beside the autocorrelation."""
    per_chain = per_chain or int(min(32, np.sqrt(draws.shape[1])))
    length = draws.shape[1] // per_chain
    whole = draws[:, draws.shape[1] - length * per_chain :]
    return whole.reshape(len(draws) * per_chain, length, *draws.shape[2:])


def mcse(draws: np.ndarray, per_chain: int | None = None) -> Floats:
    """The standard error of the mean, by batch means. Disagreement of chains adds to it."""
    means = _batches(draws, per_chain).mean(axis=1)
    if len(means) < 2:
        return np.full(draws.shape[2:], np.inf)
    return means.std(axis=0, ddof=1) / np.sqrt(len(means))


def cautious_mcse(draws: np.ndarray) -> Floats:
    """`mcse`, or that from longer batches where they show a slower drift.

    That takes a test at 5% for all the series together, or some of many would pass by chance.
    """
    error = plain = mcse(draws)
    for per_chain in (8, 2) if draws.shape[1] >= 200 else ():
        longer, df = mcse(draws, per_chain), per_chain * len(draws) - 1
        limit = chdtri(df, 0.025 / max(plain.size, 1)) / df
        error = np.where(longer**2 > limit * plain**2, np.maximum(longer, error), error)
    return error


def full_error(error: Floats, shares: Floats, draws: int, simulation_error: float) -> Floats:
    """The error of some shares of the draws, with what batch means do not show.

    A rare event that was seen too seldom seems too sure. So, much as in Wilson's interval, a share
    near 0 or 1 gains an error of two draws. `simulation_error` is that of the likelihood, in
    posterior standard deviations.
    """
    rare = 2 * (1 - 2 * shares) / draws
    simulated = simulation_error * np.sqrt(shares * (1 - shares))
    return np.hypot(np.hypot(error, rare), simulated)


def indicator_mcse(draws: Bools, simulation_error: float = 0.0) -> Floats:
    count = draws.shape[0] * draws.shape[1]
    return full_error(cautious_mcse(draws), draws.mean(axis=(0, 1)), count, simulation_error)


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


def indicator_r_hat(draws: np.ndarray) -> Floats:
    """Split R-hat of indicators, which may be constant in a chain. `r_hat` serves other draws."""
    if draws.shape[1] < 4:
        return np.full(draws.shape[2:], np.inf)
    halves = _batches(draws, 2).mean(axis=1)
    total = halves.mean(axis=0) * (1 - halves.mean(axis=0))
    within = np.maximum(total - halves.var(axis=0), 1e-12 * total)
    return np.sqrt(np.divide(total, within, out=np.ones_like(total), where=total > 0))


def series_of(variables: Iterable[np.ndarray]) -> Floats:
    """By element, chain and draw: the centred draws of each element that varies."""
    blocks = [draws.reshape(*draws.shape[:2], draws[0, 0].size) for draws in variables]
    series = np.concatenate(blocks, axis=2, dtype=float).transpose(2, 0, 1).copy()
    series = series[np.isfinite(series).all(axis=(1, 2))]
    series = series[np.ptp(series, axis=(1, 2)) > 0]
    positive = (series > 0).all(axis=(1, 2))
    series[positive] = np.log(series[positive])  # a scale may lack a variance
    return series - series.mean(axis=(1, 2), keepdims=True)


@np.errstate(divide="ignore", invalid="ignore")
def r_hat(series: Floats) -> float:
    """The largest, by ArviZ. Ranking is slow, so that goes to the worst by the plain R-hat."""
    from arviz_stats.base import array_stats  # which takes a second to import

    if series.shape[2] < 4 or not len(series):
        return np.inf if series.shape[2] < 4 else 1.0
    half = series.shape[2] // 2
    split = series if series.shape[1] > 1 else series[:, :, : 2 * half].reshape(-1, 2, half)
    plain = np.fmax(*(array_stats.rhat(x, method="split") for x in (split, abs(split))))
    worst = array_stats.rhat(split[np.argsort(plain)[-_RANKED:]]).max()
    return float(np.nan_to_num(worst, nan=np.inf, posinf=np.inf))


@np.errstate(divide="ignore", invalid="ignore")
def _fewest_effective(series: Floats) -> float:
    """The fewest effective draws, by ArviZ, which ranks only the slowest by plainer measures."""
    from arviz_stats.base import array_stats

    if series.shape[2] < 4 or not len(series):
        return 0.0 if series.shape[2] < 4 else np.inf
    rough = effective_size(series.transpose(1, 2, 0))  # which spares the clearly quick
    series = series[rough <= max(np.sort(rough)[:_SUSPECTS].max(), 10 * FEWEST_EFFECTIVE)]
    slowest = np.argsort(array_stats.ess(series, method="mean"))[:_RANKED]
    return float(array_stats.ess(series[slowest]).min())


@dataclass(frozen=True)
class Mixing:
    """The worst diagnostics among a single model's variables."""

    r_hat: float
    effective_draws: float
    divergences: int

    @classmethod
    def of(cls, variables: Iterable[np.ndarray], divergences: int) -> "Mixing":
        series = series_of(variables)
        return cls(r_hat(series), _fewest_effective(series), divergences)

    @property
    def converged(self) -> bool:
        return (
            self.r_hat <= 1.04 and self.effective_draws >= FEWEST_EFFECTIVE and not self.divergences
        )
