"""The evidence in sentences: what is found, what is absent and what is undecided."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..results.models import DECISIVE, link_evidence
from ..results.posterior import Posterior
from ..results.priors import rescaled_median, rescaled_verdicts
from ..results.summaries import summary
from ..table.cells import Cells
from .question import Question
from .text import bayes_factor, few, joined, number, paragraph, probability

_MOST_PAIRS = 3
_RESCALINGS = {"half": 0.5, "twice": 2.0}
_BEYOND_DOUBT = 1000  # a Bayes factor
_SHIFT = 1 / 3  # of an interval's width, between the medians at half and at twice the scale
_PLAIN = {
    "found": "There is strong evidence that {names} are associated ({weight}).",
    "absent": "The evidence is strongly against {direct} association of {names} ({weight}).",
    "undecided": "Whether {names} are {directly}associated is undecided ({weight}).",
    "assumed": "The analysis assumes that {names} may be associated.",
    "left out": "No model links {names}, so nothing is learnt of their association.",
}
_QUASI = _PLAIN | {
    "found": "There is strong evidence that {names} are associated among the cells that can occur, "
    "and so not quasi-independent{given} ({weight}).",
    "absent": "The evidence is strongly against an association of {names} among the cells that "
    "can occur, and so for quasi-independence{given} ({weight}).",
    "undecided": "Whether {names} are associated among the cells that can occur, or are "
    "quasi-independent{given}, is undecided ({weight}).",
}


def weigh(posterior: Posterior, groups: Sequence[Sequence[str]]) -> pd.DataFrame:
    """For each group of factors, the evidence that they all interact."""
    return link_evidence(posterior, groups)


def _weight(found: Any) -> str:
    if np.isnan(found.bayes_factor):
        return f"probability {probability(found.probability)}"
    return f"Bayes factor {bayes_factor(found.bayes_factor)}"


def is_quasi(cells: Cells, pair: Sequence[str]) -> bool:
    """Whether structural zeros tie two factors, so that they can be only quasi-independent."""
    if cells.possible.all() or cells.has_exposure:
        return False
    possible = cells.possible.reshape(cells.shape)
    rows, columns = (possible.any(cells.factors.index(f), keepdims=True) for f in pair)
    return bool((rows & columns & ~possible).any())


def of_pair(cells: Cells, pair: Sequence[str], found: Any, conditional: bool) -> str:
    words = _QUASI if is_quasi(cells, pair) else _PLAIN
    return words[found.verdict].format(
        names=joined(pair),
        weight=_weight(found),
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
    lead = "The strongest" if len(found) > _MOST_PAIRS else "Found"
    return paragraph(
        f"Of {len(weighed):,} possible direct associations, {joined(tally)}.",
        f"{lead}: {'; '.join(names)}." if names else "",
        of_zeros(cells, weighed.index),
    )


def of_effects(question: Question, found: pd.Series, conditional: bool) -> str:
    """Which of the exposures matter."""
    clauses = {
        "found": "there is strong evidence that {subject} is associated with {names}",
        "undecided": "whether {subject} is associated with {names} is undecided",
        "absent": "the evidence is strongly against an association of {subject} with {names}",
        "left out": "no model links {subject} with {names}",
    }
    subject, parts = question.outcome or "the rate", []
    for kind, clause in clauses.items():
        if names := list(compress(question.exposures, found == kind)):
            parts.append(clause.format(subject=subject, names=few(names)))
            subject = "it"
    if not (sentence := "; ".join(parts)):
        return ""
    if conditional:
        return f"Given the other factors, {sentence}."
    return f"{sentence[0].upper()}{sentence[1:]}."


def of_variation(
    posterior: Posterior, named: list[str], others: Sequence[str], subject: str, spread: str = ""
) -> str:
    """Whether the interaction of some factors is the same at each level of the others."""
    found = weigh(posterior, [[*named, other] for other in others])
    # A term's Bayes factor counts the evidence for the terms that it needs, so it is not enough.
    inherited = (found["verdict"] == "found") & (found["probability"] < DECISIVE / (1 + DECISIVE))
    found.loc[inherited, "verdict"] = "undecided"
    for verdict, words in {
        "found": "{subject} varies with {names}{weight}{spread}.",
        "assumed": "{subject} is allowed to vary with {names}{spread}.",
        "undecided": "Whether {lower} varies with {names} is undecided{weight}.",
        "absent": "{subject} does not appear to vary with {names}{weight}.",
    }.items():
        if len(chosen := found[found["verdict"] == verdict]):
            chance = probability(chosen["probability"].iloc[0])
            return words.format(
                subject=subject,
                lower=subject[0].lower() + subject[1:],
                names=few([others[i] for i in chosen.index]),
                weight=f" (probability {chance})" * (len(chosen) == 1),
                spread=spread,
            )
    return ""


def of_levels(factors: Sequence[str], found: Any) -> str:
    words = {
        "found": "There is strong evidence that the levels of {} differ in probability ({}).",
        "absent": "The evidence is strongly for equal probabilities at the levels of {} ({}).",
        "undecided": "Whether the levels of {} differ in probability is undecided ({}).",
    }
    return words.get(found.verdict, "").format(joined(factors), _weight(found))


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
        _, lower, upper, _ = summary(sizes).iloc[0]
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
