"""The evidence in sentences: what is found, what is absent and what is undecided."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logit

from ...results.models import DECISIVE
from ...results.posterior import Posterior
from ...results.priors import rescaled_median, rescaled_verdicts
from ...results.summaries import summary
from ...table.cells import Cells
from ..text import bayes_factor, few, first, joined, number, paragraph, probability

_MOST_PAIRS = 3
_RESCALINGS = {"half": 0.5, "twice": 2.0}
_BEYOND_DOUBT = 1000  # a Bayes factor
_SHIFT = 1 / 3  # of an interval's width, between the medians at half and at twice the scale
_GRADES = {100: "very strong", DECISIVE: "strong", 3: "moderate"}  # above these Bayes factors
_PLAIN = {
    "for": "There is {grade} evidence that {names} are {directly}associated ({weight}).",
    "against": "There is {grade} evidence against {direct} association of {names} ({weight}).",
    "neither": "The evidence on whether {names} are {directly}associated is weak ({weight}).",
    "assumed": "The analysis assumes that {names} may be associated.",
    "left out": "No model links {names}, so nothing is learnt of their association.",
}
_QUASI = _PLAIN | {
    "for": "There is {grade} evidence that {names} are associated among the cells that can occur, "
    "and so not quasi-independent{given} ({weight}).",
    "against": "There is {grade} evidence against an association of {names} among the cells that "
    "can occur, and so for quasi-independence{given} ({weight}).",
    "neither": "The evidence on whether {names} are associated among the cells that can occur, or "
    "are quasi-independent{given}, is weak ({weight}).",
}


def graded(found: Any) -> tuple[str, str]:
    """The side that a row of evidence is on, and its grade. Only a verdict makes it strong."""
    if found.verdict in ("assumed", "left out"):
        return found.verdict, ""
    with np.errstate(divide="ignore"):
        logs = np.log(found.bayes_factor)
    if np.isnan(logs):
        logs = logit(found.probability) if found.verdict != "undecided" else 0
    size = min(abs(logs), np.log(DECISIVE)) if found.verdict == "undecided" else abs(logs)
    grade = next((word for least, word in _GRADES.items() if size > np.log(least)), "")
    return ("neither" if not grade else "for" if logs > 0 else "against"), grade


def _weight(found: Any) -> str:
    chance = f"probability {probability(found.probability)}"
    if np.isnan(found.bayes_factor):
        return chance
    doubted = found.verdict == "undecided" and not 1 / DECISIVE <= found.bayes_factor <= DECISIVE
    return f"Bayes factor {bayes_factor(found.bayes_factor)}" + f", but {chance}" * doubted


def worded(sentences: Mapping[str, str], found: Any, **names: str) -> str:
    """The one of these sentences that fits the side of the evidence, filled in."""
    side, grade = graded(found)
    return sentences.get(side, "").format(grade=grade, weight=_weight(found), **names)


def is_quasi(cells: Cells, pair: Sequence[str]) -> bool:
    """Whether structural zeros tie two factors, so that they can be only quasi-independent."""
    if cells.possible.all() or cells.has_exposure:
        return False
    possible = cells.possible.reshape(cells.shape)
    rows, columns = (possible.any(cells.factors.index(f), keepdims=True) for f in pair)
    return bool((rows & columns & ~possible).any())


def of_pair(cells: Cells, pair: Sequence[str], found: Any, conditional: bool) -> str:
    words = _QUASI if is_quasi(cells, pair) else _PLAIN
    return worded(
        words,
        found,
        names=joined(pair),
        direct="a direct" if conditional else "an",
        directly="directly " * conditional,
        given=", given the other factors" * conditional,
    )


def of_zeros(cells: Cells, pairs: Iterable[Sequence[str]]) -> str:
    """What several verdicts mean, where some cells cannot occur."""
    names = [" with ".join(pair) for pair in pairs if is_quasi(cells, pair)]
    return (
        f"For {few(names)}, no association means quasi-independence: none among the cells that "
        "can occur."
        if names
        else ""
    )


def of_pairs(cells: Cells, pairs: pd.DataFrame, conditional: bool) -> str:
    """From the rows of `associations`."""
    if len(pairs) == 1:
        return of_pair(cells, pairs.index[0], next(pairs.itertuples()), conditional)
    if (weighed := pairs.query("not certain")).empty:
        return "The analysis assumes which factors are associated, and does not test it."
    counts = weighed["verdict"].value_counts()
    tally = [
        f"{counts[kind]:,} {'is' if counts[kind] == 1 else 'are'} {kind}"
        for kind in ("found", "absent", "undecided")
        if kind in counts
    ]
    found = weighed.query("verdict == 'found'").sort_values("strength", ascending=False)
    names = [f"{a} with {b}" for a, b in found.index[:_MOST_PAIRS]]
    some = [row for row in weighed.itertuples() if graded(row) == ("for", "moderate")]
    hints = [" with ".join(row.Index) for row in some]
    lead = "The strongest" if len(found) > _MOST_PAIRS else "Found"
    return paragraph(
        f"Of {len(weighed):,} possible direct associations, {joined(tally)}.",
        f"{lead}: {'; '.join(names)}." if names else "",
        f"There is moderate evidence for {few(hints, f'{len(hints)} of the undecided')}."
        if hints
        else "",
        of_zeros(cells, weighed.index),
    )


def _grouped(found: pd.DataFrame) -> dict[tuple[str, str], list[str]]:
    """The labels of rows by their side and grade, from the most in favour down."""
    grades = list(_GRADES.values())
    order = [("for", grade) for grade in grades] + [("assumed", ""), ("neither", "")]
    order += [("against", grade) for grade in grades[::-1]] + [("left out", "")]
    kinds = [graded(row) for row in found.itertuples()]
    groups = {kind: list(compress(found.index, [k == kind for k in kinds])) for kind in order}
    return {kind: names for kind, names in groups.items() if names}


def of_effects(subject: str, found: pd.DataFrame, conditional: bool) -> str:
    """Which of the exposures matter, from the evidence by exposure."""
    clauses = {
        "for": "{grade} evidence that {subject} is associated with {names}",
        "neither": "weak evidence on whether {subject} is associated with {names}",
        "against": "{grade} evidence against an association of {subject} with {names}",
        "left out": "no model that links {subject} with {names}",
    }
    parts = []
    for (side, grade), names in _grouped(found).items():
        if side in clauses:
            parts.append(clauses[side].format(grade=grade, subject=subject, names=few(names)))
            subject = "it"
    lead = "Given the other factors, there is" if conditional else "There is"
    parts[1:] = [*parts[1:-1], *(f"and {last}" for last in parts[1:][-1:])]
    return f"{lead} {'; '.join(parts)}." if parts else ""


def of_small_effects(found: pd.DataFrame, ratios: Sequence[pd.DataFrame]) -> str:
    """Where an interval excludes 1, though the row of evidence beside it finds no association."""
    names = [
        str(row.Index)
        for row, frame in zip(found.itertuples(), ratios, strict=True)
        if graded(row)[0] in ("neither", "against") and frame.eval("lower > 1 or upper < 1").any()
    ]
    lead = f"For {few(names)}, an" if names and len(found) > 1 else "An"
    return (
        f"{lead} interval excludes 1 all the same. A Bayes factor asks more of the data, so a "
        "small effect is not ruled out."
    ) * bool(names)


def of_variation(found: pd.DataFrame, subject: str) -> str:
    """Whether an association varies with other factors, from the evidence by each of them."""
    sentences = {
        "for": "There is {grade} evidence that {lower} varies with {names}{weight}.",
        "assumed": "{subject} is allowed to vary with {names}.",
        "neither": "The evidence on whether {lower} varies with {names} is weak{weight}.",
        "against": "{subject} does not appear to vary with {names}{weight}.",
    }
    for (side, grade), names in _grouped(found).items():
        return sentences.get(side, "").format(
            grade=grade,
            subject=subject,
            lower=subject[0].lower() + subject[1:],
            names=few(names),
            weight=f" ({_weight(first(found.loc[names]))})" * (len(names) == 1),
        )
    return ""


def of_levels(factors: Sequence[str], found: Any) -> str:
    sentences = {
        "for": "There is {grade} evidence that the levels of {names} differ in probability "
        "({weight}).",
        "against": "There is {grade} evidence for equal probabilities at the levels of {names} "
        "({weight}).",
        "neither": "The evidence on whether the levels of {names} differ in probability is weak "
        "({weight}).",
    }
    return worded(sentences, found, names=joined(factors))


def of_prior_scale(posterior: Posterior, pairs: pd.DataFrame, sizes: xr.DataArray | None) -> str:
    """The verdicts and the population size that would change at half or twice the prior's scale."""
    pairs = pairs[pairs["bayes_factor"].between(1 / _BEYOND_DOUBT, np.inf, "neither")]
    names, changes = np.array([f"{a} with {b}" for a, b in pairs.index]), []
    unchecked = np.zeros(len(pairs), bool)
    doubtful = pairs["bayes_factor"].between(1 / DECISIVE, _BEYOND_DOUBT).to_numpy()
    for word, factor in _RESCALINGS.items() if len(pairs) else ():
        low, high = rescaled_verdicts(posterior, pairs, factor)
        unchecked |= (low != high) & doubtful
        new = np.where(low == high, low, pairs["verdict"])
        for kind in ("found", "undecided", "absent"):
            if moved := names[(new == kind) & (new != pairs["verdict"])].tolist():
                changes.append(f"at {word} that scale, {few(moved)} would be {kind}")
    sentences = [f"Some verdicts turn on the prior's scale: {'; '.join(changes)}."] * bool(changes)
    doubts = names[unchecked].tolist()

    if sizes is not None and "note" not in sizes.attrs:
        half, twice = (rescaled_median(posterior, sizes, f) for f in _RESCALINGS.values())
        _, lower, upper, _ = summary(sizes, posterior.interval).iloc[0]
        if np.isnan(half - twice):
            doubts.append("the population's size")
        elif abs(half - twice) > max(_SHIFT * (upper - lower), 1):
            sentences.append(
                f"The population's size turns on the prior's scale: its median would be about "
                f"{number(half)} at half that scale, and {number(twice)} at twice it."
            )
    if doubts:
        sentences.append(
            f"These draws cannot show what another prior scale would do to {few(doubts)}."
        )
    return paragraph(*sentences, "See ll.prior_sensitivity." * bool(sentences))
