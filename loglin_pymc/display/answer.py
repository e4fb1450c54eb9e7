"""The opening of a report: its answer in a few sentences, and one figure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import listing
from ..results.contrasts import evaluate
from ..results.effects import kappa, probabilities
from ..results.population import count_summary
from ..results.posterior import Posterior
from ..results.summaries import (
    effect_ranks,
    labelled_summary,
    largest,
    short_interval_name,
    summary,
)
from . import plots
from .question import Question, free_factors
from .text import Element, Picture, estimate, few, joined, number, paragraph, probability, ratio
from .verdicts import of_effects, of_levels, of_pair, of_pairs, of_variation, of_zeros, weigh

_FIGURE_ROWS = 10
_MOST_STRATA = 24  # for each to have a row
_HOLLOW = "A hollow marker's interval includes 1."


def effect_answer(posterior: Posterior, question: Question) -> Iterator[Element]:
    """The ratios for each exposure, adjusted for all the other factors."""
    contrasts = [question.contrast(exposure) for exposure in question.exposures]
    draws = [_events(each, question) for each in evaluate(posterior, contrasts)]
    groups = [[*filter(None, [question.outcome]), factor] for factor in question.exposures]
    found, strata = weigh(posterior, groups), contrasts[0].adjust
    if (leading := _leading(draws, found["verdict"] == "found")) is None:
        yield "No ratio answers this question, as each involves cells that cannot occur."
    elif len(draws) == 1 and draws[0].size == len(posterior):
        yield from _one_effect(posterior, question, draws[0], _first(found))
    else:
        yield paragraph(
            of_effects(question, found["verdict"], bool(strata)),
            of_zeros(posterior.cells, groups),
            f"{_ratio(posterior, draws[leading], question.outcome, alone=False)}.",
            of_variation(posterior, groups[0], strata, _subject(question))
            if len(draws) == 1
            else "",
        )
        yield _forest(draws, bool(strata), _FIGURE_ROWS)


def _subject(question: Question) -> str:
    """The measure that is constant in a model with no higher term."""
    return "The odds ratio" if question.outcome else "The rate ratio"


def _one_effect(
    posterior: Posterior, question: Question, draws: xr.DataArray, found: Any
) -> Iterator[Element]:
    (exposure,), outcome = question.exposures, question.outcome
    contrast, named = question.contrast(exposure), [*filter(None, [outcome]), exposure]
    strata, sentence = contrast.adjust, _ratio(posterior, draws, outcome, alone=True)
    if question.has_risks:
        (odds,) = evaluate(posterior, [question.contrast(exposure, odds=True)])
        sentence += f", and the odds ratio is {estimate(_first(summary(odds)), ratios=True)}"
    chances = {"above": (draws > 1).mean().item(), "below": (draws < 1).mean().item()}
    side = max(chances, key=chances.__getitem__)
    sure = f"It is {side} 1 with probability {probability(chances[side], len(posterior))}."
    if found.verdict != "assumed":
        pair = named if outcome else ["the rate", exposure]
        sure = of_pair(posterior.cells, pair, found, bool(strata))

    each, spread, subject = None, "", _subject(question)
    if strata and prod(len(posterior.cells.levels[factor]) for factor in strata) <= _MOST_STRATA:
        (each,) = evaluate(posterior, [replace(contrast, given=strata, adjust=[])])
        medians = summary(each := _events(each, question))["median"]
        spread = f"from {ratio(medians.min())} to {ratio(medians.max())}"
        spread = f", and the risk ratio runs {spread}" if question.has_risks else f", {spread}"
    yield paragraph(f"{sentence}.", sure, of_variation(posterior, named, strata, subject, spread))
    if each is not None:
        caption = f"The ratio at each level of {joined(strata)}, and pooled over them. {_HOLLOW}"
        yield Picture(caption, lambda ax: plots.plot_forest(each, draws, ax=ax))
    elif question.has_risks:
        risks = _events(probabilities(posterior, outcome, exposure, adjust=strata), question)
        scope = f", standardised over {few(strata, 'the other factors')}" if strata else ""
        yield Picture(f"The risk in each group{scope}.", lambda ax: plots.plot_forest(risks, ax=ax))
    else:
        yield Picture(_HOLLOW, lambda ax: plots.plot_forest(draws, ax=ax))


def association_answer(
    posterior: Posterior, pairs: pd.DataFrame, ratios: dict[tuple[str, str], xr.DataArray]
) -> Iterator[Element]:
    """For a table with no outcome: which `pairs` are linked, and the largest of their `ratios`."""
    cells, free = posterior.cells, free_factors(posterior.cells)
    others = [f for f in cells.factors if len(cells.levels[f]) > 1 and f not in free]
    linked = pairs.index[pairs["verdict"] == "found"]
    if (
        len(free) == 2
        and (pair := (free[0], free[1])) in ratios
        and (pair in linked or linked.empty)
    ):
        pairs, ratios = pairs.loc[[pair]], {pair: ratios[pair]}
    found = [pair for pair in ratios if pairs.loc[pair, "verdict"] == "found"]
    draws, adjusted = [ratios[pair] for pair in found or ratios], len(cells.factors) > 2
    sentences = [of_pairs(cells, pairs, adjusted)]
    if len(free) == 2:
        named = len(pairs) == 1 and set(pairs.index[0]) == set(free)
        subject = "Their association" if named else f"The association of {joined(free)}"
        sentences.append(of_variation(posterior, free, others, subject))
    if (leading := _leading(draws, [True] * len(draws))) is None:
        yield paragraph(*sentences)
        return
    alone = len(draws) == 1 and draws[0].size == len(posterior)
    sentence = _ratio(posterior, draws[leading], None, alone)
    if len(draws) < len(pairs) and not alone:
        among = "Of the likeliest associations" if len(draws) != len(linked) else "Of those found"
        sentence = f"{among}, {sentence[0].lower()}{sentence[1:]}"
    sentences.append(f"{sentence}.")
    if len(free) == 2 and _are_ratings(posterior, *free):
        yield from _agreement(posterior, free, others, sentences)
    else:
        yield paragraph(*sentences)
        yield _forest(draws, adjusted, max(8, len(draws)))


def _are_ratings(posterior: Posterior, a: str, b: str) -> bool:
    """Whether two factors are on one scale: declared a square, or with several labels in common."""
    first, second = (posterior.cells.levels[factor].tolist() for factor in (a, b))
    paired = any(part.factors == {a, b} for term in posterior.terms for part in term.parts)
    labelled = len(first) > 2 and first != list(range(len(first)))
    complete = bool(posterior.cells.possible.all())
    return set(first) == set(second) and (paired or labelled) and complete


def _agreement(
    posterior: Posterior, pair: list[str], others: list[str], sentences: list[str]
) -> Iterator[Element]:
    (a, b), levels = pair, posterior.cells.levels[pair[0]]
    overall = kappa(posterior, a, b)
    caption = f"Kappa is 0 if {a} and {b} agree only by chance, and 1 if they always do."
    if others:
        each = kappa(posterior, a, b, given=others)
        yield paragraph(*sentences)
        yield Picture(caption, lambda ax: plots.plot_forest(each, {"All": overall}, ax=ax))
        return
    kappas, value = {"no weights": overall}, _estimate(_first(summary(overall)), ratios=False)
    labels = levels.tolist()
    alphabetical = all(isinstance(label, str) for label in labels) and labels == sorted(labels)
    if len(levels) > 2 and not alphabetical:  # which is seldom the order of a scale
        kappas |= {f"{w} weights": kappa(posterior, a, b, w) for w in ("linear", "quadratic")}
        value += f", or {estimate(_first(summary(kappas['linear weights'])))} with linear weights"
        value += f" in the order {listing(levels, 12)}"
        caption += " Weights give credit for near misses."
    agreement = f"Their agreement beyond chance, Cohen's kappa, is {value}."
    yield paragraph(sentences[0], agreement, *sentences[1:])
    yield Picture(caption, lambda ax: plots.plot_forest(kappas, ax=ax))


def population_answer(posterior: Posterior, sizes: xr.DataArray) -> Iterator[Element]:
    observed, median, lower, upper = count_summary(posterior, sizes).iloc[0, :4]
    figure = f"a median of {median:,} ({short_interval_name()} {lower:,} to {upper:,})"
    untested = listing(posterior.models["unidentified"].values.tolist(), 3)
    assumed = f"{untested} is absent" if untested else "the model holds in the unobserved cells"
    unobserved = bool(untested) or bool((posterior.cells.hidden & ~posterior.cells.censored).any())
    yield paragraph(
        note := sizes.attrs.get("note", ""),
        f"{'Under this prior, the' if note else 'The'} population's size has {figure}.",
        f"The observed cells hold {observed:,}.",
        f"The estimate assumes that {assumed}, which the data cannot test." * unobserved,
    )
    yield Picture(
        "The population behind the counts.", lambda ax: plots.draw_size(posterior, sizes, ax=ax)
    )


def distribution_answer(posterior: Posterior) -> Iterator[Element]:
    """For a table in which no pair of factors is free to be associated."""
    cells = posterior.cells
    free = [f for f in cells.factors if f not in (cells.fixed or ()) and len(cells.levels[f]) > 1]
    if not free:
        return
    shares = probabilities(posterior, free)
    ends = labelled_summary(shares).sort_values("median").iloc[[0, -1]]
    low, high = (f"{number(r.median)} ({', '.join(r.Index[:-1])})" for r in ends.itertuples())
    even = np.allclose(*ends["median"])
    yield paragraph(
        of_levels(free, _first(weigh(posterior, [free]))),
        "" if even else f"The probabilities run from {low} to {high}.",
    )
    yield Picture("The probability of each level.", lambda ax: plots.plot_forest(shares, ax=ax))


def _events(draws: xr.DataArray, question: Question) -> xr.DataArray:
    """Of a binary outcome's two risks, the one that is not the baseline."""
    if question.outcome is None or not question.has_risks or draws.sizes[question.outcome] > 2:
        return draws
    return draws.isel({question.outcome: question.versus(question.outcome).level})


