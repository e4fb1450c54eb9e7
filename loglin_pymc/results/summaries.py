"""Draws in summary: medians, intervals and Monte Carlo errors."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..docstrings import documented
from ..infer.diagnostics import mcse
from ..posterior.draws import UNINFORMED, marked, sample_sizes
from ..posterior.standardised import Standardised
from ..table.cells import Cells
from .effects.contrasts import Contrast, Versus, baseline, compared, evaluate, odds_ratio
from .effects.design import DESIGN_EFFECT, MOST_CELLS
from .effects.measures import described, odds_ratios
from .interval import CiProb, Interval
from .models import associations
from .posterior import Posterior, Result

MOST_PAIRS = 8  # among the main odds ratios
MOST_RATIOS = 18


def is_ratio(draws: xr.DataArray) -> bool:
    return str(draws.name).endswith("ratio") and not (draws < 0).any()


@documented
def summary(
    draws: xr.DataArray | xr.Dataset, ci_prob: CiProb = None, *, design_effect: bool = False
) -> pd.DataFrame:
    """The median, interval and Monte Carlo error of any draws.

    Parameters
    ----------
    draws
        What `odds_ratios`, `risk_ratios`, `kappa`, `heterogeneity` or the like returned, or
        anything computed from it.
    design_effect
        Whether to add that column, for a survey's probabilities, odds ratios, risk ratios or risk
        differences. It is the variance over that of a simple random sample, with replacement, of as
        many units as gave the answers. A ratio's is on the log scale.

    Returns
    -------
    pandas.DataFrame
        A row for each entry, with its `median`, its interval from `lower` to `upper`, and `mcse`,
        the standard error of the median. An entry that some draw leaves undefined is NaN. If any
        is of a question that nobody in its group answered, the column `uninformed` marks those.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.summary(ll.risk_ratios(idata, "B", "A"), ci_prob=0.95).index.tolist()
    [(0, '1 vs 0'), (1, '1 vs 0')]
    """
    if isinstance(draws, xr.Dataset):
        frames = {
            name: summary(each, ci_prob, design_effect=design_effect)
            for name, each in draws.data_vars.items()
        }
        if set(draws.dims) <= set(sample_sizes(draws)):
            return pd.concat(frames.values())
        return pd.concat(frames, names=["quantity"])
    if not isinstance(draws, xr.DataArray) or not (sizes := sample_sizes(draws)):
        raise TypeError(
            "draws must be a DataArray with the dims chain and draw, such as ll.odds_ratios "
            "returns. For the whole of a result, use ll.report."
        )
    dims = [dim for dim in draws.dims if dim not in sizes]
    rows = draws.transpose(*sizes, *dims).values.reshape(prod(sizes.values()), -1)
    columns = Interval.of(ci_prob).bounds(rows, is_ratio(draws))
    # The error in the share of draws below the median, carried back through their quantiles.
    below = (rows <= columns["median"]).reshape(sizes.get("chain", 1), -1, rows.shape[1])
    error = np.hypot(mcse(below), draws.attrs.get("simulation_error", 0) / np.sqrt(2 * np.pi))
    reach = np.ceil(np.minimum(error, 0.5) * len(rows)).astype(int)
    ranks = ((len(rows) - 1) // 2 + np.outer([-1, 1], reach)).clip(0, len(rows) - 1)
    with np.errstate(invalid="ignore"):
        columns["mcse"] = np.ptp(np.take_along_axis(np.sort(rows, axis=0), ranks, 0), axis=0) / 2
    if design_effect and DESIGN_EFFECT not in draws.coords:
        raise ValueError(
            "design_effect= needs a survey's draws from ll.probabilities without adjust=, or from "
            f"ll.odds_ratios or the like, that rest on a margin of at most {MOST_CELLS:,} cells. "
            "After predict_population, pass those calls group='posterior'."
        )
    if design_effect:
        columns[DESIGN_EFFECT] = draws[DESIGN_EFFECT].transpose(*dims).values.ravel()
    index = pd.Index([draws.name or "value"])
    if dims:
        index = pd.MultiIndex.from_product([draws.get_index(dim) for dim in dims], names=dims)
    frame = pd.DataFrame(columns, index if len(dims) > 1 else index.get_level_values(0))
    frame = frame.mask(np.isnan(rows).any(axis=0)[:, None] & np.ones(frame.shape, bool))
    return marked(frame, draws)


@documented
def coefficients(idata: Result, *, reference: Any = None, ci_prob: CiProb = None) -> pd.DataFrame:
    """The effects on the log of a mean count, in the units of a regression table.

    A nominal factor's levels are compared with its reference level, so a term of two such factors
    is a log odds ratio, and with exposures a main effect is a log rate ratio. A trend is for each
    unit or step of its factor.

    In a single model, as in R, a term is read at the reference level of any nominal factor that it
    interacts with. In an average over models, an effect that may vary with other factors is
    averaged over the sample, and a trend that may bend is the line that best fits the sample. So
    they compare with a regression that has no interactions. A term is 0 in the draws that lack it.

    Parameters
    ----------
    reference
        A mapping from factor to the level to compare with, by default as in `odds_ratios`.

    Returns
    -------
    pandas.DataFrame
        The `summary` of each coefficient, and its posterior `mean` and `sd`. Where it matters,
        `read` says "at the reference levels" or "averaged over the sample".

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.coefficients(idata).loc["A: 1 vs 0 × B: 1 vs 0", "median"].round().item()
    -1.0
    """
    posterior = Posterior.of(idata)
    cells = posterior.cells
    if "beta" not in posterior.data or not sum(term.dimension for term in posterior.terms):
        raise ValueError("This result has no draws of a coefficient. Sample `beta`, with a term.")
    versus = compared(cells, [f for f in cells.factors if len(cells.levels[f]) > 1], reference)
    if any(np.ptp(each.base) for each in versus):
        raise ValueError("For reference='previous', use ll.odds_ratios or ll.rate_ratios.")
    base = dict.fromkeys(cells.factors, 0) | {each.factor: each.base[0] for each in versus}
    averaged = bool(posterior.models["optional"].any())
    if averaged and isinstance(posterior.margins, Standardised):
        labels, matrix = posterior.margins.reading(base)
    else:
        labels, matrix = posterior.model.reading(base, averaged)
    rows = posterior.rows("beta") @ matrix.T
    frame = summary(posterior.labelled(rows, {"coefficient": list(labels)}, "effect"), ci_prob)
    frame = frame.assign(mean=rows.mean(axis=0), sd=rows.std(axis=0), read=list(labels.values()))
    return marked(frame, _uninformed_effects(cells, versus, list(labels)))


def _uninformed_effects(cells: Cells, versus: list[Versus], labels: list[str]) -> np.ndarray:
    """Those whose label has both sides of an odds ratio that rests on no answer."""
    sides = [
        {f"{a.factor}: {a.labels[i]}", f"{b.factor}: {b.labels[j]}"}
        for a, b in (combinations(versus, 2) if cells.partial else ())
        for i, j, _ in np.argwhere(Contrast(odds_ratio, [], [a, b], [], []).uninformed(cells))
    ]
    return np.array([any(pair <= set(label.split(" × ")) for pair in sides) for label in labels])


def labelled_summary(draws: xr.DataArray, interval: Interval, label: str = "") -> pd.DataFrame:
    """The rows of `summary` that are defined, indexed by the parts of their labels."""
    frame = summary(draws, interval)
    dims = [dim for dim in draws.dims if dim not in sample_sizes(draws)]
    parts = product(*([f"{dim}: {level}" for level in draws.get_index(dim)] for dim in dims))
    frame.index = pd.Index([(*each, label) for each in parts], tupleize_cols=False)
    return frame.dropna(subset="median")


@documented
def odds_ratio_summary(
    idata: Result,
    a: str | None = None,
    b: str | None = None,
    given: Any = None,
    *,
    adjust: Any = None,
    reference: Any = None,
    group: str | None = None,
    ci_prob: CiProb = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Odds ratios in summary: how large they are, and on which side of 1.

    With no factors named, these are the main odds ratios: the largest few of the most probable
    associations, each adjusted for all the other factors.

    Parameters
    ----------
    a, b, given, adjust, reference
        As in `odds_ratios`.
    group
        As in `odds_ratios`. The main odds ratios are always those of the posterior.

    Returns
    -------
    pandas.DataFrame
        A row for each ratio that is defined, with its `median`, `lower` and `upper`. `p_below`,
        `p_equal` and `p_above` are the probabilities that it is below, at and above 1, and `mcse`
        is the largest of their standard errors. `.attrs["omitted"]` counts the ratios left out.
        Under `estimates="pairs"` every draw holds every pair, so `p_equal` is 0 and says nothing
        of whether two factors are associated. `associations` answers that.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.odds_ratio_summary(idata)["p_below"].round(2).to_dict()
    {('A: 1 vs 0', 'B: 1 vs 0', ''): 1.0}
    """
    unnamed = all(value is None for value in (a, b, given, adjust, reference))
    if unnamed and group in (None, "posterior"):
        return _main_ratios(Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob).thinned())
    if a is None or b is None:
        raise ValueError("Name both factors, a and b, or nothing at all for the main odds ratios.")
    posterior = described(idata, group, progressbar, a, b, given, adjust, ci_prob=ci_prob)
    ratios = odds_ratios(posterior, a, b, given, adjust=adjust, reference=reference)
    return ratio_summary(posterior, ratios)


