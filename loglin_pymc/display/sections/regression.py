"""What a report adds for a table with `outcome=`: separation, curves, and standardised risks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from ...results.effects.contrasts import evaluate, risk_difference
from ...results.effects.measures import probabilities
from ...results.models import term_evidence
from ...results.posterior import Posterior
from ...results.summaries import summary
from .. import plots
from ..question import Question
from ..text import Element, Picture, Tabular, bayes_factor, counted, estimate, few, probability
from .ratios import Estimator

_MOST_PICTURES, _MOST_RISKS = 4, 12


def limits(estimator: Estimator, question: Question) -> Iterator[Element]:
    """What the data cannot say, though every ratio has a finite interval."""
    cells, outcome = estimator.posterior.cells, question.outcome
    contrasts = {f: question.contrast(f, odds=True) for f in question.exposures}
    found = {f: estimator.textbook.estimate(each, outcome) for f, each in contrasts.items()}
    if lost := [f for f, each in found.items() if each and np.isnan(each.values[0]).any()]:
        yield (
            f"No maximum-likelihood estimate exists for {few(lost)}: the predictors separate the "
            "outcomes completely, or else repeat each other. The prior keeps such a ratio finite, "
            "so its median and at least one end of its interval owe more to the prior than to the "
            "data. See ll.prior_sensitivity."
        )
    if cells.study and cells.study.numbers:
        yield "The classical estimates take each number as a straight line, and ours let it curve."
    if outcome and cells.grid.is_fixed(outcome):
        yield "The design fixed the numbers of cases and controls, so there are no risks to give."


def curves(posterior: Posterior, question: Question) -> Iterator[Element]:
    cells, evidence = posterior.cells, term_evidence(posterior)
    assert cells.study
    rows = {
        name: row
        for name in cells.study.numbers
        for term, row in zip(posterior.terms, evidence.itertuples(), strict=True)
        if name in question.exposures + (question.comparisons.adjust or list(cells.factors))
        if term.factors == set(question.named(name))
        and f"{name}[rest]" in (part.label for part in term.parts)
        and not any(part.label == f"{question.outcome}[rest]" for part in term.parts)
    }
    if weighed := {name: row for name, row in rows.items() if row.verdict != "assumed"}:
        yield (
            "Whether each covariate's effect departs from a straight line. Every other estimate "
            "allows for such a curve, as far as the data show one."
        )
        yield Tabular(
            ["Covariate", "Curve", "Probability", "Bayes factor"],
            [
                [name, row.verdict, probability(row.probability), bayes_factor(row.bayes_factor)]
                for name, row in weighed.items()
            ],
            2,
        )
    shown = [f for f in question.exposures if f in cells.study.numbers]
    shown.sort(key=lambda name: -rows[name].probability if name in rows else 0)
    for name in shown[:_MOST_PICTURES]:
        caption = f"The effect of {name}, with the other predictors as they are in the sample."
        yield Picture(caption, partial(_curve, posterior, name))


def _curve(posterior: Posterior, name: str, ax: object) -> None:
    plots.plot_risk_curve(posterior, name, ax=ax)


def risks(posterior: Posterior, question: Question) -> Iterator[Element]:
    how, outcome = question.comparisons, question.outcome
    if outcome is None or not question.has_risks:
        return
    if len(levels := how.cells.levels[outcome]) > 2:
        yield "For the standardised risk of each level, see ll.probabilities and ll.risk_ratios."
        return
    event = how.versus(outcome).level[0]
    yield (
        f"The risk of {outcome} = {levels[event]}, "
        + ("crude" if how.adjust == [] else "had everybody in the sample that level")
        + ", with their own values of the other predictors" * (how.adjust is None)
        + f", and {how.pooling}" * bool(how.adjust)
        + f". Each median has its {posterior.interval.short_name}."
    )
    shown = question.exposures[:_MOST_RISKS]
    rows = [row for factor in shown for row in _risks(posterior, question, factor, event)]
    yield Tabular(["Predictor", "Level", "Risk, %", "Risk ratio", "Difference, points"], rows, 2)
    if more := len(question.exposures) - len(shown):
        yield f"Not shown: {counted(more, 'predictor')}. Name them in exposure=."


def _risks(posterior: Posterior, question: Question, factor: str, event: int) -> list[list[str]]:
    outcome, contrast = str(question.outcome), question.contrast(factor)

    def texts(draws: xr.DataArray, ratios: bool = False) -> list[str]:
        frame = summary(draws.isel({outcome: event}) * (1 if ratios else 100), posterior.interval)
        return [estimate(row, ratios) for row in frame.itertuples()]

    both = [contrast, replace(contrast, measure=risk_difference)]
    (ratios, differences), (versus,) = evaluate(posterior, both), contrast.versus
    compared = list(zip(texts(ratios, True), texts(differences), strict=True))
    if (versus.level == versus.base).all():
        return [[factor, *versus.labels, "", *compared[0]]]
    own = texts(probabilities(posterior, outcome, factor, adjust=contrast.adjust))
    beside = dict(zip(versus.level, compared, strict=True))
    return [
        [factor * (k == 0), str(level), own[k], *beside.get(k, ("", ""))]
        for k, level in enumerate(posterior.cells.levels[factor])
    ]
