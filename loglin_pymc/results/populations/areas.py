"""Each small area's estimate, beside what its own sample says."""

import numpy as np
import pandas as pd

from ...docstrings import documented
from ..effects.measures import described, probabilities
from ..interval import CiProb
from ..posterior import Result, factor_names
from ..summaries import summary
from ..tallies import counts_of, recorded, tallied


@documented
def small_areas(
    idata: Result, outcome: str, area: str, *, ci_prob: CiProb = None, progressbar: bool = True
) -> pd.DataFrame:
    """The share of each area's people at each level of an outcome, beside its direct estimate.

    Parameters
    ----------
    idata
        A result of `predict_population` with the census as its totals, whose shares are those of
        the areas' actual people. Any other result gives the model's chances.
    outcome, area
        Two factors.

    Returns
    -------
    pandas.DataFrame
        A row for each level of the outcome and each area. `sampled` counts those who answered
        there, and `direct` is their own share, weighted if there are weights, or NaN if there are
        none. The estimate has a `median`, an interval from `lower` to `upper`, and an `mcse`.

    Examples
    --------
    >>> table = ll.Table([[3, 1], [20, 30], [0, 0]], factors=["town", "poor"])
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.small_areas(idata, "poor", "town").loc[1, "direct"].tolist()
    [0.25, 0.6, nan]
    """
    posterior = described(idata, None, progressbar, outcome, area, ci_prob=ci_prob)
    cells = posterior.model.cells
    if len(named := factor_names([outcome, area], cells, "small_areas")) != 2:
        raise ValueError("small_areas takes one outcome and one factor of areas.")
    frame = summary(probabilities(posterior, *named), posterior.interval)
    counts, weights = (tallied(cells, named, counts_of(cells, w))[:-1, :-1] for w in (False, True))
    with np.errstate(invalid="ignore"):
        direct = weights / weights.sum(axis=0)
    own = pd.DataFrame(
        {"sampled": np.tile(counts.sum(axis=0), len(counts)).astype(int), "direct": direct.ravel()},
        pd.MultiIndex.from_product([recorded(cells)[factor] for factor in named]),
    )
    return pd.concat([own.reindex(frame.index), frame], axis=1)
