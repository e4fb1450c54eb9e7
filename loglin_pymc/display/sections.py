"""What a report says, as sections of paragraphs, tables and figures."""

import math
from collections.abc import Iterator
from functools import partial

from ..errors import listing
from ..results.fit import check_fit, fitted_counts
from ..results.models import best_models, inclusion_probabilities
from ..results.population import count_summary, hidden_sizes, population_summary
from ..results.posterior import Posterior
from ..results.summaries import interval_name, odds_ratio_summary
from .plots.counts import draw_counts, draw_fit, draw_size
from .plots.forest import draw_forest
from .plots.models import plot_graph, plot_model_probabilities
from .plots.mosaic import plot_mosaic
from .text import (
    Bullets,
    Element,
    Picture,
    Tabular,
    counted,
    joined,
    number,
    probability,
    ratio,
    standard_error,
)
from .words import read_model

_MOST_MODELS, _MOST_READ, _MOST_SENTENCES, _MOST_TERMS = 5, 3, 8, 30
_WORTH_READING = 0.01  # a model's probability
_MISFIT = 0.05
_DISCREPANCIES = {
    "chi_squared": "Chi-squared",
    "deviance": "Deviance",
    "freeman_tukey": "Freeman–Tukey",
}
_APPROXIMATE = ("laplace", "bic")
_METHODS = {
    "bridge": "bridge sampling",
    "jump": "reversible jump",
    "laplace": "Laplace's approximation, whose error is not estimated",
    "bic": "the BIC approximation, whose error is not estimated",
}


def sections(posterior: Posterior) -> dict[str, list[Element]]:
    """The sections that apply to this result, by title."""
    written = {
        "Data": _data(posterior),
        "Models": _models(posterior),
        "Terms": _terms(posterior),
        "Odds ratios": _odds_ratios(posterior),
        "Population": _population(posterior),
        "Fit": _fit(posterior),
        "Computation": _computation(posterior),
    }
    return {title: blocks for title, parts in written.items() if (blocks := list(parts))}


def _data(posterior: Posterior) -> Iterator[Element]:
    cells = posterior.cells
    yield f"{cells.summary()}."
    yield Tabular(
        ["Factor", "Levels"], [[f, listing(found)] for f, found in cells.levels.items()], 2
    )
    if cells.fixed:
        yield f"Every model includes the fixed margin of {joined(cells.fixed)}."
    if cells.account:
        yield " ".join(cells.account)
    yield Picture(
        "Each tile has the area of its cell's posterior mean. Blue tiles hold more than the "
        "simpler model would give them, and red tiles less. Factors not shown are summed out.",
        partial(plot_mosaic, posterior),
    )


def _estimates(
    posterior: Posterior, header: list[str], rows: list[tuple[list[str], float, float]]
) -> Tabular:
    """Labelled probabilities, with their standard errors unless the method has none."""
    method = posterior.data.attrs.get("method")
    width = len(header) + (1 if method in _APPROXIMATE else 2)
    draws = len(posterior) if method == "jump" else math.inf
    texts = [
        [*labels, probability(p, draws), standard_error(error)][:width] for labels, p, error in rows
    ]
    return Tabular([*header, "Probability", "MCSE"][:width], texts, len(header))


def _models(posterior: Posterior) -> Iterator[Element]:
    best = best_models(posterior, _MOST_MODELS)
    if len(best) == 1 and not posterior.models["optional"].any():
        readings = {f"The only model is {best.index[0]}. In it:": best["terms"].iloc[0]}
    else:
        ranked = list(enumerate(best.itertuples(), 1))
        rows = [([str(rank), row.Index], row.probability, row.mcse) for rank, row in ranked]
        yield _estimates(posterior, ["", "Model"], rows)
        if others := best.attrs["others"]:
            yield f"Left for {counted(others, 'other model')}: {probability(best.attrs['rest'])}."
        readings = {
            f"In model {rank}:": row.terms
            for rank, row in ranked[:_MOST_READ]
            if rank == 1 or row.probability >= _WORTH_READING
        }
    for lead, terms in readings.items():
        sentences = read_model(posterior, terms)
        if (more := len(sentences) - _MOST_SENTENCES) > 1:
            sentences[_MOST_SENTENCES - 1 : -1] = [f"({more} more such statements are left out.)"]
        yield Bullets(lead, sentences)
    if posterior.models.sizes["model"] > 1:
        yield Picture("The most probable models.", partial(plot_model_probabilities, posterior))
    if len(posterior.cells.factors) > 2:
        yield Picture(
            "Two factors are joined if a term links them.", partial(plot_graph, posterior)
        )


def _terms(posterior: Posterior) -> Iterator[Element]:
    terms, optional = inclusion_probabilities(posterior), posterior.models["optional"].values
    if optional.any():
        ranked = terms[optional].sort_values("probability", ascending=False, kind="stable")
        shown, rest = ranked[:_MOST_TERMS], ranked["probability"][_MOST_TERMS:]
        yield "The probability that each term is in the model:"
        yield _estimates(
            posterior, ["Term"], [([term], p, e) for term, p, e, *_ in shown.itertuples()]
        )
        if len(rest):
            largest = probability(rest.iloc[0])
            yield f"Not shown: {counted(len(rest), 'term')}, of which the highest has {largest}."
        if not optional.all():
            yield f"In every model: {listing(terms.index[~optional], 20)}."
    if unidentified := terms.attrs["unidentified"]:
        yield f"Left out, as the observed cells cannot identify them: {listing(unidentified, 20)}."


