"""From the sample to the population (§2 of the paper), and the size of a hidden one."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import gammaln, xlogy

from ...arrays import Bools, Floats, Ints, Seed
from ...docstrings import documented
from ...errors import warn
from ...kernels.counts import draw_counts
from ...kernels.margins import log_sums
from ...model.identification import unbounded_cells
from ...posterior.cells import margin_index, margin_labels, margin_sums
from ...posterior.draws import marked
from ...posterior.raking import draw_raked
from ...posterior.table import Chunk
from ...table.cells import Cells
from ...table.grid import padded_groups
from ...table.unanswered import unanswered
from ..interval import CiProb
from ..posterior import Posterior, Result, check_distinct, factor_names
from .totals import ENDLESS, Totals, are_shares, check_margins, check_totals, named_factors

_MOST_ROWS = 32
_NEGLIGIBLE = 0.02  # a share of the draws that is too small to set the end of an interval
_MATERIAL = 0.1  # the share of a size from which a part without a bound puts it in doubt


@documented
def predict_population(
    idata: Result,
    totals: Any,
    margin: Any = None,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw the counts of the whole population, in which units are exchangeable within strata.

    It holds the sample, with any missing answers drawn. Under weights, the rest of it makes up for
    what the sample over- or under-represents.

    Parameters
    ----------
    totals
        The population's size, sample included: a number, or a Series, DataArray or dict labelled
        by stratum. It may also give the totals of a margin that the design did not fix. A list of
        such margins rakes each draw to all of them, and then its counts are not whole numbers.
        A margin may be shares or percentages. If all are, so are the draws, which serve for
        probabilities and ratios.
    margin
        After `method="simulated"`, the few factors to predict, besides those of `totals`. Any other
        result predicts every cell.

    Returns
    -------
    xarray.DataTree
        A new result, whose `predictions["population"]` holds the draws.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> predicted = ll.predict_population(idata, {0: 5000, 1: 9000}, random_seed=1)
    >>> predicted["predictions"]["population"].sum("B").values[0, 0].tolist()
    [5000, 9000]
    """
    posterior = Posterior.of(idata, progressbar=progressbar)
    raked = isinstance(totals, list | tuple)
    wanted = factor_names(margin, posterior.cells, "margin=")
    wanted += named_factors(totals if raked else [totals], posterior.cells)
    cells = (table := posterior.margins.table(wanted or posterior.factors)).cells
    listed = totals if raked else [totals]
    shares = are_shares(listed, cells)
    raked |= shares
    margins = check_margins(listed, cells) if raked else [check_totals(totals, cells)]
    posterior.check_size(len(cells.counts))
    layout = padded_groups(margins[0].group, len(margins[0].sizes))
    population = np.empty((len(posterior), len(cells.counts)), float if raked else np.int64)

    def predict(chunk: Chunk) -> None:
        sample = chunk.sample_counts()
        left = [(margin.group.clip(0), margin.unsampled(sample)) for margin in margins]
        logs = log_unsampled(chunk, cells, margins[0], sample)
        population[chunk.rows] = sample + (
            draw_raked(np.exp(logs), left, chunk.rng)
            if raked
            else draw_counts(logs, layout, left[0][1], chunk.rng)
        )

    table.map(predict, "Predicting", random_seed)
    result = posterior.idata.copy()
    drawn = posterior.labelled(
        population / ENDLESS if shares else population, cells.levels, "population"
    )
    result["predictions"] = drawn.assign_attrs({"units": "shares"} if shares else {}).to_dataset()
    return result


def log_unsampled(chunk: Chunk, cells: Cells, known: Totals, sample: Ints) -> Floats:
    """The log of each cell's share of those in its group who were not sampled."""
    logs = chunk.log_shares(group := known.group)
    if cells.design is None:
        return logs
    log_rates = -np.log(cells.design.mean_weight)
    mean_rates = log_sums(logs + log_rates, group, len(known.sizes))
    fraction = known.sums(sample) / known.sizes.clip(1)
    logs += np.log((1 - fraction[:, group] * np.exp(log_rates - mean_rates[:, group])).clip(1e-9))
    return logs - log_sums(logs, group, len(known.sizes))[:, group]


