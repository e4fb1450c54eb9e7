"""What a report says of paired answers: how the second differs from the first."""

from collections.abc import Iterator

import numpy as np

from ...results.effects.paired import Change, paired_odds_ratio, share_differences, squares
from ...results.models import term_evidence
from ...results.posterior import Posterior
from ...results.summaries import summary
from ..question import Comparisons
from ..text import Element, estimate, first, paragraph, tabular
from .ratios import beside, classical_text
from .verdicts import of_small_effects, worded

_EVIDENCE = {
    "for": "There is {grade} evidence that the shares change ({weight}).",
    "against": "There is {grade} evidence against a change in the shares ({weight}).",
    "neither": "The evidence on whether the shares change is weak ({weight}).",
}


def changes(posterior: Posterior, how: Comparisons) -> Iterator[Element]:
    labels = [term.label for term in posterior.terms]
    for shift, (before, after) in squares(posterior).items():
        levels, found = posterior.cells.levels[after], term_evidence(posterior)
        found, ranks = found.iloc[[labels.index(shift)]], np.arange(len(levels))
        binary, evidence = len(levels) == 2, worded(_EVIDENCE, first(found))
        if binary and how.versus(after).level[0] == 0:
            ranks = 1 - ranks
        low, high = levels[ranks.argmin()], levels[ranks.argmax()]
        lead = f"Each unit's {after} is compared with its {before}."
        if binary or f"trend({before}, {after})" in labels or levels.dtype.kind in "if":
            odds, to = (
                paired_odds_ratio(posterior, before, after, ranks),
                "to" if binary else "towards",
            )
            lead = (
                f"From {before} to {after}, the paired odds ratio, of moves {to} {high} over moves "
                f"{to} {low}, is {_both(posterior, odds, 'the discordant pairs', True)}"
            )
            evidence = paragraph(
                evidence, of_small_effects(found, [summary(odds.draws, posterior.interval)])
            )
        draws, classical = share_differences(posterior, before, after)
        if binary:
            at = ranks.argmax()
            share = Change(draws[..., at], None if classical is None else classical[:, at])
            size = _both(posterior, share, "the counts alone", False)
            yield paragraph(lead, f"The share of {high} changes by {size}", evidence)
            continue
        yield paragraph(lead, evidence)
        columns = {
            "Level": list(map(str, levels)),
            f"Change in its share ({posterior.interval.short_name})": [
                estimate(row) for row in summary(draws, posterior.interval).itertuples()
            ],
        }
        if classical is not None:
            columns["From the counts alone"] = [classical_text(v, False) for v in classical.T]
        yield tabular(columns)


def _both(posterior: Posterior, change: Change, method: str, ratios: bool) -> str:
    ours = estimate(
        first(summary(change.draws, posterior.interval)), ratios, posterior.interval.short_name
    )
    theirs = "" if change.classical is None else beside(method, change.classical, ratios)
    return paragraph(f"{ours}.", theirs)
