"""From the sample to the population (§2 of the paper)."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import poisson

from ..arrays import Floats, Ints, Seed
from ..errors import warn
from ..kernels.counts import draw_counts
from ..kernels.rank import Identification
from ..table.cells import padded_groups
from ..workers import generator, seeds
from .draws import Draws, check_distinct, factor_names, margin_index
from .totals import check_totals


def predict_population(
    idata: xr.DataTree, totals: Any, *, random_seed: Seed = None, progressbar: bool = True
) -> xr.DataTree:
    """A new result whose `predictions["population"]` holds draws of the population's counts.

    `totals` is a number, or a Series or DataArray labelled by stratum. It may also give the
    totals of a margin that the design did not fix. Units must be exchangeable within strata.
    """
    draws = Draws.of(idata)
    cells, seed = draws.cells, seeds(generator(random_seed), 1)[0]
    known = check_totals(totals, cells)
    draws.check_size(len(cells.counts))
    layout = padded_groups(known.group, len(known.unsampled))
    population = np.empty((len(draws), len(cells.counts)), np.int64)

    def predict(log_pi: Floats, rows: slice) -> None:
        rng = np.random.default_rng([seed, rows.start])
        population[rows] = cells.counts + draw_counts(log_pi, layout, known.unsampled, rng)

    draws.map(predict, "Predicting", progressbar)
    result = idata.copy()
    result["predictions"] = draws.labelled(population, cells.levels, "population").to_dataset()
    return result


def population_size(
    idata: xr.DataTree, by: Any = None, *, random_seed: Seed = None, progressbar: bool = True
) -> xr.DataArray:
    """Draws of the total with unobserved and censored cells filled in, in all or `by` factors."""
    draws = Draws.of(idata)
    cells, seed = draws.cells, seeds(generator(random_seed), 1)[0]
    if not cells.hidden.any():
        empty = np.flatnonzero(cells.counts == 0)
        cell = np.unravel_index(empty[0] if len(empty) else 0, cells.shape)
        example = {f: cells.levels[f].tolist()[i] for f, i in zip(cells.factors, cell, strict=True)}
        raise ValueError(
            "No cell of this table is unobserved, so there is no hidden population to estimate. "
            f"Declare the cell that every list misses, as in unobserved=[{example}]."
        )
    _check_identified(draws)
    by = factor_names(by, cells, "by=")
    check_distinct(by=by)
    index = margin_index(cells, by)[0]
    hidden = np.flatnonzero(cells.hidden)
    known = np.bincount(index, cells.counts * cells.observed).astype(np.int64)
    bounded = cells.censored[hidden]
    draws.check_size(len(known))

    def fill(log_pi: Floats, rows: slice) -> Ints:
        rng = np.random.default_rng([seed, rows.start])
        log_means = log_pi[:, hidden] + draws.scale(log_pi, rows, rng)[1]
        if log_means.max() > np.log(1e17 / len(hidden)):
            raise ValueError(
                "The data put no bound on the population. Use fewer terms or a tighter prior."
            )
        counts = rng.poisson(np.exp(log_means))
        counts[:, bounded] = _at_most(
            np.exp(log_means[:, bounded]), cells.counts[hidden[bounded]], rng
        )
        sizes = np.tile(known, (len(counts), 1))
        np.add.at(sizes.T, index[hidden], counts.T)
        return sizes

    sizes = np.concatenate(draws.map(fill, "Filling in cells", progressbar))
    return draws.labelled(sizes, {factor: cells.levels[factor] for factor in by}, "population_size")


def _check_identified(draws: Draws) -> None:
    record = draws.record
    identification = Identification(record.cells, record.design)
    if identification.holds(np.ones(len(record.term_of), bool)):
        return
    models = np.ones((1, len(record.terms)), bool)
    if "included" in draws.data:
        models = draws.rows("included", ["term"])[:: max(1, len(draws) // 200)].astype(bool)
    distinct, counts = np.unique(models, axis=0, return_counts=True)
    blind = [not identification.holds(model[record.term_of]) for model in distinct]
    if any(blind):
        warn(
            f"In {counts[blind].sum() / len(models):.0%} of the draws the observed cells cannot "
            "identify the model, so there the prior alone sets some unobserved count. To assume "
            "that the highest interaction is zero, drop it from the formula or lower max_order=.",
            UserWarning,
        )


def _at_most(means: Floats, bounds: Ints, rng: np.random.Generator) -> Ints:
    """Poisson draws given that they do not exceed their bounds."""
    quantile = (1 - rng.random(means.shape)) * poisson.cdf(bounds, means)
    # Where the distribution function underflows, the shortfall from the bound is geometric.
    ratio = np.clip(bounds / means.clip(1e-300), 0, 1 - 1e-9)
    far = bounds - (rng.geometric(1 - ratio) - 1)
    counts = np.where(quantile > 1e-290, poisson.ppf(quantile, means), far)
    return counts.clip(0, bounds).astype(np.int64)
