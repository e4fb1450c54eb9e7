"""What the conclusions owe to the prior."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.special import expit, logit, softmax

from ..arrays import Bools, Floats
from ..averaging import average
from ..docstrings import documented
from ..errors import unknown
from ..infer.diagnostics import cautious_mcse
from ..model.priors.adaptive import check_prior
from ..model.priors.invariant import check_positive
from ..model.priors.normal import Normal
from ..posterior.draws import sample_sizes
from ..table.table import Table, check_table
from ..terms.term import coefficient_labels, term_of
from ..workers import progress
from .blanks import Sweep, declared_blanks, sweep_blanks
from .interval import CiProb, Interval
from .models import having_any, inclusion_probabilities, interacting, verdicts
from .populations.counts import population_summary
from .posterior import Posterior, Result
from .summaries import summary

_LEAST_DRAWS = 20
_LEAST_EFFECTIVE = 30
_LEAST_SIDE = 5  # draws, both with a link and without it
_ERRORS = 3  # standard errors, to a bound
_MULTIPLES = (0.25, 0.5, 1, 2, 4)


@documented
def prior_posterior(
    idata: Result, coefficient: str | None = None, *, ci_prob: CiProb = None
) -> pd.DataFrame:
    """The prior and posterior densities of an entry of `beta`, given that its term is in.

    Parameters
    ----------
    coefficient
        Its label. The default belongs to the term whose inclusion is most in doubt, or else to the
        last term.

    Returns
    -------
    pandas.DataFrame
        The `prior` and `posterior` densities, by value. `prior` is NaN where it is flat. `.attrs`
        has the term's `inclusion` probability, and the posterior's `median`, `lower` and `upper`.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> prior, posterior = ll.prior_posterior(idata, "A:B").loc[0.0]
    >>> bool(posterior < prior)  # the data speak against zero
    True
    """
    posterior = Posterior.of(idata, ci_prob=ci_prob)
    names, owner = coefficient_labels(posterior.terms), term_of(posterior.terms)
    if "beta" not in posterior.data or not names:
        raise ValueError("This result has no draws of a coefficient. Sample `beta`, with a term.")
    inclusion = inclusion_probabilities(posterior)["probability"].to_numpy()[owner]
    if coefficient is None:
        doubt = inclusion * (1 - inclusion) - (inclusion * len(posterior) < 2 * _LEAST_DRAWS)
        coefficient = names[np.flatnonzero(doubt == doubt.max())[-1]]
    if coefficient not in names:
        raise unknown("coefficient", coefficient, names)
    column = names.index(coefficient)
    values = posterior.rows("beta")[:, column]
    if "included" in posterior.data:
        values = values[posterior.rows("included")[:, owner[column]] > 0]
    if len(np.unique(values)) < _LEAST_DRAWS:
        raise ValueError(
            f"Too few draws include {coefficient} to show its density. Sample a model that has it."
        )

    low, high = np.quantile(values, [0.001, 0.999])
    near = np.linspace(low - (high - low) / 4, high + (high - low) / 4, 300)
    far = np.linspace(min(near[0], 0) - (high - low) / 2, max(near[-1], 0) + (high - low) / 2, 200)
    points = np.unique(np.r_[near, far, 0])
    frame = pd.DataFrame(
        {
            "prior": _prior_density(posterior, column, points),
            "posterior": stats.gaussian_kde(values)(points),
        },
        pd.Index(points, name=coefficient),
    )
    frame.attrs = {
        name: float(value[0]) for name, value in posterior.interval.bounds(values[:, None]).items()
    }
    frame.attrs["inclusion"] = float(inclusion[column]) if "included" in posterior.data else None
    return frame


@documented
def prior_sensitivity(
    table: Table,
    scales: Iterable[float] | None = None,
    *,
    estimate: Callable[[xr.DataTree], xr.DataArray | xr.Dataset] | None = None,
    vary: str | Mapping[Any, Any] | None = None,
    threshold: float | None = None,
    ci_prob: CiProb = None,
    **keywords: Any,
) -> pd.DataFrame:
    """How the evidence for the terms, or any estimate, changes with what no data can settle.

    That is the scale of the prior, or how far from random the blanks are.
    A prior that sets every variance directly has no scale, and is refused.

    Parameters
    ----------
    table
        The table, which is averaged once for each scale.
    scales
        Values for the `scale` of `prior`, which keeps its other settings. The default is its own
        scale times ¼, ½, 1, 2 and 4. For the `scale` of `NotAtRandom` it is 0, ½, 1 and 2, and for
        the odds of a blank it doubles from ⅛ to 8.
    estimate
        A function from a result to draws, such as `ll.population_size` or
        `lambda idata: ll.risk_ratios(idata, "ill", "exposed")`.
    vary
        What `scales` are of: "prior", "missing" for the `scale` of `NotAtRandom`, or a level such
        as `{"vote": "no"}` for its odds of a blank. The default is "missing" if the table has
        `NotAtRandom`, and otherwise "prior".
    threshold
        A value of the estimate at which a conclusion would change, such as 0.5 for a majority. It
        adds the column `p_above`, the probability of exceeding it.
    **keywords
        Those of `average`.

    Returns
    -------
    pandas.DataFrame
        By `scale` or `odds`: the estimate's `summary`, or the `inclusion_probabilities`. To those,
        a table with hidden cells adds the median `population`, with `population_lower` and
        `population_upper`. `.attrs["scale"]` is the value declared, and `.attrs["held"]` lists the
        terms in every model. `.attrs["interval"]` names the kind of interval.

    Examples
    --------
    >>> table = ll.Table([[0, 200], [300, 600]], unobserved={"A": 0, "B": 0})
    >>> sizes = ll.prior_sensitivity(table, [0.5, 2], estimate=ll.population_size, draws=100)
    >>> sizes["median"].round(-2).tolist()
    [1300, 1300]
    """
    if not (estimate is None or callable(estimate)):
        raise TypeError("estimate= takes a function of a result, such as ll.population_size.")
    if threshold is not None and not (estimate and isinstance(threshold, Real)):
        raise ValueError("threshold= takes a number, and needs estimate=.")
    prior = check_prior(keywords.pop("prior", None))
    check_table(table)
    if vary == "prior" or (vary is None and not declared_blanks(table)):
        _check_scale_matters(own := prior.scale, keywords)
        sweep = Sweep("scale", "Scale of the prior", own, [own * k for k in _MULTIPLES])
    else:
        sweep = sweep_blanks(table, vary or "missing")
    scales = _check_scales(sweep.usual if scales is None else scales, sweep.usual[0] == 0)
    frames, interval = {}, Interval.of(ci_prob)
    with progress("Sensitivity", len(scales), keywords.get("progressbar", True)) as bar:
        for scale in scales:
            if sweep.table:
                idata = average(sweep.table(scale), prior=prior, **keywords)
            else:
                idata = average(table, prior=prior.rescaled(scale), **keywords)
            posterior = Posterior.of(idata, ci_prob=interval)
            frames[scale] = (
                _above(estimate(idata), interval, threshold) if estimate else _terms(posterior)
            )
            bar.update()
    frame, models = pd.concat(frames, names=[sweep.name]), posterior.models
    held = models["term"].values[~models["optional"].values].tolist()
    frame.attrs |= {"scale": sweep.own, "held": held, "interval": interval.name}
    frame.attrs |= {"varied": sweep.label, "threshold": threshold}
    return frame


def _above(draws: Any, interval: Interval, threshold: float | None) -> pd.DataFrame:
    frame = summary(draws, interval)
    if threshold is None:
        return frame
    each = draws.data_vars.values() if isinstance(draws, xr.Dataset) else [draws]
    shares = [(own > threshold).mean(list(sample_sizes(own))).values.ravel() for own in each]
    return frame.assign(p_above=np.where(frame["median"].isna(), np.nan, np.concatenate(shares)))


def rescaled_verdicts(posterior: Posterior, pairs: pd.DataFrame, factor: float) -> np.ndarray:
    """For rows of `associations`: the verdicts at both ends of `rescaled_log_odds`."""
    shifts = rescaled_log_odds(posterior, pairs, factor)
    found, chance = pairs[["bayes_factor", "probability"]].to_numpy().T
    with np.errstate(over="ignore"):  # an overwhelming Bayes factor may have no upper bound
        return verdicts(found * np.exp(shifts), expit(logit(chance) + shifts))


def rescaled_log_odds(posterior: Posterior, pairs: pd.DataFrame, factor: float) -> Floats:
    """Two bounds on the change in each pair's log odds, had the prior's scale been `factor` times.
    They are far apart where the draws cannot tell.

    The odds are multiplied by the mean prior ratio in the draws that link the pair, over that in
    the rest. The other terms' part in the ratio does not cancel, as they may stand in for the link.
    """
    posterior = posterior.mixture
    changes, errors = np.zeros(len(pairs)), np.full(len(pairs), np.inf)
    if "included" in posterior.data and _suffice(logs := log_prior_ratio(posterior, factor)):
        weights = softmax(logs)
        for p, linked in enumerate(having_any(posterior, interacting(posterior, pairs.index)).T):
            if _LEAST_SIDE <= linked.sum() <= len(linked) - _LEAST_SIDE:
                changes[p], errors[p] = _log_ratio_of_means(posterior, weights, linked)
    chance, mcse = pairs[["probability", "mcse"]].to_numpy().T
    errors = np.hypot(errors, mcse / (chance * (1 - chance)).clip(1e-12))
    return (changes + _ERRORS * np.outer([-1, 1], errors)).clip(-300, 300)


def _log_ratio_of_means(posterior: Posterior, weights: Floats, side: Bools) -> tuple[float, float]:
    """Of the weights on one side over those on the other, with its standard error.

    A few draws may hide how widely their weights range, so each side is allowed the wider spread.
    """
    means = [weights[each].mean() + 1e-300 for each in (side, ~side)]
    deviations = weights / np.where(side, *means) - 1
    influence = deviations / (side.mean() - ~side)
    spread = max(deviations[each].std() for each in (side, ~side))
    errors = cautious_mcse(posterior.by_chain(np.c_[influence, spread * side / side.var()]))
    return np.log(means[0] / means[1]), errors.max()


def rescaled_median(posterior: Posterior, draws: xr.DataArray, factor: float) -> float:
    """The median of one quantity, had the prior's scale been `factor` times, or else NaN."""
    logs = log_prior_ratio(posterior, factor)
    if not _suffice(logs):
        return np.nan
    return float(
        np.quantile(draws.values.ravel(), 0.5, weights=softmax(logs), method="inverted_cdf")
    )