def ratio_summary(posterior: Posterior, ratios: xr.DataArray) -> pd.DataFrame:
    dims = [dim for dim in ratios.dims if dim not in posterior.sizes]
    labels = [[f"{dim}: {level}" for level in ratios.get_index(dim)] for dim in dims]
    index = [(first, second, ", ".join(rest)) for first, second, *rest in product(*labels)]
    rows = ratios.values.reshape(len(posterior), -1)
    sides = np.stack([rows < 1, rows == 1, rows > 1], axis=1)
    columns = posterior.interval.bounds(rows, ratios=True)
    columns |= zip(("p_below", "p_equal", "p_above"), sides.mean(axis=0), strict=True)
    columns["mcse"] = posterior.share_error(sides).max(axis=0)
    frame = pd.DataFrame(columns, pd.MultiIndex.from_tuples(index, names=["a", "b", "given"]))
    frame = marked(frame, ratios)[~np.isnan(rows).any(axis=0)]
    frame.attrs = {"draws": len(rows), "omitted": 0}
    return frame


def _main_ratios(posterior: Posterior) -> pd.DataFrame:
    cells, pairs = posterior.cells, associations(posterior).query("not fixed").index
    if pairs.empty:
        nothing = {"a": [""], "b": [""]}
        return ratio_summary(
            posterior, posterior.labelled(np.full(len(posterior), np.nan), nothing, "")
        )
    draws = adjusted_odds_ratios(posterior, pairs[:MOST_PAIRS])
    frame = largest([ratio_summary(posterior, ratios) for ratios in draws], MOST_RATIOS)
    frame.attrs["omitted"] += sum(
        prod(len(cells.levels[factor]) - 1 for factor in pair) for pair in pairs[MOST_PAIRS:]
    )
    return frame


