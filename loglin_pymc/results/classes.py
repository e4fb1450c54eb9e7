"""Latent classes: their profiles, and who belongs to them."""

from functools import reduce

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..arrays import Floats
from ..docstrings import documented
from ..limits import chunks
from ..model.latent.predictors import Classes
from ..workers import one_blas_thread
from .interval import CiProb
from .posterior import Posterior, Result

_MOST_DRAWS = 2000


def classes_of(posterior: Posterior) -> Classes:
    if not isinstance(predictor := posterior.model.predictor, Classes):
        raise ValueError(
            "This result has no latent classes. Make its Table with latent={'kind': 2}."
        )
    return predictor


@documented
def class_profiles(idata: Result, *, ci_prob: CiProb = None) -> pd.DataFrame:
    """The chance of each answer in each latent class.

    Returns
    -------
    pandas.DataFrame
        By item, level and class: the `mean`, `sd`, `median`, `lower` and `upper`. For the classes'
        shares, ask `probabilities` for the latent factor.

    Examples
    --------
    >>> table = ll.read_table(ll.datasets.path("values"), counts="count", latent={"kind": 2})
    >>> idata = ll.sample(ll.poisson_model(table, "kind*(A + B + C + D)"), random_seed=1)
    >>> ll.class_profiles(idata).loc[("B", 2), "mean"].round(1).tolist()
    [0.3, 0.9]
    """
    posterior = Posterior.of(idata, ci_prob=ci_prob)
    predictor, levels = classes_of(posterior), posterior.cells.levels
    answers, latent = predictor.answers, posterior.factors[-1]
    chances = predictor.profiles(posterior.rows("beta"))[..., answers.ends[0] :]
    rows = chances.transpose(0, 2, 1).reshape(len(chances), -1)
    labels = [(f, level, k) for f in answers.items for level in levels[f] for k in levels[latent]]
    columns = {"mean": rows.mean(axis=0), "sd": rows.std(axis=0), **posterior.interval.bounds(rows)}
    return pd.DataFrame(columns, _unsorted(labels, ["item", "level", latent]))


def leading_profiles(posterior: Posterior) -> pd.DataFrame:
    """Without the first level of any item that has only two."""
    frame, levels = class_profiles(posterior), posterior.cells.levels
    return frame[[len(levels[f]) != 2 or level != levels[f][0] for f, level, _ in frame.index]]


def class_shares(posterior: Posterior) -> Floats:
    predictor = classes_of(posterior)
    return predictor.shares(predictor.profiles(posterior.rows("beta")))


@documented
@one_blas_thread()
def memberships(idata: Result) -> pd.DataFrame:
    """For each distinct row of the data, the probability that such a unit is in each latent class.

    Returns
    -------
    pandas.DataFrame
        It has a column for each class, and is indexed by the answers, with NaN for a missing one.
        So `data.join(ll.memberships(idata), on=list(table.factors[:-1]))` gives each person's.

    Examples
    --------
    >>> table = ll.read_table(ll.datasets.path("values"), counts="count", latent={"kind": 2})
    >>> idata = ll.sample(ll.poisson_model(table, "kind*(A + B + C + D)"), random_seed=1)
    >>> ll.memberships(idata).loc[(1, 1, 1, 1)].round(1).tolist()
    [1.0, 0.0]
    """
    posterior = Posterior.of(idata)
    predictor, cells = classes_of(posterior), posterior.cells
    beta = posterior.rows("beta")[:: -(-len(posterior) // _MOST_DRAWS)]
    width = max(len(predictor.cell_order), len(cells.codes) * cells.shape[-1])
    parts = (_by_row(posterior, beta[rows]).sum(axis=0) for rows in chunks(len(beta), width))
    *levels, classes = cells.levels.values()
    index = pd.MultiIndex(levels, cells.codes[:, :-1].T, names=cells.factors[:-1])
    return pd.DataFrame(reduce(np.add, parts).T / len(beta), index, classes.rename(cells.latent))


def _by_row(posterior: Posterior, beta: Floats) -> Floats:
    """By draw, class and row."""
    predictor, count = classes_of(posterior), posterior.cells.shape[-1]
    if not posterior.cells.grid.listed:
        seen = predictor.answers.indicators(predictor.answers.slots)
        return softmax(np.log(predictor.profiles(beta).clip(1e-300)) @ seen.T, axis=1)
    model = posterior.table_model("memberships")
    pi, fits = np.exp(model.log_probabilities(beta)[0]), model.cells.observations.map
    joint = np.stack([pi[:, k::count] @ fits[:, k::count].T for k in range(count)], axis=1)
    return joint / joint.sum(axis=1, keepdims=True)


def _unsorted(labels: list[tuple], names: list[str]) -> pd.MultiIndex:
    """An index whose levels keep their order of appearance, as they may not be comparable."""
    columns = (pd.factorize(np.array(column, object)) for column in zip(*labels, strict=True))
    codes, levels = zip(*columns, strict=True)
    return pd.MultiIndex(levels, codes, names=names)