def _suffice(log_weights: Floats) -> bool:
    """Whether importance weights leave enough effective draws."""
    return bool(1 / (softmax(log_weights) ** 2).sum() >= _LEAST_EFFECTIVE)


def _terms(posterior: Posterior) -> pd.DataFrame:
    frame = inclusion_probabilities(posterior)
    if not posterior.cells.hidden.any():
        return frame
    size = population_summary(posterior).iloc[0]
    return frame.assign(
        population=size["median"], population_lower=size["lower"], population_upper=size["upper"]
    )


def _check_scale_matters(scale: Any, keywords: dict[str, Any]) -> None:
    check_positive(scale, "The scale of prior=")
    if isinstance(keywords.get("space"), Mapping):
        raise ValueError("A mapping of models has its own priors. List formulas in space= instead.")
    if keywords.get("method") == "bic":
        raise ValueError("method='bic' ignores the prior. Use 'laplace' for a quick answer.")


def _check_scales(scales: Any, from_zero: bool) -> list[float]:
    if isinstance(scales, str) or not isinstance(scales, Iterable):
        raise TypeError(f"scales takes a list of numbers, such as [0.5, 1, 2], not {scales!r}.")
    if not (listed := list(scales)):
        raise ValueError("scales is empty. List some, or leave it out.")
    for scale in listed:
        if not (from_zero and scale == 0):
            check_positive(scale, "Each of scales")
    return sorted(set(map(float, listed)))


