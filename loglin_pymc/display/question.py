"""What a report is asked: by its arguments, or else by the design of its table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..labels import text
from ..results.contrasts import (
    Contrast,
    Versus,
    compared,
    odds_ratio,
    rate_ratio,
    risk_ratio,
)
from ..results.posterior import check_distinct, factor_names
from ..table.cells import Cells

_BASELINES = ("control", "placebo", "unexposed", "none", "never", "no", "false")


@dataclass(frozen=True)
class Question:
    """How an outcome, or the rate if there is none, differs between the levels of exposures."""

    cells: Cells
    outcome: str | None
    exposures: list[str]

    @classmethod
    def of(cls, cells: Cells, outcome: Any, exposure: Any) -> "Question | None":
        """None if no factor stands apart from the others."""
        outcomes = factor_names(outcome, cells, "outcome=")
        exposures = factor_names(exposure, cells, "exposure=")
        check_distinct(outcome=outcomes, exposure=exposures)
        if len(outcomes) > 1:
            raise ValueError("outcome= takes one factor. Make a report for each.")
        compared(cells, outcomes + exposures, None)  # which refuses a factor with one level
        varying = [f for f in cells.factors if len(cells.levels[f]) > 1]
        free = free_factors(cells)
        if not outcomes and cells.has_exposure and free and set(exposures) <= set(free):
            return cls(cells, None, exposures or _likely_exposures(cells, free))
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
        designed = all(f not in free for f in others)
        return cls(
            cells,
            outcomes[0],
            exposures or (_likely_exposures(cells, others) if designed else others),
        )

    def versus(self, factor: str) -> Versus:
        return against_baseline(self.cells, factor)

    @property
    def has_risks(self) -> bool:
        cells = self.cells
        return not (self.outcome is None or cells.is_fixed(self.outcome) or cells.has_exposure)

    def contrast(self, exposure: str, odds: bool = False) -> Contrast:
        """The measure that the design allows, adjusted for all the other factors."""
        cells, versus = self.cells, self.versus(exposure)
        if self.outcome is None:
            return Contrast.adjusted(rate_ratio, cells, [versus])
        if self.has_risks and not odds:
            return Contrast.adjusted(risk_ratio, cells, [versus], [self.outcome])
        return Contrast.adjusted(odds_ratio, cells, [self.versus(self.outcome), versus])


def against_baseline(cells: Cells, factor: str) -> Versus:
    """Against the level whose name marks it as the baseline, or else against the first.

    Levels with no data are left out, as only the prior would speak of them.
    """
    levels, seen = cells.levels[factor], cells.has_data(factor)
    used = np.flatnonzero(seen | (seen.sum() < 2))
    named = {text(levels[i]).casefold(): i for i in used}
    base = next((named[name] for name in _BASELINES if name in named), used[0])
    return Versus.among(cells, factor, used, int(base))


def free_factors(cells: Cells) -> list[str]:
    """The factors that vary, and whose totals the design left open."""
    return [f for f in cells.factors if len(cells.levels[f]) > 1 and not cells.is_fixed(f)]


def _likely_exposures(cells: Cells, factors: list[str]) -> list[str]:
    """Of two factors, one with two levels is the exposure if the other, with more, makes strata."""
    binary = [factor for factor in factors if len(cells.levels[factor]) == 2]
    return binary if len(factors) == 2 and len(binary) == 1 else factors
