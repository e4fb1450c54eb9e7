"""Disclosure risk: how identifiable the people in the sample are."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...arrays import Floats, Seed
from ...docstrings import documented
from ...kernels.compile import inner, kernel
from ...posterior.cells import margin_sums
from ...table.cells import Cells
from ...table.misclassified import Misclassified
from ..posterior import Posterior, Result, check_distinct, factor_names
from .records import Matches, Records

COUNTS = ["population_uniques", "correct_matches"]


@documented
def disclosure_summary(
    idata: Result,
    totals: Any,
    keys: Any = None,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Draws of the risk of a whole file, from the records that are unique in it.

    Parameters
    ----------
    totals
        The population's size, or its totals on one margin, as in `predict_population`.
    keys
        The factors that an intruder knows: by default all of them.

    Returns
    -------
    xarray.DataArray
        Two counts along `risk`. `population_uniques` is how many of those records are unique in the
        population too. `correct_matches` is how many an intruder would expect to get right, by
        picking for each of them one person who matches. Their spread holds the doubt about the
        model and about the unsampled. `.attrs["sample_uniques"]` is the number of such records.

    Examples
    --------
    >>> idata = ll.average(ll.Table([[1, 20], [60, 15]]), draws=100, random_seed=1)
    >>> ll.disclosure_summary(idata, totals=96).values[0, 0].tolist()  # the sample is a census
    [1.0, 1.0]
    """
    posterior = Posterior.of(idata, progressbar=progressbar)
    matches = Matches.of(posterior, totals, _keys(keys, posterior.cells), random_seed)
    alone = matches.records.counts == 1
    parts = alone[matches.record]
    place = np.cumsum(alone)[matches.record[parts]] - 1

    def count(rows: slice) -> Floats:
        sampled, unsampled, shares, rng = matches.read(rows)
        others = rng.binomial(unsampled[:, parts], shares[:, parts].clip(max=1))
        return _counts(sampled[:, alone] + (margin_sums(others, place) if alone.any() else others))

    rows = np.concatenate(posterior.map(count, matches.width, "Assessing risk"))
    draws = posterior.labelled(rows, {"risk": COUNTS}, "disclosure")
    return draws.assign_attrs(sample_uniques=int(alone.sum()))


def predicted_counts(predicted: Posterior) -> tuple[Records, Floats] | None:
    """The records, and the draws of `disclosure_summary`, if a predicted population gives them."""
    population, cells = predicted.rows("population"), predicted.cells
    if population.dtype.kind != "i" or isinstance(cells.observations.mechanism, Misclassified):
        return None
    records = Records.of(cells, _keys(None, cells))
    matching = records.matching_cells[np.flatnonzero(records.counts == 1)].T
    parts = predicted.map(
        lambda rows: _counts(population[rows] @ matching), population.shape[1], ""
    )
    return records, np.concatenate(parts)


def _counts(matching: np.ndarray) -> Floats:
    """From the number in the population who match each unique record, by draw."""
    return np.c_[(matching == 1).sum(axis=1), (1 / matching).sum(axis=1)]


@documented
def disclosure_risk(
    idata: Result,
    totals: Any,
    keys: Any = None,
    *,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> pd.DataFrame:
    """The chance that someone who knows the keys picks out a person in the sample.

    Parameters
    ----------
    totals
        The population's size, or its totals on one margin, as in `predict_population`.
    keys
        The factors that an intruder knows: by default all of them.

    Returns
    -------
    pandas.DataFrame
        A row for each distinct record, with its `count` in the sample. If Y people in the
        population match it, `unique` is P(Y = 1), and `match` is E(1/Y), the chance that a match is
        the right person. Each has a Monte Carlo error. A record that lacks a key is matched on the
        others. `.attrs["expected_uniques"]` is the sum of `unique`: for its interval, see
        `disclosure_summary`.

    Examples
    --------
    >>> idata = ll.average(ll.Table([[1, 20], [60, 15]]), draws=100, random_seed=1)
    >>> ll.disclosure_risk(idata, totals=96)["unique"].tolist()  # the sample is a census
    [1.0, 0.0, 0.0, 0.0]
    """
    posterior = Posterior.of(idata, progressbar=progressbar)
    matches = Matches.of(posterior, totals, _keys(keys, posterior.cells), random_seed)

    def assess(rows: slice) -> Floats:
        sampled, unsampled, shares, _ = matches.read(rows)
        shares = shares.clip(max=1 - 1e-16)
        means = unsampled * shares
        sums = [
            margin_sums(v, matches.record)
            for v in (unsampled * np.log1p(-shares), means, means * shares)
        ]
        return risks(np.array([np.broadcast_to(sampled, sums[0].shape), *sums], float))

    (unique, match), errors = posterior.mean(assess, matches.width, "Assessing risk")
    columns = {"count": matches.records.counts, "unique": unique, "match": match}
    frame = pd.DataFrame(
        columns | {"unique_mcse": errors[0], "match_mcse": errors[1]}, matches.records.labels
    )
    frame.attrs["expected_uniques"] = float(unique.sum())
    return frame


def _keys(keys: Any, cells: Cells) -> list[str]:
    if isinstance(cells.observations.mechanism, Misclassified):
        raise ValueError(
            "Disclosure risk has no method for misclassified=, under which a record need not match "
            "its own person. Leave it out, to have the risk of answers taken as true."
        )
    seen = list(cells.factors[: -1 if cells.latent else None])
    keys = seen if keys is None else factor_names(keys, cells, "keys=")
    if not keys or not set(keys) <= set(seen):
        raise ValueError("keys= must name factors that the file shows, and at least one.")
    check_distinct(keys=keys)
    return keys


@inner
def _mean_reciprocal(y: int, m: float, p: float) -> float:
    """E 1/(y + K) for K ~ Binomial(m, p), which is ₂F₁(−m, 1; y + 1; p) / y."""
    mean = y + m * p
    if m == 0 or p >= 1:
        return 1 / mean
    if mean > 3000:  # by moments, to a relative error of about 1/mean³
        variance = m * p * (1 - p)
        skew, fourth = variance * (1 - 2 * p), 3 * variance**2
        return (1 + (variance - (skew - fourth / mean) / mean) / mean**2) / mean
    if m * p < y:  # the series alternates, and its terms shrink from the start
        term, total, k = 1.0, 0.0, 0
        while abs(term) > 1e-17 and k < 5000:
            total += term
            term *= -(m - k) * p / (y + 1 + k)
            k += 1
        return total / y
    value = -math.expm1((m + 1) * math.log1p(-p)) / ((m + 1) * p)
    for count in range(1, y):  # here the recurrence in y damps its errors
        value = (1 - count * (1 - p) * value) / ((m + count + 1) * p)
    return value


@kernel
def risks(matching: Floats) -> Floats:
    """P(Y = 1) and E(1/Y), by draw and record, where Y is those sampled plus a sum of binomials.

    `matching` has those sampled, and Σ m log(1 − p), Σ m p and Σ m p² over the binomials. For
    E(1/Y), one binomial of the same mean and variance stands for them all.
    """
    out = np.zeros((matching.shape[1], 2, matching.shape[2]))
    for d in range(len(out)):
        for i in range(out.shape[2]):
            y, mean = int(matching[0, d, i]), matching[2, d, i]
            p = matching[3, d, i] / mean if mean > 0 else 0.0
            out[d, 0, i] = math.exp(matching[1, d, i]) if y == 1 else 0.0
            out[d, 1, i] = _mean_reciprocal(y, mean / p if p > 0 else 0.0, p)
    return out
