"""Comparisons in a table with `outcome=` that no margin of its factors can give.

An odds or rate ratio is the one that a regression with no interactions would find in each draw.
Risks are standardised: they are those of the whole sample, had everybody that level.
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ...errors import listing
from ...infer.regression import Maximum
from ...model.likelihoods.responses import Responses
from ...model.predictors.features import Features
from ...model.predictors.regression import Regression
from ...posterior.fitted import Fitted, Step, main_effects
from ...posterior.standardised import Standardised

_NUDGE = 1e-4  # of a covariate's range


class Asked(NamedTuple):
    """A `Contrast`, in plain values."""

    measure: str
    outcome: list[str]
    versus: Sequence[tuple[str, Ints, Ints, list[str]]]  # factor, levels, bases and labels
    given: list[str]
    adjust: list[str]

    @property
    def crossed(self) -> list[str]:
        return [*self.outcome, *(each[0] for each in self.versus), *self.given]


def is_tabular(margins: Standardised, asked: Asked) -> bool:
    """Whether it is crude, or else pooled as under `fixed=`, over strata that are well filled."""
    cells, study, named = margins.cells, margins.features.study, asked.crossed + asked.adjust
    if study.sets is not None or study.numbers.keys() & named:
        return False
    filled = prod(len(cells.levels[f]) for f in named) <= margins.model.likelihood.size
    return not asked.adjust or (filled and study.is_tabular(cells.levels) and not asked.outcome)


def compare(margins: Standardised, asked: Asked) -> Floats:
    """By draw, and by each entry of the outcome, the compared factors and `given`."""
    if asked.outcome:
        return _compare_risks(margins, asked)
    fitted = margins.given_only(asked.crossed + asked.adjust, asked.crossed)
    return np.exp(fitted.beta @ _rows(margins, fitted, asked).T)


def _rows(margins: Standardised, fitted: Fitted, asked: Asked) -> Floats:
    """Those that turn the coefficients into the log ratios."""
    cells, outcomes = margins.cells, margins.features.outcomes
    sides = [each for each in asked.versus if each[0] in outcomes]
    predictors = [each for each in asked.versus if each[0] not in outcomes]
    matched = set(cells.fixed or ()) if margins.features.study.sets is not None else set()
    if len(predictors) > 1 or (outcomes and not sides) or any(p[0] in matched for p in predictors):
        raise ValueError(
            f"The model is of {listing(margins.features.study.outcomes)} given the predictors, so "
            f"it has no ratio of {' with '.join(each[0] for each in asked.versus)}."
            + " The sets were matched on it."
            * any(p[0] in matched for p in predictors)
        )
    factor = predictors[0][0] if predictors else None
    steps = margins.steps(*predictors[0][:3]) if predictors else [Step(0, 0, 1, np.zeros(0))]

    def contrasts(name: str, level: Ints, base: Ints, _: list[str]) -> Floats:
        unit = np.eye(len(cells.levels[name]))
        return unit[level] - unit[base]

    blocks = []
    for chosen, at in product(
        product(*(contrasts(*s) for s in sides)), margins.settings(asked.given)
    ):
        own = {f: np.eye(len(cells.levels[f]))[int(at[f])] for f in at if f in outcomes}
        own |= {side[0]: weights for side, weights in zip(sides, chosen, strict=True)}
        given = {f: point for f, point in at.items() if f not in outcomes}
        blocks.append(fitted.effects(margins.weights(fitted.outcomes, own), factor, steps, given))
    shape = [len(side[1]) for side in sides]
    rows = np.reshape(blocks, (*shape, -1, len(steps), len(fitted.products)))
    place = [each[0] for each in asked.versus].index(factor) if factor else 0
    return np.moveaxis(rows, -2, place).reshape(-1, len(fitted.products))


def _compare_risks(margins: Standardised, asked: Asked) -> Floats:
    """For a numeric covariate it is their rate of change, along the line of its odds ratio."""
    (factor, level, base, _), (outcome,) = asked.versus[0], asked.outcome
    if outcome not in margins.features.outcomes:
        raise ValueError(f"{outcome} is a predictor, so it has no risk. Name the outcome first.")
    if (level != base).all():
        logs = margins.log_risks(asked.crossed, asked.adjust)
        logs, width = logs.reshape(*logs.shape[:3], -1), 1.0
    else:
        fitted = margins.given_only(asked.crossed + asked.adjust, asked.crossed)
        (step,), unit = margins.steps(factor, level, base), np.eye(len(fitted.typical))
        width, (level, base), totals = (
            _NUDGE * step.distance,
            np.array([[1], [0]]),
            [list[Floats](), []],
        )
        for at in margins.settings([f for f in asked.given if f not in fitted.outcomes]):
            rows = [fitted.effects(own - unit[0], factor, [step], at)[0] for own in unit[1:]]
            for side, own in zip((-width / 2, width / 2), totals, strict=True):
                own.append(fitted.raised(side * fitted.beta @ np.transpose(rows)).totals(at))
        named = [outcome, *asked.given]
        ends = [margins.arranged(np.concatenate(own, -1), fitted.outcomes, named) for own in totals]
        logs = np.stack([each.reshape(*each.shape[:2], -1) for each in ends], axis=2)
    logs = logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)  # given any other outcome
    if asked.measure == "risk_ratio":
        return np.exp((logs[:, :, level] - logs[:, :, base]) / width)
    return (np.exp(logs[:, :, level]) - np.exp(logs[:, :, base])) / width


class Classically:
    """Ratios from the usual regression, with a straight line for each of the `lines`."""

    def __init__(self, margins: Standardised, lines: Sequence[str]) -> None:
        self.margins, self.lines = margins, [*lines, *margins.features.study.numbers]
        self._fits: dict[tuple, tuple[Fitted, Maximum]] = {}

    def method(self, asked: Asked) -> str:
        study, outcomes = self.margins.features.study, self.margins.features.outcomes
        if not outcomes:
            return "Poisson regression"
        named = [f for f in outcomes if f in asked.crossed + asked.adjust]
        if prod(len(self.margins.cells.levels[f]) for f in named) > 2:
            return "a multinomial logit"
        return "conditional " * (study.sets is not None) + "logistic regression"

    def __call__(self, asked: Asked) -> Floats:
        """The log ratios and their variances, which are NaN where no estimate exists."""
        whole, named = self.margins.features, asked.crossed + asked.adjust
        outcomes = [f for f in whole.outcomes if f in named]
        predictors = [f for f in whole.cells.factors if f in named and f not in outcomes]
        by_level = [name for name, level, base, _ in asked.versus if (level != base).any()]
        crossed = [f for f in asked.crossed if f in predictors] if asked.given else []
        lines = [f for f in self.lines if f not in by_level or f in whole.study.numbers]
        if (key := (*map(tuple, (outcomes, predictors, crossed, lines)),)) not in self._fits:
            features: Features = whole.of_outcomes(outcomes)
            products = main_effects(features, outcomes, predictors, crossed, lines)
            fit = Maximum.of(predictor := Regression(features, products), Responses(features.cells))
            beta = fit.mode[None] * predictor.unit
            self._fits[key] = Fitted(features, products, beta, outcomes), fit
        fitted, fit = self._fits[key]
        estimate, error = fit.of_rows(_rows(self.margins, fitted, asked) * fit.predictor.unit)
        return np.array([estimate, error**2])