@documented
def population_size(
    idata: Result, by: Any = None, *, random_seed: Seed = None, progressbar: bool = True
) -> xr.DataArray:
    """Draws of the total count, with the unobserved and censored cells filled in.

    They include any allowance that `average` made for unequal catchability: see `heterogeneity=`.

    Parameters
    ----------
    by
        Factors, for a total at each of their levels.

    Returns
    -------
    xarray.DataArray
        Draws along `by`. Where the data give no upper bound, so that the prior sets the size, the
        call warns and `.attrs["note"]` says so.

    Examples
    --------
    >>> table = ll.Table([[0, 200], [300, 600]], unobserved={"A": 0, "B": 0})
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> int(ll.population_size(idata, random_seed=1).min()) > 1100
    True
    """
    posterior = Posterior.of(idata, progressbar=progressbar)
    sizes = hidden_sizes(posterior, by, random_seed)
    if "note" in sizes.attrs:
        warn(sizes.attrs["note"], UserWarning)
    return sizes


def hidden_sizes(
    posterior: Posterior, by: Any = None, random_seed: Seed = 0, allowance: bool = True
) -> xr.DataArray:
    """`population_size`, for a caller that shows its note, or wants it without the `allowance`."""
    cells = posterior.cells
    table = posterior.every_cell("population_size", "If it is known, use ll.predict_population.")
    if cells.design:
        raise ValueError(
            "population_size is for capture lists, and has no method for a survey's design. For "
            "the counts in a population of known size, use predict_population."
        )
    if not cells.hidden.any():
        empty = np.flatnonzero(cells.counts == 0)
        cell = np.unravel_index(empty[0] if len(empty) else 0, cells.shape)
        example = {f: cells.levels[f].tolist()[i] for f, i in zip(cells.factors, cell, strict=True)}
        raise ValueError(
            "No cell of this table is unobserved, so there is no hidden population to estimate. "
            f"Declare the cell that every list misses, as in unobserved=[{example}]."
        )
    by = factor_names(by, cells, "by=")
    check_distinct(by=by)
    index = margin_index(cells, by)[0]
    hidden = np.flatnonzero(cells.hidden)
    known = margin_sums(cells.counts * cells.observed, index)
    bounded, unbounded = cells.censored[hidden], _unbounded_shares(posterior)[hidden]
    posterior.check_size(len(known))

    def fill(chunk: Chunk) -> tuple[Ints, Bools]:
        """By draw: the sizes, and whether cells without a bound are much of one."""
        if chunk.log_means[:, hidden].max() > np.log(1e17 / len(hidden)):
            raise ValueError(
                "The data give no upper bound on the population, and the prior allows sizes too "
                "large to count. Only a tighter prior= can give a figure, which would then be "
                "that prior's."
            )
        means = np.exp(chunk.log_means[:, hidden])
        if not allowance:
            means[:, ~bounded] /= np.exp(chunk.allowance)
        counts = chunk.rng.poisson(means)
        counts[:, bounded] = _at_most(means[:, bounded], cells.counts[hidden[bounded]], chunk.rng)
        sizes = np.tile(known, (len(counts), 1))
        if cells.partial:
            sizes = margin_sums(chunk.sample_counts(), index).astype(np.int64)
        loose = np.zeros_like(sizes)
        np.add.at(sizes.T, index[hidden], counts.T)
        np.add.at(loose.T, index[hidden], (counts * (unbounded > _NEGLIGIBLE)).T)
        return sizes, (loose > _MATERIAL * sizes).any(axis=1)

    parts = table.map(fill, "Filling in cells", random_seed)
    rows, doubtful = map(np.concatenate, zip(*parts, strict=True))
    sizes = posterior.labelled(rows, {f: cells.levels[f] for f in by}, "population_size")
    if doubtful.mean() > _NEGLIGIBLE:
        sizes.attrs["note"] = (
            f"In {unbounded.max():.0%} of the draws the data give no upper bound on the population "
            f"in cell {cells.grid.name(hidden[unbounded.argmax()])}, so the prior alone sets its "
            "size. That happens where lists never overlap, or where a model has a term that the "
            "observed cells cannot identify. Simpler models would only hide that: an upper bound "
            "needs more overlap, or knowledge from outside the lists."
        )
    return sizes


