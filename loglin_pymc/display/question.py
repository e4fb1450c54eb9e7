"""What a report is asked: by its arguments, or else by the design of its table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..labels import factor_name, positions
from ..results.effects.contrasts import (
    Contrast,
    Versus,
    baseline,
    compared,
    is_alphabetical,
    odds_ratio,
    rate_ratio,
    risk_ratio,
)
from ..results.effects.trends import Trend
from ..results.posterior import check_distinct, factor_names
from ..table.cells import Cells
from ..table.study import Study
from .text import few


@dataclass(frozen=True)
class Comparisons:
    """Which levels a report's ratios compare, and what they are adjusted for."""

    cells: Cells
    chosen: dict[str, Versus]  # by reference=
    adjust: list[str] | None  # None for every other factor

    @classmethod
    def of(cls, cells: Cells, reference: Any, adjust: Any) -> "Comparisons":
        varying = [f for f in cells.factors if len(cells.levels[f]) > 1]
        if isinstance(reference, str) and reference == "previous":  # of those that have an order
            varying = [f for f in varying if not is_alphabetical(cells, f)] or varying
        versus = [] if reference is None else compared(cells, varying, reference)
        if isinstance(reference, Mapping):
            named = {factor_name(name) for name, level in reference.items() if level is not None}
            versus = [each for each in versus if each.factor in named]
        elif reference != "previous":
            versus = [v for v in versus if positions(cells.levels[v.factor], [reference])[0] >= 0]
        strata = factor_names(adjust, cells, "adjust=")
        check_distinct(adjust=strata)
        return cls(cells, {v.factor: v for v in versus}, None if adjust is None else strata)

    def versus(self, factor: str) -> Versus:
        return self.chosen.get(factor) or baseline(self.cells, factor)

    def narrowed(self, contrast: Contrast) -> Contrast:
        """From one that is adjusted for every other factor."""
        if self.adjust is None:
            return contrast
        return replace(contrast, adjust=[f for f in contrast.adjust if f in self.adjust])

    def odds_ratio(self, pair: Sequence[str]) -> Contrast:
        versus = [self.versus(factor) for factor in pair]
        contrast = Contrast.adjusted(odds_ratio, self.cells, versus)
        if self.chosen.keys() & pair:  # which structural zeros must not overrule
            contrast = replace(contrast, versus=versus)
        return self.narrowed(contrast)

    @property
    def pooling(self) -> str:
        if self.adjust is None:
            return "adjusted for the other factors"
        return f"adjusted for {few(self.adjust)}" if self.adjust else "crude"


@dataclass(frozen=True)
class Question:
    """How an outcome, or the rate if there is none, differs between the levels of exposures."""

    comparisons: Comparisons
    outcome: str | None
    exposures: list[str]

    @classmethod
    def of(cls, comparisons: Comparisons, outcome: Any, exposure: Any) -> "Question | None":
        """None if no factor stands apart from the others."""
        cells, strata = comparisons.cells, comparisons.adjust or []
        if cells.study and cells.has_exposure and factor_name(outcome) in cells.study.outcomes:
            outcome = None  # which is no factor, as the question is of its rate
        outcomes = factor_names(outcome, cells, "outcome=")
        exposures = factor_names(exposure, cells, "exposure=")
        check_distinct(outcome=outcomes, exposure=exposures)
        if len(outcomes) > 1:
            raise ValueError("outcome= takes one factor. Make a report for each.")
        compared(cells, outcomes + exposures, None)  # which refuses a factor with one level
        if cells.study:
            return cls._of_study(comparisons, cells.study, outcomes, exposures)
        varying = [f for f in cells.factors if len(cells.levels[f]) > 1]
        free = free_factors(cells)
        if not outcomes and cells.has_exposure and free and set(exposures) <= set(free):
            free = [f for f in free if f not in strata] or free
            return cls(comparisons, None, exposures or _likely_exposures(cells, free))
        if not outcomes:
            outcomes = [f for f in free if f not in exposures]
            if len(outcomes) != 1 and exposures:
                raise ValueError(f"Name the outcome= too, from: {', '.join(outcomes or varying)}.")
            if len(outcomes) != 1 or len(varying) < 2:
                return None
        others = [f for f in varying if f not in outcomes]
        if outcomes[0] in (cells.fixed or ()):
            others = [f for f in others if f not in (cells.fixed or ())]
            if not others or not set(exposures) <= set(others):
                raise ValueError(
                    f"The design fixed {outcomes[0]} together with the exposure, so the data say "
                    "nothing of their association. Name an outcome= that was free to vary."
                )
        if not others:
            raise ValueError("An outcome= needs another factor, to compare it across.")
        check_distinct(outcome=outcomes, adjust=strata)
        others = [f for f in others if f not in strata] or others
        designed = all(f not in free for f in others)
        return cls(
            comparisons,
            outcomes[0],
            exposures or (_likely_exposures(cells, others) if designed else others),
        )

    @classmethod
    def _of_study(
        cls, comparisons: Comparisons, study: Study, named: list[str], exposures: list[str]
    ) -> "Question | None":
        """Of a table with outcome=. None if it has several outcomes, and none is named."""
        cells, strata = comparisons.cells, comparisons.adjust or []
        matched = () if study.sets is None else cells.fixed or ()
        predictors = [f for f in study.predictors(cells.levels) if f not in matched]
        if not (set(named) <= set(study.outcomes) and set(exposures) <= set(predictors)):
            raise ValueError(
                f"This table explains {few(study.outcomes)} by {few(predictors)}. For another "
                "question, make a Table with that outcome=."
            )
        if len(study.outcomes) > 1 and not (named or exposures):
            return None
        outcome = None if cells.has_exposure else [*named, *study.outcomes][0]
        check_distinct(outcome=[outcome or ""], adjust=strata)
        return cls(
            comparisons,
            outcome,
            exposures or [f for f in predictors if f not in strata] or predictors,
        )

    @property
    def has_risks(self) -> bool:
        cells = self.comparisons.cells
        return not (self.outcome is None or cells.grid.is_fixed(self.outcome) or cells.has_exposure)

    def named(self, exposure: str) -> list[str]:
        return [exposure] if self.outcome is None else [self.outcome, exposure]

    def contrast(self, exposure: str, odds: bool = False, trend: bool = False) -> Contrast:
        """The measure that the design allows. A `trend` is one of odds or of rates."""
        how, outcome = self.comparisons, self.outcome
        cells, versus = how.cells, how.versus(exposure)
        if outcome is None:
            contrast = how.narrowed(Contrast.adjusted(rate_ratio, cells, [versus]))
        elif self.has_risks and not (odds or trend):
            contrast = how.narrowed(Contrast.adjusted(risk_ratio, cells, [versus], [outcome]))
        else:
            contrast = how.odds_ratio([outcome, exposure])
        if not trend:
            return contrast
        return Trend.along(
            cells, exposure, how.versus(outcome) if outcome else None, contrast.adjust
        )


def free_factors(cells: Cells) -> list[str]:
    """The factors that vary, and whose totals the design left open."""
    return [f for f in cells.factors if len(cells.levels[f]) > 1 and not cells.grid.is_fixed(f)]


def _likely_exposures(cells: Cells, factors: list[str]) -> list[str]:
    """Of two factors, one with two levels is the exposure if the other, with more, makes strata."""
    binary = [factor for factor in factors if len(cells.levels[factor]) == 2]
    return binary if len(factors) == 2 and len(binary) == 1 else factors