def log_prior_ratio(posterior: Posterior, factor: float) -> Floats:
    """By draw: the rise in its log prior if the scale of every term is multiplied by `factor`.

    It is NaN under a prior that has no scale.
    """
    model, ratios = posterior.model, np.zeros(len(posterior))
    if not isinstance(prior := model.prior, Normal) or "beta" not in posterior.data:
        return ratios + np.nan
    beta, wider = posterior.rows("beta"), prior.stretched(factor, ~model.predictor.angles)
    for block in prior.blocks(term := term_of(model.terms)):
        firsts, owner = np.unique(term[block], True, True)[1:]
        present = beta[:, block[firsts]] != 0
        alike = [np.flatnonzero(present)]  # the draws that have the same terms of the block
        if len(firsts) > 1:
            keys = np.packbits(present, axis=1)
            alike = list(pd.DataFrame(keys).groupby(list(keys.T)).indices.values())
        for rows in filter(len, alike):
            if len(columns := block[present[rows[0], owner]]):
                own = beta[np.ix_(rows, columns)]
                ratios[rows] += wider.log_marginal(columns, own)
                ratios[rows] -= prior.log_marginal(columns, own)
    return ratios


def _prior_density(posterior: Posterior, column: int, points: Floats) -> Floats:
    """The prior density of an entry of `beta`, given its term. It is NaN if that is flat."""
    model: Any = posterior.model
    if "beta" in (drawn := posterior.read("prior")):
        beta = drawn["beta"].sel(coefficient=coefficient_labels(model.terms)[column])
        return stats.gaussian_kde(beta.values.ravel())(points)
    return model.prior.density(model, column, points)
