"""What a report says, as sections of paragraphs and tables."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import xarray as xr

from ..errors import listing
from ..results.best import best_models
from ..results.census import population_summary
from ..results.convergence import mixing
from ..results.draws import Draws, read_record
from ..results.fit import check_fit
from ..results.fitted import fitted_counts
from ..results.intervals import interval_name
from ..results.models import inclusion_probabilities, read_models
from ..results.ratios import odds_ratio_summary
from ..results.thinning import thinned
from .numerals import counted, number, probability, ratio, standard_error
from .words import joined, read_model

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


@dataclass(frozen=True)
class Grid:
    """A table of text. Its first `labels` columns hold words, and the others numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1


@dataclass(frozen=True)
class Points:
    lead: str
    items: Sequence[str]


type Block = str | Grid | Points


def is_converged(idata: xr.DataTree) -> bool:
    attrs = idata["posterior"].attrs
    return bool(attrs["converged"]) if "converged" in attrs else mixing(idata).converged


def sections(idata: xr.DataTree, progressbar: bool) -> dict[str, list[Block]]:
    """The sections that apply to this result, by title."""
    written = {
        "Data": _data(idata),
        "Models": _models(idata),
        "Terms": _terms(idata),
        "Odds ratios": _odds_ratios(idata, progressbar),
        "Population": _population(idata, progressbar),
        "Fit": _fit(idata, progressbar),
        "Computation": _computation(idata),
    }
    return {title: blocks for title, parts in written.items() if (blocks := list(parts))}


def _data(idata: xr.DataTree) -> Iterator[Block]:
    cells = read_record(idata).cells
    yield f"{cells.summary()}."
    yield Grid(["Factor", "Levels"], [[f, listing(found)] for f, found in cells.levels.items()], 2)
    if cells.fixed:
        yield f"Every model includes the fixed margin of {joined(cells.fixed)}."


def _estimates(
    idata: xr.DataTree, header: list[str], rows: list[tuple[list[str], float, float]]
) -> Grid:
    """Labelled probabilities, with their standard errors unless the method has none."""
    method = idata["posterior"].attrs.get("method")
    width = len(header) + (1 if method in _APPROXIMATE else 2)
    draws = len(Draws.of(idata)) if method == "jump" else math.inf
    texts = [
        [*labels, probability(p, draws), standard_error(error)][:width] for labels, p, error in rows
    ]
    return Grid([*header, "Probability", "MCSE"][:width], texts, len(header))


def _models(idata: xr.DataTree) -> Iterator[Block]:
    record, best = read_record(idata), best_models(idata, _MOST_MODELS)
    if len(best) == 1 and not read_models(idata)["optional"].any():
        readings = {f"The only model is {best.index[0]}. In it:": best["terms"].iloc[0]}
    else:
        ranked = list(enumerate(best.itertuples(), 1))
        rows = [([str(rank), row.Index], row.probability, row.mcse) for rank, row in ranked]
        yield _estimates(idata, ["", "Model"], rows)
        if others := best.attrs["others"]:
            yield f"Left for {counted(others, 'other model')}: {probability(best.attrs['rest'])}."
        readings = {
            f"In model {rank}:": row.terms
            for rank, row in ranked[:_MOST_READ]
            if rank == 1 or row.probability >= _WORTH_READING
        }
    for lead, terms in readings.items():
        sentences = read_model(record, terms)
        if (more := len(sentences) - _MOST_SENTENCES) > 1:
            sentences[_MOST_SENTENCES - 1 : -1] = [f"({more} more such statements are left out.)"]
        yield Points(lead, sentences)


def _terms(idata: xr.DataTree) -> Iterator[Block]:
    terms, optional = inclusion_probabilities(idata), read_models(idata)["optional"].values
    if optional.any():
        ranked = terms[optional].sort_values("probability", ascending=False, kind="stable")
        shown, rest = ranked[:_MOST_TERMS], ranked["probability"][_MOST_TERMS:]
        yield "The probability that each term is in the model:"
        yield _estimates(idata, ["Term"], [([term], p, e) for term, p, e in shown.itertuples()])
        if len(rest):
            largest = probability(rest.iloc[0])
            yield f"Not shown: {counted(len(rest), 'term')}, of which the highest has {largest}."
        if not optional.all():
            yield f"In every model: {listing(terms.index[~optional], 20)}."
    if unidentified := terms.attrs["unidentified"]:
        yield f"Left out, as the observed cells cannot identify them: {listing(unidentified, 20)}."


def _odds_ratios(idata: xr.DataTree, progressbar: bool) -> Iterator[Block]:
    frame, cells = odds_ratio_summary(idata, progressbar=progressbar), read_record(idata).cells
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
    yield Grid(["Comparison", "Median", "Interval", "P(<1)", "P(=1)", "P(>1)"], rows)
    yield f"The largest MCSE of these probabilities is {standard_error(frame['mcse'].max())}." + (
        f" Not shown: {counted(omitted, 'odds ratio')}."
        if (omitted := frame.attrs["omitted"])
        else ""
    )


def _population(idata: xr.DataTree, progressbar: bool) -> Iterator[Block]:
    if not read_record(idata).cells.hidden.any() and "predictions" not in idata.children:
        return
    frame = population_summary(idata, progressbar=progressbar)
    if frame.index.names == [None]:
        observed, median, lower, upper = frame.iloc[0]
        yield (
            f"The population's size has a median of {median:,}, and its {interval_name()} is "
            f"{lower:,} to {upper:,}. The observed cells hold {observed:,}."
        )
        return
    yield f"Predicted counts, each with its {interval_name()}."
    rows = [
        [*map(str, levels), f"{observed:,}", f"{median:,}", f"{lower:,} to {upper:,}"]
        for *levels, observed, median, lower, upper in frame.reset_index(
            allow_duplicates=True
        ).itertuples(index=False)
    ]
    yield Grid([*frame.index.names, "Observed", "Median", "Interval"], rows, frame.index.nlevels)


def _fit(idata: xr.DataTree, progressbar: bool) -> Iterator[Block]:
    idata = thinned(idata)
    checks = check_fit(idata, random_seed=0, progressbar=progressbar).p_values
    draws, misfit = len(Draws.of(idata)), checks["p_value"].min() < _MISFIT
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
    yield Grid(["Discrepancy", "Observed", "Replicated", "p-value", "MCSE"], rows)
    if misfit:
        fitted = fitted_counts(idata, progressbar=progressbar)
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
        yield Grid(["Cell", "Observed", "Fitted", "Freeman–Tukey residual"], rows)


def _computation(idata: xr.DataTree) -> Iterator[Block]:
    draws, attrs = Draws.of(idata), idata["posterior"].attrs
    size = f"{counted(len(draws), 'draw')} in {counted(draws.sizes.get('chain', 1), 'chain')}"
    verdict = "The run converged." if is_converged(idata) else "The run did NOT converge."
    if (method := attrs.get("method")) not in _METHODS:
        mixed = mixing(idata)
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
    largest = inclusion_probabilities(idata)["mcse"].to_numpy().max(initial=0)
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
