"""The answer to a question about exposures: their ratios, and where those vary."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd

from ...posterior.draws import sample_sizes
from ...results.effects.contrasts import Contrast
from ...results.effects.measures import probabilities
from ...results.effects.textbook import has_classical, margin
from ...results.effects.trends import Trend
from ...results.models import link_evidence, term_evidence
from ...results.posterior import Posterior
from ...table.cells import Cells
from .. import plots
from ..question import Comparisons, Question
from ..text import Element, Picture, counted, estimate, few, first, joined, paragraph, probability
from .ratios import (
    HOLLOW,
    Estimator,
    Ratios,
    adjustment,
    classical_text,
    compared,
    forest,
    in_words,
    leading,
    main_rows,
    of_classical,
    of_differences,
    table,
)
from .verdicts import graded, of_effects, of_pair, of_small_effects, of_variation, of_zeros

_MOST_ROWS, _MOST_PREDICTORS = 12, 40
_MOST_STRATA = 24  # for each to have a row
_MOST_VARIATIONS = 2  # to show by level


def effect_answer(estimator: Estimator, question: Question) -> Iterator[Element]:
    posterior, exposures = estimator.posterior, question.exposures
    trends = [
        f for f in exposures if f in estimator.ordered and f not in question.comparisons.chosen
    ]
    # With outcome=, risks have a section of their own, and lead only for one comparison.
    single = len(exposures) == 1 and len(question.comparisons.versus(exposures[0]).level) == 1
    odds = bool(trends or (posterior.cells.study and not single))
    contrasts = [question.contrast(f, odds, trend=f in trends) for f in exposures]
    ratios = dict(zip(exposures, _ratios(estimator, question, contrasts), strict=True))
    found = link_evidence(posterior, [question.named(f) for f in exposures]).set_axis(exposures)
    varies = _variation(posterior, question, found)
    if (lead := leading(list(ratios.values()), found["verdict"] == "found")) is None:
        yield "No ratio answers this question, as each involves cells that cannot occur."
    elif len(ratios) == 1 and lead.draws.size == len(posterior):
        yield from _one_effect(estimator, question, lead, found, varies)
    else:
        yield from _several_effects(posterior, question, list(ratios.values()), lead, found, varies)
        yield from _by_level(estimator, question, ratios, varies)


def pair_by_level(estimator: Estimator, how: Comparisons, ratios: Ratios) -> Iterator[Element]:
    """The odds ratio of two factors, neither of them an outcome, by level where it varies."""
    a, b = (versus.factor for versus in ratios.contrast.versus)
    question, found = Question(how, a, [b]), link_evidence(estimator.posterior, [[a, b]])
    varies = _variation(estimator.posterior, question, found.set_axis([b]))
    return _by_level(estimator, question, {b: ratios}, varies)


def _ratios(estimator: Estimator, question: Question, contrasts: list[Contrast]) -> list[Ratios]:
    """Of a binary outcome's two risks, only the one that is not the baseline is kept."""
    cells, outcome = estimator.posterior.cells, question.outcome
    found = [_where_seen(cells, each) for each in estimator(contrasts, outcome)]
    if outcome is None or len(cells.levels[outcome]) > 2:
        return found
    events = question.comparisons.versus(outcome).level
    return [each.at(outcome, events) if each.contrast.outcome else each for each in found]


def _where_seen(cells: Cells, ratios: Ratios) -> Ratios:
    """Without the strata that lack a group to compare, of which only the prior would speak."""
    contrast, versus = ratios.contrast, ratios.contrast.versus[-1]
    if not contrast.given or cells.has_exposure or cells.study or not has_classical(cells):
        return ratios
    seen = margin(cells, [], [versus.factor, *contrast.given]).counts[0] > 0
    both = (
        seen.sum(0) > 1 if isinstance(contrast, Trend) else seen[versus.level] & seen[versus.base]
    )
    return replace(ratios, draws=ratios.draws * np.where(both, 1, np.nan))


def _others(posterior: Posterior, named: list[str]) -> list[str]:
    cells = posterior.cells
    named = [*named, *(cells.study.outcomes if cells.study else ())]
    return [f for f, levels in cells.levels.items() if len(levels) > 1 and f not in named]


def _subject(question: Question) -> str:
    """The measure that is constant in a model with no higher term."""
    return "The odds ratio" if question.outcome else "The rate ratio"