def _first(frame: pd.DataFrame) -> Any:
    return next(frame.itertuples())


def _estimate(row: Any, ratios: bool) -> str:
    return estimate(row, ratios, short_interval_name())


def _defined(ratios: xr.DataArray) -> pd.DataFrame:
    """The summary of those that no structural zero makes 0, infinite or undefined."""
    frame = summary(ratios)
    return frame[frame["median"].between(0, np.inf, "neither")]


def _leading(draws: Sequence[xr.DataArray], preferred: Any) -> int | None:
    """Which of them has the ratio furthest from 1, if any is defined."""
    sizes = np.array([abs(np.log(_defined(each)["median"])).max() for each in draws])
    if np.isnan(sizes).all():
        return None
    return int(np.lexsort([sizes, preferred, ~np.isnan(sizes)])[-1])


def _ratio(posterior: Posterior, draws: xr.DataArray, outcome: str | None, alone: bool) -> str:
    """The ratio that is furthest from 1, and which way it points."""
    frame = _defined(draws)
    frame = frame[effect_ranks(frame["median"], ratios=True) == 0]
    labels = frame.index.to_frame().astype(str).iloc[0].to_dict()
    strata = [
        f for f, found in posterior.cells.levels.items() if len(found) > 1 and f not in labels
    ]
    measure = str(draws.name).replace("_", " ")
    if not alone and frame["median"].item() == 1:
        return f"Each {measure} has a median of exactly 1"
    if draws.name == "risk_ratio":
        measure += f" of {outcome} = {labels.pop(outcome)}"
    compared = " and ".join(f"{factor} ({versus})" for factor, versus in labels.items())
    adjusted = f"adjusted for {few(strata, 'the other factors')}" if strata else ""
    value = _estimate(_first(frame), ratios=True)
    if alone:
        return f"The {measure} for {compared}{adjusted and f', {adjusted},'} is {value}"
    return f"The most marked {measure} is {value}, for {compared}{adjusted and f', {adjusted}'}"


def _forest(draws: Sequence[xr.DataArray], adjusted: bool, rows: int) -> Picture:
    frame = largest([labelled_summary(each) for each in draws], rows)
    caption = "Each ratio is adjusted for the other factors. " * adjusted + _HOLLOW
    return Picture(caption, lambda ax: plots.draw_forest(frame, str(draws[0].name), True, ax=ax))