def _odds_ratios(posterior: Posterior) -> Iterator[Element]:
    frame, cells = odds_ratio_summary(posterior), posterior.cells
    if frame.empty:
        return
    yield (
        f"Medians, each with its {interval_name()}."
        + " They are ratios of rates." * bool(cells.offset.any())
        + " Each is adjusted for the other factors: where it varies with them, this is its "
        "geometric mean, weighted by the sample." * (len(cells.factors) > 2)
    )
    rows = [
        [
            " × ".join(row.Index[:2]),
            ratio(row.median),
            f"{ratio(row.lower)} to {ratio(row.upper)}",
            *(
                probability(p, frame.attrs["draws"])
                for p in (row.p_below, row.p_equal, row.p_above)
            ),
        ]
        for row in frame.itertuples()
    ]
    yield Tabular(["Comparison", "Median", "Interval", "P(<1)", "P(=1)", "P(>1)"], rows)
    yield f"The largest MCSE of these probabilities is {standard_error(frame['mcse'].max())}." + (
        f" Not shown: {counted(omitted, 'odds ratio')}."
        if (omitted := frame.attrs["omitted"])
        else ""
    )
    plot = partial(draw_forest, frame, "odds_ratio", True)
    yield Picture("A hollow marker's interval includes 1.", plot)


def _population(posterior: Posterior) -> Iterator[Element]:
    if posterior.cells.hidden.any():
        sizes = hidden_sizes(posterior)
        observed, median, lower, upper = count_summary(posterior, sizes).iloc[0, :4]
        yield (
            f"The population's size has a median of {median:,}, and its {interval_name()} is "
            f"{lower:,} to {upper:,}. The observed cells hold {observed:,}."
        )
        if "note" in sizes.attrs:
            yield sizes.attrs["note"]
        yield Picture("The population behind the counts.", partial(draw_size, posterior, sizes))
    if "predictions" not in posterior.idata.children:
        return
    frame = population_summary(posterior)
    yield f"Predicted counts, each with its {interval_name()}."
    rows = [
        [*map(str, levels), f"{observed:,}", f"{median:,}", f"{lower:,} to {upper:,}"]
        for *levels, observed, median, lower, upper in frame.reset_index(
            allow_duplicates=True
        ).itertuples(index=False)
    ]
    yield Tabular([*frame.index.names, "Observed", "Median", "Interval"], rows, frame.index.nlevels)
    yield Picture("The population behind the counts.", partial(draw_counts, frame))


def _fit(posterior: Posterior) -> Iterator[Element]:
    posterior = posterior.thinned()
    checks = check_fit(posterior, random_seed=0).p_values
    draws, misfit = len(posterior), checks["p_value"].min() < _MISFIT
    yield (
        f"A posterior predictive p-value is below {_MISFIT}: the counts lie further from their "
        "fitted values than replicates do."
        if misfit
        else f"No posterior predictive p-value is below {_MISFIT}, so these checks find no misfit."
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
    fitted = fitted_counts(posterior)
    if misfit:
        worst = fitted.loc[fitted["residual"].abs().nlargest(3).index]
        rows = [
            [
                ", ".join(map(str, levels)),
                f"{row.observed:,}",
                number(row.fitted),
                number(row.residual),
            ]
            for levels, row in zip(worst.index.to_frame().values, worst.itertuples(), strict=True)
        ]
        yield f"The cells that fit worst, by {joined(worst.index.names)}:"
        yield Tabular(["Cell", "Observed", "Fitted", "Freeman–Tukey residual"], rows)
    yield Picture("Observed against fitted counts.", partial(draw_fit, fitted))


def _computation(posterior: Posterior) -> Iterator[Element]:
    attrs = posterior.data.attrs
    size = (
        f"{counted(len(posterior), 'draw')} in {counted(posterior.sizes.get('chain', 1), 'chain')}"
    )
    verdict = "The run converged." if posterior.converged else "The run did NOT converge."
    if (method := attrs.get("method")) not in _METHODS:
        mixed = posterior.mixing
        yield (
            f"{verdict} It has {size}, with {counted(mixed.divergences, 'divergence')}. The "
            f"largest R-hat is {mixed.r_hat:.3f}, and the smallest effective sample size is "
            f"{mixed.effective_draws:,.0f}."
        )
        return
    models = counted(attrs["models_visited"], "model")
    if method in _APPROXIMATE:
        yield f"{models} weighed by {_METHODS[method]}. The result has {size}."
        return
    largest = inclusion_probabilities(posterior)["mcse"].to_numpy().max(initial=0)
    yield (
        f"{verdict} It {'visited' if method == 'jump' else 'weighed'} {models} by "
        f"{_METHODS[method]}, and kept {size}. The largest Monte Carlo standard error (MCSE) of "
        f"an inclusion probability is {standard_error(largest)}."
    )
    if method == "jump":
        yield (
            f"Each chain made {attrs['sweeps']:,} sweeps. The share of jumps accepted was "
            f"{probability(attrs['jump_acceptance_rate'])}."
        )