def _at_most(means: Floats, bounds: Ints, rng: np.random.Generator) -> Ints:
    """Poisson draws given that they do not exceed their bounds, by rejection.

    Far below the mean, the shortfall k from the bound b is proposed as geometric with the ratio
    b / mean, which overstates its chance by bᵏ (b − k)! / b!.
    """
    mean, bound = (values.ravel() for values in np.broadcast_arrays(means, bounds))
    counts, left = np.empty(len(mean), np.int64), np.arange(len(mean))
    while len(left):
        m, b = mean[left], bound[left]
        far = b < m - np.sqrt(m)
        k = rng.geometric(1 - np.divide(b, m, out=np.zeros(len(b)), where=far)) - 1
        counts[left] = drawn = np.where(far, b - k, rng.poisson(m))
        log_chance = gammaln(b + 1) - gammaln((b - k).clip(0) + 1) - xlogy(k, b)
        left = left[(drawn < 0) | (drawn > b) | (rng.random(len(b)) > np.exp(log_chance))]
    return counts.reshape(means.shape)


@documented
def population_summary(
    idata: Result,
    by: Any = None,
    *,
    ci_prob: CiProb = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> pd.DataFrame:
    """A population's counts in summary, whether predicted from its totals or partly unobserved.

    Parameters
    ----------
    idata
        A result of `predict_population`, or any result for a table with hidden cells.
    by
        The factors of the rows. After `predict_population` the default is as many as give a few
        dozen rows. For a table with hidden cells it is none, which gives one row.

    Returns
    -------
    pandas.DataFrame
        The count `observed`, and the population's `median`, `lower` and `upper`. Where the data
        give no upper bound the call warns, and a column `note` says so. A unit with missing answers
        is observed in a row if its other answers place it there. `.attrs["unplaced"]` counts those
        that they do not, which are part of the population all the same.

    Examples
    --------
    >>> table = ll.Table([[0, 200], [300, 600]], unobserved={"A": 0, "B": 0})
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.population_summary(idata)["observed"].to_dict()
    {'all': 1100}
    """
    posterior = Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob)
    if posterior.cells.hidden.any():
        return count_summary(posterior, population_size(posterior, by, random_seed=random_seed))
    cells = (predicted := Posterior.of(posterior, "predictions")).cells
    if predicted.data["population"].attrs.get("units") == "shares":
        raise ValueError(
            "The totals were shares, so the population has no counts. Use ll.probabilities, or "
            "multiply a margin by the population's size."
        )
    by = factor_names(by, cells, "by=") or _few_factors(predicted)
    check_distinct(by=by)
    rows = margin_sums(predicted.rows("population"), margin_index(cells, by)[0])
    return count_summary(predicted, predicted.labelled(rows, {f: cells.levels[f] for f in by}, ""))


def count_summary(posterior: Posterior, counts: xr.DataArray) -> pd.DataFrame:
    cells, by = posterior.cells, [str(dim) for dim in counts.dims if dim not in posterior.sizes]
    places = cells.observations.places(index := margin_index(cells, by)[0])
    unplaced, *observed = np.bincount(places + 1, cells.observations.by_class).astype(np.int64)
    frame = pd.DataFrame(
        {
            "observed": observed,
            **posterior.interval.bounds(counts.values.reshape(len(posterior), -1)),
        },
        margin_labels(cells, by) if by else pd.Index(["all"]),
    )
    frame = marked(frame, unanswered(cells, by, by))
    frame.attrs["unplaced"] = int(unplaced)
    if "note" in counts.attrs:
        frame["note"] = "the data give no upper bound"
    return frame[margin_sums(cells.possible, index) > 0]


def _few_factors(predicted: Posterior) -> list[str]:
    """Those whose totals were given, and so are the same in every draw, are the first to go."""
    cells, some = predicted.cells, predicted.rows("population")[:20]

    def is_given(factor: str) -> bool:
        sums = margin_sums(some, margin_index(cells, [factor])[0])
        return np.allclose(sums, sums[0], rtol=1e-6)

    chosen = sorted(cells.factors, key=is_given)
    while len(chosen) > 1 and prod(len(cells.levels[f]) for f in chosen) > _MOST_ROWS:
        chosen.pop()
    return [factor for factor in cells.factors if factor in chosen]


def _unbounded_shares(posterior: Posterior) -> Floats:
    """By cell: the share of draws in whose model the data put no upper bound on it."""
    model = posterior.table_model("population_size")
    if not (unbounded := unbounded_cells(model)).any() or "included" not in posterior.data:
        return unbounded.astype(float)
    models = posterior.rows("included")[:: max(1, len(posterior) // 200)].astype(bool)
    distinct, counts = np.unique(models, axis=0, return_counts=True)
    return np.average([unbounded_cells(model.select(m)) for m in distinct], axis=0, weights=counts)