def _variation(posterior: Posterior, question: Question, links: pd.DataFrame) -> pd.DataFrame:
    """By exposure and other factor: the evidence that the effect of one varies with the other."""
    pairs = [
        (f, other) for f in question.exposures for other in _others(posterior, question.named(f))
    ]
    found = link_evidence(posterior, [[*question.named(f), other] for f, other in pairs])
    found.index = pd.MultiIndex.from_tuples(pairs, names=["exposure", "other"])
    shown = [graded(row)[0] == "for" and row.probability > 0.5 for row in found.itertuples()]
    linked = [graded(links.loc[f])[0] in ("for", "assumed") for f, _ in pairs]
    return found.assign(
        shown=np.array(shown, bool) | (found["verdict"] == "assumed"), linked=linked
    )


def _of_curves(posterior: Posterior, question: Question, ratios: list[Ratios]) -> str:
    """Where a trend is not the whole of an exposure's effect."""
    trends = [
        each.contrast.versus[-1].factor for each in ratios if isinstance(each.contrast, Trend)
    ]
    if not trends:
        return ""
    verdicts = zip(posterior.terms, term_evidence(posterior)["verdict"], strict=True)
    curved = {
        f: None
        for term, verdict in verdicts
        for f in trends
        if verdict == "found"
        and term.factors == set(question.named(f))
        and f"{f}[1]" not in (part.label for part in term.parts)
    }
    section = "Odds ratios" if question.outcome else "Rate ratios"
    if (study := posterior.cells.study) and curved.keys() <= study.numbers.keys():
        section = "Curves"
    bent = (
        f"The effect of {few(list(curved))} is not a straight line: see {section}."
        if curved
        else ""
    )
    return paragraph("A trend is averaged over the sample.", bent)


def _several_effects(
    posterior: Posterior,
    question: Question,
    ratios: list[Ratios],
    lead: Ratios,
    found: pd.DataFrame,
    varies: pd.DataFrame,
) -> Iterator[Element]:
    most = _MOST_PREDICTORS if posterior.cells.study else _MOST_ROWS
    frame, conditional = main_rows(ratios, most), not varies.empty
    trends = any(isinstance(each.contrast, Trend) for each in ratios)
    varying = varies.index[varies["shown"]].get_level_values(0).unique().tolist()
    steady = len(ratios) == 1 and not varying
    yield paragraph(
        of_effects(question.outcome or "the rate", found, conditional),
        of_small_effects(found, [each.frame for each in ratios]),
        f"For {few(varying)}, the effect appears to vary with another factor: see below."
        if varying
        else "",
        of_zeros(posterior.cells, map(question.named, question.exposures)),
        "" if trends else in_words(posterior, lead, alone=False),  # steps are not of one size
        f"Each ratio below is {question.comparisons.pooling}." * conditional,
        _of_curves(posterior, question, ratios),
        of_variation(varies.droplevel("exposure"), _subject(question)) if steady else "",
    )
    yield table(frame, lead.measure, lead.interval)
    omitted = frame.attrs["omitted"]
    if notes := paragraph(
        of_differences(frame), f"Not shown: {counted(omitted, 'smaller ratio')}." * bool(omitted)
    ):
        yield notes
    yield forest(ratios, frame, "")


def _one_effect(
    estimator: Estimator,
    question: Question,
    ratios: Ratios,
    found: pd.DataFrame,
    varies: pd.DataFrame,
) -> Iterator[Element]:
    posterior, (exposure,), outcome = estimator.posterior, question.exposures, question.outcome
    contrast, odds = ratios.contrast, ""
    if contrast.outcome:
        row = first(estimator([question.contrast(exposure, odds=True)], outcome)[0].frame)
        values = [row.classical, row.classical_lower, row.classical_upper]
        odds = f"The odds ratio is {estimate(row, ratios=True)}"
        odds += f", and {classical_text(values)} from {row.method}." if row.classical > 0 else "."
    chances = {"above": (ratios.draws > 1).mean().item(), "below": (ratios.draws < 1).mean().item()}
    side = max(chances, key=chances.__getitem__)
    sure = f"It is {side} 1 with probability {probability(chances[side], len(posterior))}."
    if first(found).verdict != "assumed":
        pair = [outcome or "the rate", exposure]
        sure = of_pair(posterior.cells, pair, first(found), not varies.empty)
    shown = varies["shown"].any()
    yield paragraph(
        in_words(posterior, ratios, alone=True),
        of_classical(ratios),
        odds,
        sure,
        of_small_effects(found, [ratios.frame]),
        _of_curves(posterior, question, [ratios]),
        "" if shown else of_variation(varies.droplevel("exposure"), _subject(question)),
    )
    strata = contrast.adjust
    if shown:
        yield from _by_level(estimator, question, {exposure: ratios}, varies)
    elif strata and prod(len(posterior.cells.levels[f]) for f in strata) <= _MOST_STRATA:
        (each,) = _ratios(estimator, question, [replace(contrast, given=strata, adjust=[])])
        yield _strata_forest(each, ratios)
    elif outcome and question.has_risks and len(posterior.cells.levels[exposure]) <= _MOST_STRATA:
        risks = probabilities(posterior, outcome, exposure, adjust=strata)
        risks = risks.isel({outcome: question.comparisons.versus(outcome).level})
        scope = f", standardised over {few(strata, 'the other factors')}" if strata else ""
        yield Picture(
            f"The risk in each group{scope}.",
            lambda ax: plots.plot_forest(risks, ci_prob=posterior.interval, ax=ax),
        )
    else:
        yield forest([ratios], ratios.frame, "")


