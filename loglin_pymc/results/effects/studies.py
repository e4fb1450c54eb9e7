"""A table as a set of studies, and how their odds ratios differ."""

from itertools import product
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from ...arrays import Floats, Ints, Seed
from ...docstrings import documented
from ...infer.random_effects import Study, draw_effects
from ...model.priors.invariant import check_positive
from ...posterior.cells import margin_index, margin_sums
from ...randomness import generator
from ...table.cells import Cells
from ...workers import progress
from ..posterior import Posterior, Result, factor_names
from .contrasts import Contrast, odds_ratio


@documented
def heterogeneity(
    idata: Result,
    a: str,
    b: str,
    across: Any,
    *,
    reference: Any = None,
    tau_scale: float = 0.5,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """A random-effects meta-analysis: the studies' true log odds ratios as a normal sample.

    It is a model of its own, fitted to the result's table, so the result's terms and prior play no
    part. Each study has the exact likelihood of its 2 × 2 table given the margins, which needs no
    correction for zeros. The mean log odds ratio has a normal prior with standard deviation 5.
    Under weights, clusters or missing answers, a study has the precision that those leave it.

    Parameters
    ----------
    a, b
        The two factors of the odds ratio.
    across
        The factor, or factors, whose levels are the exchangeable studies. Others are summed out.
    reference
        As in `odds_ratios`.
    tau_scale
        The scale of the half-Cauchy prior on τ, which is cut off at 10. It matters if the studies
        are few.

    Returns
    -------
    xarray.Dataset
        Draws along `a` and `b` of `mean_odds_ratio` (the exponential of the mean log), of `tau`,
        and of `new_odds_ratio`, that of a further study. A study with an empty row or column says
        nothing of them, and they are NaN unless two studies do.

    Examples
    --------
    >>> table = ll.read_table(ll.datasets.path("bcg"), counts="count", fixed=["study", "arm"])
    >>> idata = ll.average(table, ["study*arm*tb"], draws=200, random_seed=1)
    >>> spread = ll.heterogeneity(idata, "arm", "tb", across="study")
    >>> round(spread["mean_odds_ratio"].median().item(), 1), round(spread["tau"].mean().item(), 1)
    (0.5, 0.6)
    """
    posterior = Posterior.of(idata, progressbar=progressbar)
    check_positive(tau_scale, "tau_scale")
    across = factor_names(across, posterior.cells, "across=")
    contrast = Contrast.of(odds_ratio, posterior.cells, {"a": a, "b": b}, across, None, reference)
    rows, columns = contrast.versus
    factors = [rows.factor, columns.factor, *across]
    listed = posterior.margins.table(factors)
    _check_counts(listed.cells, rows.factor, columns.factor)
    index, shape = margin_index(listed.cells, factors)
    counts, offsets, noise = _margin(listed.cells, index, listed.log_exposure(factors).ravel())
    places = np.arange(prod(shape)).reshape(*shape[:2], -1)

    rng, size = generator(random_seed), len(posterior)
    draws = np.full((3, size, len(rows.level), len(columns.level)), np.nan)
    with progress("Pooling studies", draws[0, 0].size, progressbar) as bar:
        for i, j in product(*map(range, draws.shape[2:])):
            sides = (rows.level[i], rows.base[i]), (columns.level[j], columns.base[j])
            tables = _informative(places[np.ix_(*sides)], counts, offsets)
            if len(tables) > 1:
                studies, shared = _studies(counts[tables], offsets[tables], noise[:, tables])
                mean, tau = draw_effects(studies, tau_scale, size, rng)
                mean += shared * rng.standard_normal(size)
                draws[:, :, i, j] = (
                    np.exp(mean),
                    tau,
                    np.exp(mean + tau * rng.standard_normal(size)),
                )
            bar.update()
    if np.isnan(draws).all():
        raise ValueError(
            "across= must name a factor with at least two studies that have a ratio. One with an "
            "empty row or column has none."
        )
    coords = {versus.factor: versus.labels for versus in contrast.versus}
    named = zip(("mean_odds_ratio", "tau", "new_odds_ratio"), draws, strict=True)
    return xr.Dataset(
        {name: posterior.labelled(values, coords, name).drop_attrs() for name, values in named}
    )


def _check_counts(cells: Cells, a: str, b: str) -> None:
    if {a, b} <= set(cells.fixed or ()):
        raise ValueError(
            f"The design fixed {a} together with {b}, so the data say nothing of their odds "
            "ratio. Name a factor that was free to vary."
        )
    if cells.hidden.any():
        raise ValueError(
            "heterogeneity needs the count of every cell, but that of "
            f"{cells.grid.name(cells.hidden.argmax())} is censored or unobserved. Compare the "
            "studies with ll.odds_ratios(..., given=), or leave that study out of the Table."
        )


def _margin(cells: Cells, index: Ints, log_exposure: Floats) -> tuple[Floats, Floats, Floats]:
    """By cell of a margin: a Poisson count, the log of its exposure, and the clusters' noise.

    Weighted or partly known units stand as the whole number that is as precise as they are, with
    the exposure that gives it their total.
    """
    size, places, survey = len(log_exposure), cells.observations.places(index), cells.design
    weights, worth = cells.weights, survey.effective if survey else cells.weights
    known = (places >= 0) & (weights > 0)
    sums, squares = (
        np.bincount(places[known], each, size)
        for each in (weights[known], weights[known] ** 2 / worth[known])
    )
    counts, totals = np.zeros(size), margin_sums(cells.adjusted, index)
    seen, worths = sums > 0, np.full(size, worth[known].sum() / totals.sum())
    counts[seen] = np.rint(sums[seen] ** 2 / squares[seen]).clip(1)
    worths[seen] = counts[seen] / totals[seen]
    if not cells.has_exposure:
        log_exposure = np.where(np.isinf(log_exposure), log_exposure, 0)
    noise, shares = survey.noise if survey else np.zeros((0, len(index))), cells.adjusted + 1e-9
    noise = margin_sums(noise * shares, index) / margin_sums(shares, index)
    return counts, log_exposure + np.log(worths), noise


def _informative(tables: Ints, counts: Floats, offsets: Floats) -> Ints:
    """From places by row, column and study: those by study and corner, where a ratio can vary."""
    filled = counts[tables].any(axis=0).all(axis=0) & counts[tables].any(axis=1).all(axis=0)
    return tables[..., filled & np.isfinite(offsets[tables]).all(axis=(0, 1))].reshape(4, -1).T


def _studies(counts: Floats, offsets: Floats, noise: Floats) -> tuple[list[Study], float]:
    """From arrays by study and corner. Also the deviation of the noise that all studies share."""
    offsets, noise = (values @ [1, -1, -1, 1] for values in (offsets, noise))
    precise = 1 / (1 / (counts + 0.5)).sum(axis=1)
    variances = (noise**2).sum(axis=0)
    covariance = ((noise @ precise) ** 2).sum() - variances @ precise**2
    shared = max(float(covariance / (precise.sum() ** 2 - precise @ precise)), 0.0)
    studies = map(Study, map(tuple, counts), offsets, (variances - shared).clip(0))
    return list(studies), shared**0.5
