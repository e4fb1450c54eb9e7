"""Draws in the reader's own units: probabilities, rates, their ratios, and agreement."""

from math import prod
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from ...arrays import Floats
from ...docstrings import documented
from ...errors import listing, unknown
from ...labels import positions
from ...posterior.cells import margin_cells, margin_index
from ...posterior.standardised import Standardised
from ...table.cells import Cells
from ...table.unanswered import unanswered
from ..interval import CiProb
from ..posterior import Posterior, Result, check_distinct, factor_names
from .contrasts import (
    ROUNDING,
    Contrast,
    Measure,
    declaration,
    evaluate,
    odds_ratio,
    ordered_scores,
    rate_ratio,
    risk_difference,
    risk_ratio,
    standardised,
)
from .design import with_design_effect

_KAPPA_POWERS = {None: 0, "linear": 1, "quadratic": 2}


@documented
def probabilities(
    idata: Result,
    margin: Any = None,
    given: Any = None,
    *,
    adjust: Any = None,
    group: str | None = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Draws of joint, marginal, conditional or standardised probabilities.

    Factors that are not named are summed out, with strata weighted by their sample totals. A factor
    whose totals the design fixed has no probability of its own, nor one given a free factor, such
    as a risk in a case-control study. Those are refused, unless weights or a predicted population
    give its true shares.

    Parameters
    ----------
    margin
        The factors whose joint probability is wanted: by default, all that are not named below.
    adjust
        Factors to control for, by standardising to their distribution in the pooled sample. Levels
        that the design or a structural zero denies to some group are left out for all.

    Returns
    -------
    xarray.DataArray
        Draws along `margin` and `given`. A probability given something impossible is NaN.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> risks = ll.probabilities(idata, "B", given="A")
    >>> risks.mean(["chain", "draw"]).values.round(1).tolist()
    [[0.6, 0.8], [0.4, 0.2]]
    """
    posterior = described(idata, group, progressbar, margin, given, adjust)
    cells = posterior.cells
    given, adjust = factor_names(given, cells, "given="), factor_names(adjust, cells, "adjust=")
    rest = [factor for factor in cells.factors if factor not in given + adjust]
    numbers = set(cells.study.numbers if cells.study else ())
    rest = [factor for factor in rest if not cells.study or factor in cells.study.outcomes]
    margin = rest if margin is None else factor_names(margin, cells, "margin=")
    check_distinct(margin=margin, given=given, adjust=adjust)
    free = [f for f in given + adjust if len(cells.levels[f]) > 1 and not cells.grid.is_fixed(f)]
    if free:
        _check_free(posterior, margin, "its risks", free[0])
    elif set(margin) <= set(cells.fixed or ()):
        _check_free(posterior, margin, "its shares")
    size = prod(len(cells.levels[factor]) for factor in given)
    cases = size * prod(len(cells.levels[factor]) for factor in margin)

    def averaged(logs: Floats, shares: Any = 1) -> Floats:
        with np.errstate(invalid="ignore"):
            risks = softmax(logs.reshape(len(logs), cases // size, size, -1), axis=1)
        return standardised(risks, shares)

    if (adjust or numbers & {*given}) and (
        over_rows := posterior.margins.over_rows(margin + given + adjust)
    ):
        rows = over_rows(margin + given, averaged, False)
    elif adjust:
        sample = margin_cells(cells, adjust)
        shares = np.bincount(margin_index(sample, adjust)[0], sample.adjusted)
        rows = averaged(posterior.margins.log_margin(margin + given + adjust), shares)
    else:
        rows = averaged(posterior.margins.log_margin(margin + given))
    coords = {factor: cells.levels[factor] for factor in margin + given}
    silent = unanswered(cells, margin + given, margin)
    draws = posterior.labelled(rows, coords, "probability", silent)
    return draws if adjust else with_design_effect(draws, posterior, margin + given, averaged)


@documented
def odds_ratios(
    idata: Result,
    a: str,
    b: str,
    given: Any = None,
    *,
    adjust: Any = None,
    reference: Any = None,
    group: str | None = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Draws of the odds ratios of two factors.

    With exposures they compare rates, which are crude over any factor that is not named.

    Parameters
    ----------
    a, b
        The two factors.
    reference
        The level to compare with, or "previous" for local odds ratios. A mapping sets it for each
        factor. The default is a level named like "control", "placebo", "none", "never", "no" or
        "not exposed", and otherwise the first that has data and is not a missing answer.

    Returns
    -------
    xarray.DataArray
        Draws along `a`, `b` and `given`, with labels such as "yes vs no". A ratio is exactly 1 in
        a draw whose model implies that, and NaN where it involves only structural zeros.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ratios = ll.odds_ratios(idata, "A", "B", reference={"A": 1})
    >>> ratios["A"].item(), round(ratios.median().item())
    ('0 vs 1', 3)
    """
    posterior = described(idata, group, progressbar, a, b, given, adjust)
    contrast = Contrast.of(odds_ratio, posterior.cells, {"a": a, "b": b}, given, adjust, reference)
    return evaluate(posterior, [contrast])[0]


@documented
def risk_ratios(
    idata: Result,
    outcome: str,
    exposure: str,
    given: Any = None,
    *,
    adjust: Any = None,
    reference: Any = None,
    group: str | None = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Draws of the risk of each outcome at one level of an exposure, over that at another.

    Parameters
    ----------
    outcome
        The factor whose risks are compared. The design must not have fixed its totals.
    exposure
        The factor whose levels are compared.
    reference
        The level of `exposure` to compare with, as in `odds_ratios`.

    Returns
    -------
    xarray.DataArray
        Draws along `outcome`, `exposure` and `given`, with labels such as "treated vs control".

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ratios = ll.risk_ratios(idata, outcome="B", exposure="A")
    >>> round(ratios.sel(B=1, A="1 vs 0").median().item(), 1)
    0.5
    """
    posterior = described(idata, group, progressbar, outcome, exposure, given, adjust)
    return _compare_risks(risk_ratio, posterior, outcome, exposure, given, adjust, reference)


@documented
def risk_differences(
    idata: Result,
    outcome: str,
    exposure: str,
    given: Any = None,
    *,
    adjust: Any = None,
    reference: Any = None,
    group: str | None = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Draws of the risk of each outcome at one level of an exposure, less that at another.

    Parameters
    ----------
    outcome
        The factor whose risks are compared. The design must not have fixed its totals.
    exposure
        The factor whose levels are compared.
    reference
        The level of `exposure` to compare with, as in `odds_ratios`.

    Returns
    -------
    xarray.DataArray
        Draws along `outcome`, `exposure` and `given`, with labels such as "treated vs control".

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> differences = ll.risk_differences(idata, outcome="B", exposure="A")
    >>> round(differences.sel(B=1, A="1 vs 0").median().item(), 1)
    -0.2
    """
    posterior = described(idata, group, progressbar, outcome, exposure, given, adjust)
    return _compare_risks(risk_difference, posterior, outcome, exposure, given, adjust, reference)


def _compare_risks(
    measure: Measure,
    posterior: Posterior,
    outcome: str,
    exposure: str,
    given: Any,
    adjust: Any,
    reference: Any,
) -> xr.DataArray:
    cells = posterior.cells
    contrast = Contrast.of(
        measure, cells, {"exposure": exposure}, given, adjust, reference, outcome
    )
    _check_free(posterior, contrast.outcome, "its risks", exposure)
    return evaluate(posterior, [contrast])[0]


def _check_free(posterior: Posterior, factors: list[str], wanted: str, other: str = "") -> None:
    """Refuses what would only reflect how many were sampled at each level of these factors."""
    cells = posterior.cells
    fixed = next(filter(cells.grid.is_fixed, factors), None)
    if fixed is None or posterior.group == "predictions":
        return
    if not np.allclose(weights := cells.stratum_sizes / cells.totals, weights[0]):
        return  # a survey's weights restore the population's shares
    odds = f" They can estimate the odds ratio: ll.odds_ratios(idata, {fixed!r}, {other!r})."
    raise ValueError(
        f"The design fixed the totals of {fixed}, as in a case-control study, so the data cannot "
        f"estimate {wanted}.{odds * bool(other)} If you know those totals in the population, pass "
        "them to ll.predict_population as totals=, and ask its result."
    )


def described(
    idata: Result, group: str | None, progressbar: bool, *named: Any, ci_prob: CiProb = None
) -> Posterior:
    """The draws that `group=` asks for, which must cover the factors in the `named` arguments."""
    if group is None and isinstance(idata, Posterior):
        group = idata.group
    elif group is None:
        predicted = getattr(idata, "children", {}).get("predictions", ())
        group = "predictions" if "population" in predicted else "posterior"
    posterior = Posterior.of(idata, group, progressbar, ci_prob)
    if group == "predictions":
        whole = posterior.model.cells
        wanted = [f for names in named for f in factor_names(names, whole, "this call")]
        if lacking := [f for f in wanted if f not in posterior.cells.factors]:
            raise ValueError(
                f"The population was predicted without {listing(lacking)}. Add that to margin= in "
                "ll.predict_population, or pass group='posterior', which ignores its totals."
            )
    return posterior


@documented
def rates(
    idata: Result,
    exposure: Any = None,
    given: Any = None,
    *,
    adjust: Any = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Draws of the mean count for each unit of the table's exposure, such as a person-year.

    Parameters
    ----------
    exposure
        The factors at whose levels to give a rate: by default, all that are not named below.
    given
        Further such factors.
    adjust
        Factors to control for, by standardising to their shares of the whole exposure. Rates are
        crude over any factor that is not named.

    Returns
    -------
    xarray.DataArray
        Draws along `exposure` and `given`.

    Examples
    --------
    >>> table = ll.Table([400, 600], offset=np.log([4000, 3000]))
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.rates(idata, "A").mean(["chain", "draw"]).values.round(2).tolist()
    [0.1, 0.2]
    """
    posterior = Posterior.of(idata, progressbar=progressbar)
    cells = posterior.cells
    given, adjust = factor_names(given, cells, "given="), factor_names(adjust, cells, "adjust=")
    rest = [factor for factor in cells.factors if factor not in given + adjust]
    exposure = rest if exposure is None else factor_names(exposure, cells, "exposure=")
    check_distinct(exposure=exposure, given=given, adjust=adjust)
    _check_rates(posterior, [])
    if cells.fixed is not None and all(map(cells.grid.is_fixed, exposure + given)):
        raise ValueError(
            "The design fixed those numbers of events, so their rates have no posterior. Leave "
            "fixed= out of the Table if the events were free to vary."
        )
    factors, shown = exposure + given + adjust, {f: cells.levels[f] for f in exposure + given}
    if isinstance(margins := posterior.margins, Standardised):
        if adjust or margins.features.study.numbers.keys() & shown:
            return posterior.labelled(np.exp(margins.log_risks(list(shown), adjust)), shown, "rate")
        with np.errstate(invalid="ignore"):
            logs = margins.log_margin(factors) - margins.log_exposure(factors)
        return posterior.labelled(np.exp(logs), shown, "rate")
    table = posterior.margins.table(factors)
    shares = softmax(table.log_exposure(adjust)).ravel()
    with np.errstate(invalid="ignore"):
        values = np.exp(
            table.log_means(factors) - table.log_exposure(factors) - table.exposure_drift(factors)
        )
    values = standardised(values.reshape(len(values), -1, len(shares)), shares)
    return posterior.labelled(values, shown, "rate")


@documented
def rate_ratios(
    idata: Result,
    exposure: str,
    given: Any = None,
    *,
    adjust: Any = None,
    reference: Any = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Draws of the rate at one level of a factor over that at another, for a table with exposures.

    Parameters
    ----------
    exposure
        The factor whose levels are compared.
    reference
        The level of `exposure` to compare with, as in `odds_ratios`.

    Returns
    -------
    xarray.DataArray
        Draws along `exposure` and `given`, with labels such as "yes vs no".

    Examples
    --------
    >>> table = ll.Table([400, 600], offset=np.log([4000, 3000]))
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> round(ll.rate_ratios(idata, "A").sel(A="1 vs 0").median().item())
    2
    """
    posterior = Posterior.of(idata, progressbar=progressbar)
    contrast = Contrast.of(
        rate_ratio, posterior.cells, {"exposure": exposure}, given, adjust, reference
    )
    _check_rates(posterior, [contrast.versus[0].factor])
    return evaluate(posterior, [contrast])[0]


def _check_rates(posterior: Posterior, compared: list[str]) -> None:
    if not posterior.cells.has_exposure:
        raise ValueError(
            "This table has no exposure, so it has no rates. Give the Table its person-years or "
            "the like as exposure=, or use ll.risk_ratios for shares of the counts."
        )
    if fixed := [factor for factor in compared if posterior.cells.grid.is_fixed(factor)]:
        raise ValueError(
            f"The design fixed the totals of {listing(fixed)}, so the counts say nothing of its "
            "rates. Leave it out of fixed=, or use ll.odds_ratios."
        )


def rating_scores(cells: Cells, a: str, b: str) -> Floats:
    """Of the levels of `a`, on the one scale that two ratings share."""
    found = [
        scores[positions(cells.levels[factor], cells.levels[a])]
        for factor, scores in ordered_scores(cells, [a, b], "Weighted kappa").items()
    ]
    known = [abs(each - each[0]) / np.ptp(each) for each in found if np.isfinite(each).all()]
    if not known or not np.allclose(known[0], known[-1]):
        raise ValueError(
            f"Weighted kappa needs one scale, but the spacing of {listing(cells.levels[a])} is in "
            f"doubt. Make the table with {declaration([a, b])}: a list spaces the levels equally, "
            "and a mapping gives each its score. Put codes for a missing rating in na_values=."
        )
    return next(each for each in found if np.isfinite(each).all())


@documented
def kappa(
    idata: Result,
    a: str,
    b: str,
    weights: str | None = None,
    *,
    given: Any = None,
    group: str | None = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Draws of Cohen's kappa: 1 where two ratings always agree, and 0 where they do by chance.

    Parameters
    ----------
    a, b
        Two factors with the same levels, which are matched by label. The design must not have fixed
        the totals of either.
    weights
        "linear" or "quadratic" counts a disagreement by the distance between the levels' scores, or
        by its square. That needs their order, as from `Square(levels)`. By default all
        disagreements count alike.

    Returns
    -------
    xarray.DataArray
        Draws along `given`.

    Examples
    --------
    >>> idata = ll.average(ll.Table([[400, 100], [100, 400]]), draws=100, random_seed=1)
    >>> round(ll.kappa(idata, "A", "B").median().item(), 1)
    0.6
    """
    posterior = described(idata, group, progressbar, a, b, given)
    cells = posterior.cells
    (a, b), given = factor_names([a, b], cells, "kappa"), factor_names(given, cells, "given=")
    check_distinct(a=[a], b=[b], given=given)
    _check_free(posterior, [a, b], "kappa, which depends on them")
    if weights not in tuple(_KAPPA_POWERS):
        raise unknown("weights=", weights, ["linear", "quadratic"])
    ranks = positions(cells.levels[a], cells.levels[b])
    if sorted(ranks) != list(range(len(cells.levels[a]))):
        raise ValueError(
            f"Kappa needs two factors with the same levels, but {a} has "
            f"{listing(cells.levels[a])} and {b} has {listing(cells.levels[b])}. Label them alike, "
            f"and declare symmetry={{({a!r}, {b!r}): ll.Square()}} if a rater skipped a level."
        )
    scores = np.arange(len(ranks), dtype=float) if weights is None else rating_scores(cells, a, b)
    distance = abs(scores[:, None] - scores[ranks])
    cost = (distance > 0) * distance ** _KAPPA_POWERS[weights]

    def agreement(logs: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            joint = softmax(logs, axis=(-2, -1))
            chance = joint.sum(axis=-1, keepdims=True) * joint.sum(axis=-2, keepdims=True)
            values = 1 - (cost * joint).sum(axis=(-2, -1)) / (cost * chance).sum(axis=(-2, -1))
        return np.where(abs(values) < ROUNDING, 0, values)

    values = posterior.margins.log_margin([*given, a, b], agreement)
    silent = unanswered(cells, [*given, a, b], [a, b]).all(axis=(-2, -1))
    return posterior.labelled(values, {f: cells.levels[f] for f in given}, "kappa", silent)
