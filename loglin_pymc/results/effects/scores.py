"""What unidiff and rc terms estimate: the strength of each layer, and the score of each level."""

from typing import Any

import numpy as np
import xarray as xr

from ...arrays import Floats
from ...errors import listing, unknown
from ...model.kinds.rc import Scores
from ...model.kinds.summand import Summand
from ...model.kinds.unidiff import Strengths
from ...model.predictors.extended import Extended
from ..posterior import Posterior, Result
from .contrasts import compared

WEIGHTS = ("marginal", "uniform")


def layer_strengths(
    idata: Result, term: str | None = None, *, reference: Any = None
) -> xr.DataArray:
    """How many times as large each layer's log odds ratios are as those of a reference layer.

    Parameters
    ----------
    idata
        A result for a model with a `unidiff` term. Of an average, the draws that have the term are
        used, as one chain.
    term
        The term's label, if there are several.
    reference
        The layer whose strength is 1, or a mapping from factor to level: by default, as in
        `odds_ratios`.

    Returns
    -------
    xarray.DataArray
        Positive draws, along the layers' dim.

    Examples
    --------
    >>> counts = [[[400, 250], [100, 200]], [[100, 200], [400, 250]]]
    >>> model = ll.poisson_model(ll.Table(counts), "A*C + B*C + unidiff(A:B, C)")
    >>> ll.summary(ll.layer_strengths(ll.sample(model, random_seed=1)))["median"].round(1).tolist()
    [1.0, 0.2]
    """
    posterior, _, strengths = _with_term(idata, Strengths, "unidiff", term)
    cells, factors = posterior.cells, strengths.factors(posterior.cells)
    logs = posterior.rows("beta")[:, strengths.nonlinear] @ strengths.layers
    versus = compared(cells, factors, reference)
    if any(np.ptp(each.base) for each in versus):
        raise ValueError("reference= takes the one layer whose strength is 1, not 'previous'.")
    levels = {factor: cells.levels[factor] for factor in factors}
    first = np.ravel_multi_index([v.base[0] for v in versus], list(map(len, levels.values())))
    return posterior.labelled(np.exp(logs - logs[:, [first]]), levels, "strength_ratio")


def scores(idata: Result, term: str | None = None, *, weights: str = "marginal") -> xr.Dataset:
    """The scores of an `rc` term, which adds Σ strength × row score × column score to a log mean.

    In each draw a dimension's scores have mean 0 and variance 1, and the dimensions are
    uncorrelated, the strongest first. Signs follow the posterior mean's, in which the last row
    scores above the first. Where two strengths are alike, their dimensions are not well defined,
    and the intervals are wide.

    The term's entries of `beta` are coordinates chosen to suit the data, so read it from here.

    Parameters
    ----------
    idata
        A result for a model with an `rc` term. Of an average, the draws that have the term are
        used, as one chain.
    term
        The term's label, if there are several.
    weights
        Those of the levels, in those means and variances: "marginal" for their shares of the
        counts, or "uniform".

    Returns
    -------
    xarray.Dataset
        Draws of `row` and `column`, by `dimension` and level, and of `strength`, by `dimension`.
        The rows are the factor that comes first in the table.

    Examples
    --------
    >>> table = ll.read_table(ll.datasets.path("mental_health"), counts="count")
    >>> idata = ll.sample(ll.poisson_model(table, "SES + MHS + rc(SES, MHS)"), random_seed=1)
    >>> ll.summary(ll.scores(idata)["column"])["median"].round().abs().tolist()
    [2.0, 0.0, 0.0, 1.0]
    """
    if weights not in WEIGHTS:
        raise unknown("choice of weights=", weights, WEIGHTS)
    posterior, own, summand = _with_term(idata, Scores, "rc", term)
    cells, interaction = posterior.cells, summand.interaction(posterior.rows("beta"))
    pair, places = [f for f in cells.factors if f in own], [summand.row, summand.column]
    if summand.factors(cells) == pair[:1]:
        interaction, places = interaction.mT, places[::-1]
    counts = np.where(cells.observed, cells.adjusted, 0)
    sizes = [np.bincount(at, counts if weights == "marginal" else None).clip(0.5) for at in places]
    p, q = (each / each.sum() for each in sizes)
    rows, strengths, columns = _decomposed(interaction, p, q, summand.rank)
    name = "dimension" if "dimension" not in cells.factors else "rc_dimension"
    dimensions = {name: np.arange(1, summand.rank + 1)}
    sides = zip(["row", "column"], [rows, columns], pair, strict=True)
    found = {
        side + "_score" * (side in pair): posterior.labelled(
            values, dimensions | {factor: cells.levels[factor]}, side
        )
        for side, values, factor in sides
    }
    strength = "strength" if "strength" not in pair else "rc_strength"
    return xr.Dataset(found | {strength: posterior.labelled(strengths, dimensions, "strength")})


def _decomposed(
    interaction: Floats, p: Floats, q: Floats, rank: int
) -> tuple[Floats, Floats, Floats]:
    """Each draw's singular vectors and values under these weights, with the signs of the mean's."""
    centred = interaction - (p @ interaction)[:, None]
    weighted = (centred - (centred @ q)[..., None]) * np.sqrt(np.outer(p, q))
    u, values, v = np.linalg.svd([*weighted, weighted.mean(axis=0)], full_matrices=False)
    rows, columns = u.mT[:, :rank] / np.sqrt(p), v[:, :rank] / np.sqrt(q)
    agreement = (rows * rows[-1]) @ p + (columns * columns[-1]) @ q
    signs = np.where((agreement < 0) ^ (rows[-1, :, -1] < rows[-1, :, 0]), -1, 1)[..., None]
    return (signs * rows)[:-1], values[:-1, :rank], (signs * columns)[:-1]


def summands_of[S: Summand](posterior: Posterior, kind: type[S]) -> dict[int, S]:
    """The summands of a kind, by the position of their terms."""
    predictor = posterior.model.predictor
    summands = predictor.summands if isinstance(predictor, Extended) else ()
    return {each.term(posterior.terms): each for each in summands if isinstance(each, kind)}


def _with_term[S: Summand](
    idata: Result, kind: type[S], call: str, label: str | None
) -> tuple[Posterior, frozenset[str], S]:
    """The draws that have a term, its factors, and its summand."""
    posterior = Posterior.of(idata)
    summands = summands_of(posterior, kind)
    found = {posterior.terms[t].label: t for t in summands}
    if not found or "beta" not in posterior.data:
        raise ValueError(
            f"No draw of this result has a {call} term. Sample `beta` of a model with {call}(...) "
            "in its formula."
        )
    if label is None and len(found) > 1:
        raise ValueError(f"Choose a {call} term with term=: {listing(map(repr, found))}.")
    if label is not None and label not in found:
        raise unknown(f"{call} term", label, found)
    t = found[label or next(iter(found))]
    return posterior.having(t), posterior.terms[t].factors, summands[t]
