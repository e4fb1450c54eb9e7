"""What a report says, as sections of paragraphs, tables and figures."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from ...errors import listing
from ...results.blanks import moved_odds
from ...results.fit import MOSAIC_FACTORS
from ...results.models import (
    DECISIVE,
    PROBABLE,
    associations,
    best_models,
    inclusion_probabilities,
    never_together,
    term_evidence,
)
from ...results.populations.counts import hidden_sizes, population_summary
from ...results.posterior import Posterior
from ...results.summaries import MOST_PAIRS, MOST_RATIOS, largest, ratio_summary
from ...table.cells import Kind
from ...table.unanswered import unanswered_places
from .. import plots
from ..question import Comparisons, Question, free_factors
from ..text import (
    NO_ANSWER,
    Bullets,
    Element,
    Picture,
    Tabular,
    bayes_factor,
    counted,
    estimate,
    first,
    joined,
    mark,
    paragraph,
    probability,
    ratio,
    standard_error,
    tabular,
)
from . import checks, classes, effects, regression
from .answer import association_answer, distribution_answer
from .change import changes
from .exposures import effect_answer
from .population import disclosure, population_answer
from .ranges import suggest_order
from .ratios import CLASSICAL, Estimator, Ratios, classical_column, label, main_rows
from .verdicts import of_prior_scale
from .words import read_model

_MOST_MODELS, _MOST_SENTENCES, _MOST_TERMS, _MOST_TILES = 5, 8, 15, 64
_WORTH_NAMING = 0.05  # the best model's probability
_SLIVER = 0.003  # a tile's share of a mosaic
_ESTIMATES = {
    "pairs": "The estimates come from the models that hold every pair (estimates='pairs'), so they "
    "give the size of an association if there is one. The evidence comes from all the models.",
    "mixture": "The estimates average over all the models (estimates='mixture'), so those that "
    "lack an association pull its ratios to exactly 1.",
}


def sections(
    posterior: Posterior, how: Comparisons, question: Question | None
) -> dict[str, list[Element]]:
    """The sections that apply to this result, by title."""
    if posterior.cells.latent:
        return _of_classes(posterior, question)
    if study := posterior.cells.study:
        each = [Question.of(how, outcome, None) for outcome in study.outcomes if question is None]
        return _of_outcomes(posterior, list(filter(None, [question, *each])))
    cells, fewer = posterior.cells, posterior.thinned()
    about_rates = question is not None and question.outcome is None
    pairs = associations(posterior).query("not fixed")
    outcome = question.outcome if question else None
    asked = pairs[np.array([question is None or outcome in pair for pair in pairs.index], bool)]
    main = asked.query("verdict != 'left out'").index.tolist()[:MOST_PAIRS]
    estimator = Estimator(fewer)
    ratios = dict(zip(main, estimator([how.odds_ratio(p) for p in main], outcome), strict=True))
    sizes = hidden_sizes(posterior) if cells.hidden.any() else None
    population = [] if sizes is None else list(population_answer(posterior, sizes))
    if question is not None:
        answer = list(effect_answer(estimator, question))
    elif (cells.kind == Kind.UNOBSERVED).any():
        answer, population = population, []
    elif len(pairs):
        answer = list(association_answer(estimator, how, pairs, ratios))
    else:
        answer = list(distribution_answer(posterior))
    change = list(changes(fewer, how))
    if change and question is None and not cells.hidden.any() and max(cells.shape) == 2:
        answer, change = change, answer  # which is the lesser question, of two-level pairs
    written = {
        "Answer": [*_unanswered(posterior), *answer, *change, *_caveats(posterior, asked, sizes)],
        "Layer strengths": effects.strengths(posterior),
        "Scores": effects.row_column(posterior),
        "Covariates": effects.covariates(posterior),
        "Data": _data(posterior),
        "Interactions" if about_rates else "Associations": _associations(
            posterior, pairs, about_rates
        ),
        "Rate ratios": _rate_ratios(estimator, question) if question and about_rates else [],
        "Odds ratios": _odds_ratios(fewer, how, list(ratios.values()), len(pairs) - len(main)),
        "Population": [*population, *_predictions(posterior)],
        "Models": _models(posterior),
        "Terms": _terms(posterior),
        "Fit": checks.fit(posterior),
        "Computation": checks.computation(posterior),
    }
    return {title: elements for title, parts in written.items() if (elements := list(parts))}


def _of_classes(posterior: Posterior, question: Question | None) -> dict[str, list[Element]]:
    if question is not None:
        raise ValueError(
            "The report of latent classes takes no outcome= or exposure=. For such a comparison, "
            "use ll.risk_ratios or ll.odds_ratios."
        )
    weighed = posterior.models["optional"].any()
    pairs = _associations(posterior, associations(posterior), False) if weighed else ()
    written = {
        "Answer": classes.class_answer(posterior),
        "Local dependence": [*classes.dependence(posterior), *pairs],
        "Data": _data(posterior),
        "Population": _predictions(posterior),
        "Fit": checks.fit(posterior),
        "Computation": checks.computation(posterior),
    }
    return {title: elements for title, parts in written.items() if (elements := list(parts))}


def _of_outcomes(posterior: Posterior, questions: list[Question]) -> dict[str, list[Element]]:
    cells, estimator, how = posterior.cells, Estimator(posterior), questions[0].comparisons
    assert cells.study
    pairs, about_rates = associations(posterior).query("not fixed"), cells.has_exposure
    written: dict[str, Iterable[Element]] = {}
    for question in questions:
        of, outcome = f": {question.outcome}" * (len(questions) > 1), str(question.outcome)
        written[f"Answer{of}"] = [
            *effect_answer(estimator, question),
            *regression.limits(estimator, question),
        ]
        written[f"Curves{of}"] = regression.curves(posterior, question)
        written[f"Risks{of}"] = regression.risks(posterior.thinned(), question)
        # The answer has only the trend of an ordered factor, and nothing of two outcomes together.
        stepped = [
            f for f in question.exposures if f in {*estimator.ordered} - {*cells.study.numbers}
        ]
        stepped += cells.study.outcomes[cells.study.outcomes.index(outcome) + 1 :] if of else ()
        if not about_rates:
            ratios = estimator([how.odds_ratio([outcome, f]) for f in stepped], outcome)
            written[f"Odds ratios{of}"] = _odds_ratios(posterior, how, ratios, 0)
        elif stepped:
            written["Rate ratios"] = _rate_ratios(estimator, question)
    written |= {
        "Data": _data(posterior),
        "Assumptions": _caveats(posterior, pairs, None),
        "Interactions" if about_rates else "Associations": _associations(
            posterior, pairs, about_rates
        ),
        "Terms": _terms(posterior),
        "Fit": checks.fit(posterior),
        "Computation": checks.computation(posterior),
    }
    return {title: elements for title, parts in written.items() if (elements := list(parts))}


def _unanswered(posterior: Posterior) -> Iterator[Element]:
    if apart := never_together(posterior.cells):
        yield (
            f"No unit answered {listing([f'{a} with {b}' for a, b in apart])}, so the data do not "
            "say how they are associated. Any ratio of such a pair rests on the model and the "
            "prior, and may have modes on both sides of 1."
        )


def _of_moved_odds(posterior: Posterior) -> str:
    if not (moved := moved_odds(posterior)):
        return ""
    factor, level, other, ratios = moved
    row = first(pd.DataFrame(posterior.interval.bounds(ratios[:, None], ratios=True)))
    return (
        f"But the prior expects small associations, and that has moved the odds for {factor} "
        f"({level} vs {other}) to {estimate(row, True, posterior.interval.short_name)}. To hold "
        "them at values of your own, use ll.prior_sensitivity with vary=, on a table that has "
        "missing='at_random'."
    )


def _caveats(
    posterior: Posterior, pairs: pd.DataFrame, sizes: xr.DataArray | None
) -> Iterator[Element]:
    order = posterior.attrs.get("max_order")
    if posterior.attrs.get("method") == "simulated":
        yield (
            "The likelihood was approximated from simulated rows (method='simulated'), and terms "
            f"of more than {counted(order or 2, 'factor')} were not weighed. That they are absent "
            "is an assumption, and not a finding: see Fit."
        )
    elif order and posterior.cells.study:
        yield (
            f"Interactions of more than {counted(order - 1, 'predictor')} were not weighed. That "
            "they are absent is an assumption, and not a finding."
            if order > 2
            else "No interaction of the predictors was weighed, so each effect is taken to be the "
            "same for everybody. To weigh them, set max_order=3."
        )
    elif order:
        yield (
            f"Terms of more than {counted(order, 'factor')} were left out, as the table is too "
            "large for them. That they are absent is an assumption, and not a finding."
        )
    if places := unanswered_places(posterior.cells):
        yield (
            f"Nobody answered {places}. What is estimated there is borrowed from the other groups, "
            f"however narrow its interval, and is marked [{NO_ANSWER}]."
        )
    if how := posterior.cells.observations.mechanism:
        yield paragraph(*how.account(posterior.cells.grid), _of_moved_odds(posterior))
    if doubts := of_prior_scale(posterior, pairs, sizes):
        yield doubts
    if len(posterior.cells.factors) > 1 and "included" in posterior.data:
        yield _ESTIMATES[posterior.attrs.get("estimates", "mixture")]
    yield from suggest_order(posterior)


def _data(posterior: Posterior) -> Iterator[Element]:
    cells = posterior.cells
    yield f"{cells.summary()}."
    rows = [[factor, cells.grid.span(factor)] for factor in cells.factors]
    if len(rows) > _MOST_TERMS:  # one row for the factors that have the same levels
        alike = pd.DataFrame(rows).groupby(1, sort=False)[0].agg(", ".join)
        rows = [[factors, levels] for levels, factors in alike.items()]
    yield Tabular(["Factor", "Levels"], rows, 2)
    if cells.fixed and not cells.study:
        yield f"The design fixed the margin of {joined(cells.fixed)}, so nothing is inferred of it."
    if cells.account:
        yield " ".join(cells.account)
    if (
        1 < len(cells.factors) <= MOSAIC_FACTORS
        and cells.grid.size <= _MOST_TILES
        and cells.grid.listed
        and not cells.latent
        and np.quantile(cells.adjusted[cells.observed], 0.2) > _SLIVER * cells.totals.sum()
        and not cells.has_exposure
    ):
        yield Picture(
            "Each tile has the area of its cell's posterior mean. Blue tiles hold more than the "
            "simpler model would give them, and red tiles less.",
            lambda ax: plots.plot_mosaic(posterior, ax=ax),
        )


def _estimates(posterior: Posterior, labels: dict[str, list[str]], frame: pd.DataFrame) -> Tabular:
    """Labelled probabilities, with whichever of their errors and Bayes factors are known."""
    method = posterior.attrs.get("method")
    draws = len(posterior) if posterior.from_chains else math.inf
    columns = {"Probability": [probability(p, draws) for p in frame["probability"]]}
    if method not in checks.APPROXIMATE:
        columns["MCSE"] = list(map(standard_error, frame["mcse"]))
    if "prior" in frame and frame["prior"].notna().all():
        columns["Prior"] = list(map(probability, frame["prior"]))
        columns["Bayes factor"] = list(map(bayes_factor, frame["bayes_factor"]))
    rows = list(zip(*labels.values(), *columns.values(), strict=True))
    return Tabular([*labels, *columns], rows, len(labels))


def _associations(
    posterior: Posterior, pairs: pd.DataFrame, about_rates: bool
) -> Iterator[Element]:
    weighed = pairs.query("not certain")
    if weighed.empty:
        return
    scale = "a Bayes factor" if weighed["prior"].notna().all() else "posterior odds"
    yield (
        (
            "Two factors interact if the rate ratios of one vary with the other."
            if about_rates
            else "Each association is judged given all the other factors."
            * (len(posterior.cells.factors) > 2)
        )
        + f" Found means {scale} above {DECISIVE} and a probability above {PROBABLE}. Absent means "
        f"the reverse: below {1 / DECISIVE} and {1 - PROBABLE}. Any other is undecided."
    ).strip()
    ranked = pd.concat(weighed[weighed["verdict"] == v] for v in ("found", "undecided", "absent"))
    shown, rest = (
        ranked[: 2 * _MOST_TERMS],
        ranked["verdict"][2 * _MOST_TERMS :].value_counts(sort=False),
    )
    labels = {
        "Factors": [" and ".join(pair) for pair in shown.index],
        "Verdict": shown["verdict"].tolist(),
    }
    yield _estimates(posterior, labels, shown)
    if len(rest):
        yield f"Not shown: {joined([f'{count:,} {kind}' for kind, count in rest.items()])}."
    if len(posterior.cells.factors) > 3 and not posterior.cells.study:
        yield Picture(
            "Two factors are joined if a term links them.",
            lambda ax: plots.plot_graph(posterior, ax=ax),
        )


def _ratio_table(frame: pd.DataFrame, **further: list[str]) -> Tabular:
    columns = {
        "Comparison": [label(row) for row in frame.index],
        "Median": [ratio(value) for value in frame["median"]],
        "Interval": [
            f"{ratio(row.lower)} to {ratio(row.upper)}{mark(row)}" for row in frame.itertuples()
        ],
    }
    columns |= further | classical_column(frame)
    return tabular(columns)


def _pooling(posterior: Posterior, how: Comparisons, compared: int) -> str:
    weights = ", with Mantel–Haenszel weights" * (how.adjust != [] and not how.cells.study)
    adjusted = f" Each is {how.pooling}{weights}." * (len(how.cells.factors) > compared)
    return f"Medians, each with its {posterior.interval.name}.{adjusted}"


def _rate_ratios(estimator: Estimator, question: Question) -> Iterator[Element]:
    how = question.comparisons
    frame = main_rows(
        estimator([question.contrast(f) for f in free_factors(how.cells)]), MOST_RATIOS
    )
    yield _pooling(estimator.posterior, how, 1)
    yield _ratio_table(frame)
    if omitted := frame.attrs["omitted"]:
        yield f"Not shown: {counted(omitted, 'ratio')} nearer 1 than those of the same factor."


def _odds_ratios(
    posterior: Posterior, how: Comparisons, ratios: list[Ratios], others: int
) -> Iterator[Element]:
    frames = [
        ratio_summary(posterior, each.draws).assign(
            **{name: each.frame[name].to_numpy() for name in ["method", *CLASSICAL]}
        )
        for each in ratios
    ]
    if not frames or (frame := largest(frames, MOST_RATIOS)).empty:
        return
    yield _pooling(posterior, how, 2) + " They are ratios of rates." * posterior.cells.has_exposure
    sides = {"P(=1)": "p_equal"} if frame["p_equal"].any() else {}
    chances = {
        heading: [probability(p, len(posterior)) for p in frame[side]]
        for heading, side in (sides | {"P(>1)": "p_above"}).items()
    }
    yield _ratio_table(frame, **chances)
    smaller = frame.attrs["omitted"]
    omitted = [f"{counted(smaller, 'ratio')} nearer 1 than those of the same pair"] * bool(smaller)
    omitted += [f"those of {counted(others, 'other pair')}"] * bool(others)
    yield f"The largest MCSE of these probabilities is {standard_error(frame['mcse'].max())}." + (
        f" Not shown: {joined(omitted)}." if omitted else ""
    )


def _predictions(posterior: Posterior) -> Iterator[Element]:
    if "predictions" not in posterior.idata.children:
        return
    if "units" in posterior.idata["predictions"]["population"].attrs:
        yield "The population's margins were given as shares, so it has no counts to predict."
        return
    frame = population_summary(posterior)
    yield f"Predicted counts, each with its {posterior.interval.name}." + (
        f" They include {counted(unplaced, 'sampled unit')} that missing answers keep from being "
        "observed in any one row."
        if (unplaced := frame.attrs["unplaced"])
        else ""
    )
    rows = [
        [
            *map(str, row.Index if frame.index.nlevels > 1 else [row.Index]),
            f"{row.observed:,}",
            f"{row.median:,.0f}",
            f"{row.lower:,.0f} to {row.upper:,.0f}{mark(row)}",
        ]
        for row in frame.itertuples()
    ]
    yield Tabular([*frame.index.names, "Observed", "Median", "Interval"], rows, frame.index.nlevels)
    yield Picture(
        "The population behind the counts.",
        lambda ax: plots.draw_counts(frame, posterior.interval, ax=ax),
    )
    yield from disclosure(posterior)


def _models(posterior: Posterior) -> Iterator[Element]:
    if posterior.attrs.get("method") == "simulated":  # whose models are too many, and too long
        return
    best, doubtful = best_models(posterior, _MOST_MODELS), []
    if len(best) == 1 and not posterior.models["optional"].any():
        yield f"The only model is {best.index[0]}."
        lead = "In it:"
    elif (chance := best["probability"].iloc[0]) < _WORTH_NAMING:
        yield f"No one model stands out: the best has probability {probability(chance)}."
        return
    else:
        ranks = [str(rank + 1) for rank in range(len(best))]
        yield _estimates(posterior, {"": ranks, "Model": best.index.tolist()}, best)
        if others := best.attrs["others"]:
            yield f"Left for {counted(others, 'other model')}: {probability(best.attrs['rest'])}."
        verdicts = term_evidence(posterior)["verdict"]
        lead = "In model 1:"
        doubtful = [
            t.label for t, v in zip(posterior.terms, verdicts, strict=True) if v != "absent"
        ]
    sentences = read_model(posterior, best["terms"].iloc[0], doubtful)
    if (more := len(sentences) - _MOST_SENTENCES) > 1:
        sentences[_MOST_SENTENCES - 1 : -1] = [f"({more} more such statements are left out.)"]
    if sentences:
        yield Bullets(lead, sentences)


def _terms(posterior: Posterior) -> Iterator[Element]:
    terms, optional = inclusion_probabilities(posterior), posterior.models["optional"].values
    # A pair's only term of two factors is already listed, as their association.
    pairs = Counter(term.factors for term in posterior.terms if term.order == 2)
    listed = [
        term.order == 2 and len(term.factors) == 2 and pairs[term.factors] == 1
        for term in posterior.terms
    ]
    if (further := optional & ~np.array(listed, bool)).any():
        ranked = terms[further].sort_values("probability", ascending=False, kind="stable")
        shown, rest = ranked[:_MOST_TERMS], ranked["probability"][_MOST_TERMS:]
        yield f"The evidence for each {'further ' * any(listed)}term."
        yield _estimates(posterior, {"Term": shown.index.tolist()}, shown)
        if len(rest):
            highest = probability(rest.iloc[0])
            yield f"Not shown: {counted(len(rest), 'term')}, of which the highest has {highest}."
    if optional.any() and not optional.all():
        yield f"In every model: {listing(terms.index[~optional], 20)}."
    if unidentified := terms.attrs["unidentified"]:
        yield f"Left out, as the observed cells cannot identify them: {listing(unidentified, 20)}."
    if spanned := terms.attrs["spanned"]:
        yield f"Left out, as the terms in every model already span them: {listing(spanned, 20)}."
