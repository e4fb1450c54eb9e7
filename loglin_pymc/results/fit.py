"""The fit: predictive checks, fitted counts, and departures from a simpler table."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..arrays import Floats, Ints, Seed
from ..docstrings import documented
from ..errors import warn
from ..posterior.cells import margin_index, margin_labels, margin_sums
from ..posterior.draws import marked
from ..posterior.fit import FitCheck
from ..posterior.raking import TOLERANCE, rake
from ..posterior.table import Chunk
from ..table.cells import Cells
from ..table.latent import without_latent
from ..table.unanswered import unanswered
from ..terms.basis import Basis, Block
from ..terms.formula import parse
from ..terms.levels import Nominal
from .interval import CiProb
from .models import associations
from .posterior import Posterior, Result, check_distinct, factor_names

MOSAIC_FACTORS = 4  # one for each side

_MOST_TILES = 200
_MOST_CYCLES = 200


@documented
def check_fit(idata: Result, *, random_seed: Seed = None, progressbar: bool = True) -> FitCheck:
    """Compare the counts with replicates from the posterior, by three discrepancies.

    Replicates keep the totals that the design fixed, and the structural zeros. Missing answers are
    filled in afresh for each draw. A survey is checked on its effective counts, and allowance is
    made for its clusters.

    After `method="simulated"` it compares every two- and three-way margin instead: their total
    deviance, and that of the worst. A small p-value for three ways shows a missing higher term.

    Returns
    -------
    FitCheck
        `p_values` has a row for each discrepancy, and a small `p_value` means misfit. `residuals`
        and `expected` have a value for each cell.

    Examples
    --------
    >>> independence = ll.average(ll.Table([[90, 10], [10, 90]]), ["A + B"], random_seed=1)
    >>> ll.check_fit(independence, random_seed=1).p_values["p_value"].tolist()
    [0.0, 0.0, 0.0]
    """
    posterior = Posterior.of(idata, progressbar=progressbar).thinned()
    return posterior.margins.check_fit(random_seed)


@documented
def fitted_counts(
    idata: Result,
    margin: Any = None,
    *,
    ci_prob: CiProb = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> pd.DataFrame:
    """The observed counts beside what the posterior expects of them.

    Parameters
    ----------
    margin
        The factors by which to sum the observed cells: by default, all of them.

    Returns
    -------
    pandas.DataFrame
        `fitted` is the posterior mean of a cell's mean count, and `lower` to `upper` the interval
        for that. `replicate_lower` to `replicate_upper` is the wider interval for a new count, in
        which most `observed` counts should lie. `residual` is that of Freeman and Tukey, which
        stays on the scale of a standard normal where the counts are small. For a survey, or with
        missing answers, `observed` is weighted and has the partly known rows shared out.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.fitted_counts(idata, "A")["fitted"].round().tolist()
    [500.0, 750.0]
    """
    posterior = Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob).thinned()
    observed_only = without_latent(posterior.cells)
    margin = factor_names(margin, observed_only, "margin=") or list(observed_only.factors)
    check_distinct(margin=margin)
    cells = (table := posterior.margins.table(margin).observed()).cells
    index, shape = margin_index(cells, margin)
    posterior.check_size(prod(shape))
    means, counts = np.empty((2, len(posterior), prod(shape)))

    def predict(chunk: Chunk) -> None:
        seen = np.exp(np.where(cells.observed, chunk.log_means, -np.inf))
        means[chunk.rows] = margin_sums(seen, index)
        counts[chunk.rows] = margin_sums(chunk.replicates(), index)

    table.map(predict, "Replicating", random_seed)
    observed, fitted = margin_sums(cells.adjusted, index), means.mean(axis=0)
    effect = ((counts - means).var(axis=0) / fitted.clip(1e-300)).clip(1e-9) if cells.design else 1
    y, mu = observed / effect, fitted / effect
    of_mean, of_count = posterior.interval.bounds(means), posterior.interval.bounds(counts)
    frame = pd.DataFrame(
        {
            "observed": observed,
            "fitted": fitted,
            "lower": of_mean["lower"],
            "upper": of_mean["upper"],
            "replicate_lower": of_count["lower"],
            "replicate_upper": of_count["upper"],
            "residual": np.sqrt(y) + np.sqrt(y + 1) - np.sqrt(4 * mu + 1),
        },
        margin_labels(cells, margin),
    )
    return marked(frame, unanswered(cells, margin, margin))[margin_sums(cells.observed, index) > 0]


@documented
def departures(
    idata: Result,
    factors: Any = None,
    against: str | None = None,
    *,
    ci_prob: CiProb = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """How far each mean count μ is from that of a simpler table: the numbers behind a mosaic.

    Each draw of μ is fitted by a simpler model to give μ₀, and the residual (μ − μ₀)/√μ₀.

    Parameters
    ----------
    factors
        The margin to show: by default, at most four factors, the most strongly associated.
    against
        The simpler model, as a formula of whole factors: by default independence, or equal rates
        for one factor. It always keeps the fixed margin, the exposures and the structural zeros.

    Returns
    -------
    pandas.DataFrame
        A row for each cell of the margin. `expected` and `reference` are the means of μ and μ₀,
        and `median`, `lower` and `upper` summarise the residual.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> (ll.departures(idata)["median"] > 0).tolist()
    [False, True, True, False]
    """
    posterior = Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob).thinned()
    factors = factor_names(factors, posterior.cells, "factors=") or _leading_factors(posterior)
    check_distinct(factors=factors)
    cells = (table := posterior.margins.table(factors)).cells
    index, shape = margin_index(cells, factors)
    if cells.hidden.any():  # the total is not known
        means = np.exp(table.log_means(factors)).reshape(len(posterior), -1)
    else:
        shares = softmax(table.log_margin(factors).reshape(len(posterior), -1), axis=1)
        means = shares * cells.totals.sum()

    exposure = softmax(table.log_exposure(factors)).ravel()
    start = exposure if cells.has_exposure else (exposure > 0).astype(float)
    position = dict(zip(factors, np.indices(shape).reshape(len(shape), -1), strict=True))
    groups = [
        np.unique([position[f] for f in margin], axis=1, return_inverse=True)[1].ravel()
        for margin in _margins(cells, factors, against)
    ]
    reference = _fit(means, start, [*groups, _strata(cells, factors, index)])
    gap = np.where(abs(means - reference) < 100 * TOLERANCE * reference, 0, means - reference)
    frame = pd.DataFrame(
        {
            "observed": np.bincount(index, np.where(cells.hidden, np.nan, cells.adjusted)),
            "expected": means.mean(axis=0),
            "reference": reference.mean(axis=0),
            **posterior.interval.bounds(gap / np.sqrt(reference.clip(1e-300))),
        },
        margin_labels(cells, factors),
    )
    frame = marked(frame, unanswered(cells, factors, factors))
    frame.loc[exposure == 0, ["median", "lower", "upper"]] = np.nan
    frame.attrs["against"] = against or ("independence" if len(factors) > 1 else "equal rates")
    frame.attrs["fixed"] = [f for f in factors if f in (cells.fixed or ())]
    return frame


def _leading_factors(posterior: Posterior) -> list[str]:
    """Grow a set from the strongest association, preferring factors that are linked to it."""
    cells, pairs = posterior.cells, associations(posterior).query("probability > 0")
    pairs = pairs.sort_values("fixed", kind="stable").index
    chosen = list(pairs[0] if len(pairs) else cells.factors[:1])
    while len(chosen) < min(MOSAIC_FACTORS, len(cells.factors)):
        linked = [f for pair in pairs if set(pair) & set(chosen) for f in pair]
        factor = next(f for f in [*linked, *cells.factors] if f not in chosen)
        if len(chosen) > 1 and prod(len(cells.levels[f]) for f in [*chosen, factor]) > _MOST_TILES:
            break
        chosen.append(factor)
    # What the design fixed is split first, so that the later splits show the responses.
    return sorted(chosen, key=lambda f: (f not in (cells.fixed or ()), cells.factors.index(f)))


def _margins(cells: Cells, factors: list[str], against: str | None) -> list[list[str]]:
    if against is None:
        return [[factor] for factor in factors] if len(factors) > 1 else []
    basis = Basis([Block(Nominal(), {f: cells.levels[f]}) for f in factors], factors)
    return [sorted(term.factors) for term in parse(against, basis, "against=")]


def _strata(cells: Cells, factors: list[str], index: Ints) -> Ints:
    """The groups of the margin's cells whose totals the design fixed."""
    stratum = cells.stratum
    if cells.fixed:
        stratum = margin_index(cells, [f for f in cells.fixed if f in factors])[0]
    group = np.zeros(index.max() + 1, np.int64)
    group[index] = stratum
    return group - group.min() if (group[index] == stratum).all() else 0 * group


def _fit(means: Floats, start: Floats, groups: list[Ints]) -> Floats:
    margins = [(group, margin_sums(means, group)) for group in groups]
    fitted, moved = rake(np.tile(start, (len(means), 1)), margins, _MOST_CYCLES)
    if (moved > 1e-3 * np.sqrt(fitted)).any():
        warn("The reference model was fitted only roughly. Choose a simpler one with against=.")
    return fitted
