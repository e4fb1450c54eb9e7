"""What a report says of how well the model fits, and of how well it was computed."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from ...infer.classical import fit_classically
from ...posterior.standardised import FITTED
from ...posterior.table import NoReplicates
from ...results.fit import check_fit, fitted_counts
from ...results.models import inclusion_probabilities
from ...results.posterior import Posterior
from ...table.latent import without_latent
from .. import plots
from ..text import (
    Element,
    Picture,
    Tabular,
    counted,
    joined,
    number,
    probability,
    standard_error,
)

_MISFIT = 0.05
_LEAST_MEAN = 5  # of the counts, for a deviance to be chi-squared
_MOST_PARAMETERS = 1000  # for a classical fit to be quick
_DISCREPANCIES = {
    "chi_squared": "Chi-squared",
    "deviance": "Deviance",
    "freeman_tukey": "Freeman–Tukey",
    "two_way": "Two-way margins, total deviance",
    "worst_two_way": "The worst of them, as a z-score",
    "three_way": "Three-way margins, total deviance",
    "worst_three_way": "The worst of them, as a z-score",
}
APPROXIMATE = ("laplace", "bic")
_METHODS = {
    "bridge": "bridge sampling",
    "jump": "reversible jump",
    "multilevel": "reversible jump on a multilevel model",
    "simulated": "reversible jump on a simulated likelihood",
    "laplace": "Laplace's approximation, whose error is not estimated",
    "bic": "the BIC approximation, whose error is not estimated",
}


def _deviance(posterior: Posterior) -> Iterator[Element]:
    """The classical test of the best model, where it is valid: an average can hide its misfit."""
    cells, models = without_latent(posterior.cells), posterior.models
    included = models["has_term"].values[models["probability"].values.argmax()].astype(bool)
    sizes = np.array([term.dimension for term in posterior.terms])[included]
    dense = cells.counts[cells.observed].mean() >= _LEAST_MEAN and not cells.censored.any()
    if cells.design or cells.observations.mechanism:
        return
    if not (dense and sizes.all() and sizes.sum() <= _MOST_PARAMETERS):
        return
    mle = fit_classically(posterior.table_model("The deviance").select(included))
    if mle.df_adjusted > 0:
        name = "best model" if models.sizes["model"] > 1 else "model"
        yield (
            f"By maximum likelihood, the {name} has a deviance of {number(mle.deviance)} on "
            f"{counted(mle.df_adjusted, 'degree')} of freedom (p-value {probability(mle.p_value)})"
            + (", so it misfits." if mle.p_value < _MISFIT else ".")
        )


def fit(posterior: Posterior) -> Iterator[Element]:
    simulated = posterior.attrs.get("method") == "simulated"
    if not (by_margins := simulated or not posterior.cells.grid.listed):
        yield from _deviance(posterior)
    posterior = posterior.thinned()
    try:
        checks = (check := check_fit(posterior, random_seed=0)).p_values
    except NoReplicates as refusal:
        yield f"The fit was not checked. {refusal}"
        return
    if posterior.cells.study:
        yield from _of_groups(checks, len(posterior))
        return
    draws, misfit = checks.attrs.get("draws", len(posterior)), checks["p_value"].min() < _MISFIT
    yield (
        f"A posterior predictive p-value is below {_MISFIT}: the counts lie further from their "
        "fitted values than replicates do."
        if misfit
        else f"No posterior predictive p-value is below {_MISFIT}. These checks are lenient, as "
        "the same counts were used to fit."
    )
    rows = [
        [
            _DISCREPANCIES[name],
            number(row.observed),
            number(row.replicated),
            probability(row.p_value, draws),
            standard_error(row.mcse),
        ]
        for name, row in checks.iterrows()
    ]
    yield Tabular(["Discrepancy", "Observed", "Replicated", "p-value", "MCSE"], rows)
    if by_margins:
        worst = check.residuals.to_series().nlargest(3)
        if misfit and not simulated:
            yield (
                f"The classes do not account for every pair of items. The worst are "
                f"{joined(worst.index)}. Try more classes, or leave out one item of such a pair."
            )
        if checks["p_value"].get(["three_way", "worst_three_way"], np.ones(1)).min() < _MISFIT:
            yield (
                "The two-way terms do not account for the three-way margins, so some associations "
                f"are averages over other answers. The worst margins are {joined(worst.index)}. "
                "To weigh higher terms, average a Table of a few such factors."
            )
        return
    fitted = cache(lambda: fitted_counts(posterior))  # which text may not need
    if misfit:
        worst = fitted().loc[fitted()["residual"].abs().nlargest(3).index]
        rows = [
            [
                ", ".join(map(str, levels)),
                f"{row.observed:,.0f}",
                number(row.fitted),
                number(row.residual),
            ]
            for levels, row in zip(worst.index.to_frame().values, worst.itertuples(), strict=True)
        ]
        yield f"The cells that fit worst, by {joined(worst.index.names)}:"
        yield Tabular(["Cell", "Observed", "Fitted", "Freeman–Tukey residual"], rows)
    yield Picture(
        "Observed against fitted counts.",
        lambda ax: plots.draw_fit(fitted(), posterior.interval, ax=ax),
    )


def _of_groups(checks: pd.DataFrame, draws: int) -> Iterator[Element]:
    """With outcome=, the rows are grouped in several ways, so the least p-value is adjusted."""
    worst, least = checks["p_value"].idxmin(), checks["p_value"].min()
    yield (
        "The outcomes were compared with their fitted numbers in tenths of the fitted risk, and "
        f"along each predictor. The smallest of those {len(checks)} posterior predictive p-values "
        f"is {probability(least, draws)}, for {'the tenths' if worst == FITTED else worst}"
        + (", so the model misfits there." if least < _MISFIT / len(checks) else ".")
        + " These checks are lenient, as the same data were used to fit."
    )


def computation(posterior: Posterior) -> Iterator[Element]:
    attrs = posterior.attrs
    size = (
        f"{counted(len(posterior), 'draw')} in {counted(posterior.sizes.get('chain', 1), 'chain')}"
    )
    verdict = "The run converged." if posterior.converged else "The run did NOT converge."
    alone = posterior.cells.latent and posterior.models.sizes["model"] == 1
    if (method := attrs.get("method")) not in _METHODS or alone:
        mixed = posterior.mixing
        yield (
            f"{verdict} It has {size}, with {counted(mixed.divergences, 'divergence')}. The "
            f"largest R-hat is {mixed.r_hat:.3f}, and the smallest effective sample size is "
            f"{mixed.effective_draws:,.0f}."
        )
        return
    models = counted(attrs["models_visited"], "model")
    if method in APPROXIMATE:
        yield f"{models} weighed by {_METHODS[method]}. The result has {size}."
        return
    largest = inclusion_probabilities(posterior)["mcse"].to_numpy().max(initial=0)
    yield (
        f"{verdict} It {'visited' if posterior.from_chains else 'weighed'} {models} by "
        f"{_METHODS[method]}, and kept {size}. The largest Monte Carlo standard error (MCSE) of "
        f"an inclusion probability is {standard_error(largest)}."
    )
    if method == "simulated":
        yield (
            f"It simulated {attrs['simulated_rows']:,} rows in {attrs['rounds']} rounds. Their "
            f"error is {attrs['simulation_error']:.3f} of a posterior standard deviation, and is "
            f"part of each MCSE. Each chain made {attrs['sweeps']:,} sweeps."
        )
    if "condensing_error" in attrs:
        yield (
            "Most rows were condensed into a quadratic. Against all the rows, the error in the log "
            f"likelihood has a standard deviation of {attrs['condensing_error']:.2g} in the draws."
        )
    if method == "jump":
        yield (
            f"Each chain made {attrs['sweeps']:,} sweeps. The share of jumps accepted was "
            f"{probability(attrs['jump_acceptance_rate'])}."
        )