def _strata_forest(each: Ratios, pooled: Ratios) -> Picture:
    caption = f"The ratio at each level of {joined(each.contrast.given)}, and over them all."
    return Picture(
        f"{caption} {HOLLOW}",
        lambda ax: plots.plot_forest(each.draws, pooled.draws, ci_prob=each.interval, ax=ax),
    )


def _by_level(
    estimator: Estimator, question: Question, ratios: dict[str, Ratios], varies: pd.DataFrame
) -> Iterator[Element]:
    """The effects that vary, each by the levels of the factor that it varies with."""
    posterior, shown = estimator.posterior, varies[varies["shown"]]
    sizes = {f: len(levels) for f, levels in posterior.cells.levels.items()}
    ranked = sorted(
        shown.itertuples(),
        key=lambda row: (
            -round(row.probability, 2),
            ratios[row.Index[0]].draws.size,
            sizes[row.Index[1]],
        ),
    )
    pairs: dict[
        frozenset[str], tuple[str, str]
    ] = {}  # two exposures vary with each other: once will do
    for row in ranked:
        if not ratios[row.Index[0]].finite.empty:
            pairs.setdefault(frozenset(row.Index), row.Index)
    for exposure, other in list(pairs.values())[:_MOST_VARIATIONS]:
        contrast = ratios[exposure].contrast
        within = replace(contrast, given=[other], adjust=[f for f in contrast.adjust if f != other])
        each, pooled = _most_varied(_ratios(estimator, question, [within])[0], ratios[exposure])
        subject = _subject(question) + f" for {exposure}" * (len(ratios) > 1)
        sentence = of_variation(varies.loc[exposure].loc[[other]], subject)
        if not first(varies.loc[exposure].loc[[other]]).linked:
            sentence = f"If there is an association, {sentence[0].lower()}{sentence[1:]}"
        if (frame := each.frame).empty:
            yield sentence
            continue
        measure, levels = compared(each, frame.index[0])
        adjusted = adjustment(posterior, within)
        yield paragraph(
            sentence,
            f"So a single ratio is only an average. Here is the {measure} for {levels}"
            f"{adjusted and f', {adjusted},'} by {other}.",
        )
        yield _strata_forest(each, pooled)
        yield table(frame.iloc[:: -(-len(frame) // _MOST_STRATA)], each.measure, each.interval)
        yield from filter(None, [of_differences(frame)])
    if rest := [f"{f} with {other}" for f, other in pairs.values()][_MOST_VARIATIONS:]:
        yield f"Other effects vary too: {few(rest)}. See ll.odds_ratios, with given=."


def _most_varied(each: Ratios, pooled: Ratios) -> tuple[Ratios, Ratios]:
    """The one comparison of levels that differs most surely between the levels of `given`."""
    samples = list(sample_sizes(each.draws))
    with np.errstate(all="ignore"):
        logs = np.log(each.draws.values.reshape(-1, *each.draws.shape[len(samples) :]))
        weights = np.nan_to_num(1 / logs.var(axis=0), posinf=0)
        means = np.nan_to_num(logs.mean(axis=0), posinf=0, neginf=0)
        centre = (weights * means).sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
    spread = np.nan_to_num((weights * (means - centre) ** 2).sum(axis=-1))
    for factor, at in zip(
        pooled.dims, np.unravel_index(spread.argmax(), spread.shape), strict=True
    ):
        each, pooled = each.at(factor, [int(at)]), pooled.at(factor, [int(at)])
    return each, pooled