def adjusted_odds_ratios(
    posterior: Posterior,
    pairs: Iterable[Sequence[str]],
    versus: Callable[[Cells, str], Versus] = baseline,
) -> list[xr.DataArray]:
    """Draws for each pair of factors, adjusted for all the others."""
    cells = posterior.cells
    contrasts = [
        Contrast.adjusted(odds_ratio, cells, [versus(cells, factor) for factor in pair])
        for pair in pairs
    ]
    return evaluate(posterior, contrasts) if contrasts else []


def largest(frames: Sequence[pd.DataFrame], count: int) -> pd.DataFrame:
    """The largest ratio of each frame, then the second largest, and so on, in their own order."""
    ranks = np.concatenate([effect_ranks(frame["median"], ratios=True) for frame in frames])
    frame = pd.concat(frames).iloc[np.sort(np.argsort(ranks, kind="stable")[:count])]
    if UNINFORMED in frame:  # which some of the frames may have lacked
        frame[UNINFORMED] = frame[UNINFORMED].eq(True)
    frame.attrs["omitted"] = len(ranks) - len(frame)
    return frame


def effect_ranks(medians: pd.Series, ratios: bool) -> np.ndarray:
    """0 for the largest effect in either direction, 1 for the next, and so on."""
    sizes = abs(np.log(medians.clip(1e-300)) if ratios else medians)
    return np.argsort(np.argsort(-sizes.to_numpy(), kind="stable"))
