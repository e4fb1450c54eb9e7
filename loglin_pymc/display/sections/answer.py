"""The opening of a report: its answer in a few sentences, and one figure."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from ...errors import listing
from ...posterior.draws import sample_sizes
from ...results.effects.measures import kappa, probabilities
from ...results.models import link_evidence
from ...results.posterior import Posterior
from ...results.summaries import labelled_summary, summary
from .. import plots
from ..question import Comparisons, free_factors
from ..text import Element, Picture, estimate, first, joined, paragraph
from .exposures import pair_by_level
from .ratios import Estimator, Ratios, forest, in_words, leading, main_rows, of_classical
from .verdicts import of_levels, of_pairs, of_variation

_MOST_SHARES = 4  # to list in a sentence


def association_answer(
    estimator: Estimator,
    how: Comparisons,
    pairs: pd.DataFrame,
    ratios: dict[tuple[str, str], Ratios],
) -> Iterator[Element]:
    """For a table with no outcome: which `pairs` are linked, and the largest of their `ratios`."""
    posterior = estimator.posterior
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
    rated, by_level = len(free) == 2 and _are_ratings(posterior, *free), []
    if list(ratios) == [tuple(free)] and not rated:
        by_level = list(pair_by_level(estimator, how, draws[0]))
    if len(free) == 2 and not by_level:
        named = len(pairs) == 1 and set(pairs.index[0]) == set(free)
        subject = "Their association" if named else f"The association of {joined(free)}"
        varies = link_evidence(posterior, [[*free, other] for other in others])
        sentences.append(of_variation(varies.set_axis(others), subject))
    if (lead := leading(draws, [True] * len(draws))) is None:
        yield paragraph(*sentences)
        if len(free) == 2 and not cells.hidden.any():  # as after a skipped question
            yield from filter(None, _shares(posterior, free))
        return
    alone = len(draws) == 1 and draws[0].draws.size == len(posterior)
    sentence = in_words(posterior, lead, alone)
    if len(draws) < len(pairs) and not alone:
        among = "Of the likeliest associations" if len(draws) != len(linked) else "Of those found"
        sentence = f"{among}, {sentence[0].lower()}{sentence[1:]}"
    sentences += [sentence, of_classical(lead)]
    if rated:
        yield from _agreement(posterior, free, others, sentences)
    else:
        yield paragraph(*sentences)
        yield forest(
            draws, main_rows(draws, max(8, len(draws))), f"Each ratio is {how.pooling}." * adjusted
        )
        yield from by_level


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
        yield Picture(
            caption,
            lambda ax: plots.plot_forest(each, {"All": overall}, ci_prob=posterior.interval, ax=ax),
        )
        return
    kappas, value = (
        {"no weights": overall},
        estimate(first(summary(overall, posterior.interval)), False, posterior.interval.short_name),
    )
    with suppress(ValueError):  # which says that the ratings have no scale
        weights = ("linear", "quadratic") if len(levels) > 2 else ()
        kappas |= {f"{w} weights": kappa(posterior, a, b, w) for w in weights}
    if len(kappas) > 1:
        linear = first(summary(kappas["linear weights"], posterior.interval))
        value += f", or {estimate(linear)} with linear weights"
        value += f" in the order {listing(levels, 12)}"
        caption += " Weights give credit for near misses."
    agreement = f"Their agreement beyond chance, Cohen's kappa, is {value}."
    yield paragraph(sentences[0], agreement, *sentences[1:])
    yield Picture(caption, lambda ax: plots.plot_forest(kappas, ci_prob=posterior.interval, ax=ax))


def distribution_answer(posterior: Posterior) -> Iterator[Element]:
    """For a table in which no pair of factors is free to be associated."""
    cells = posterior.cells
    free = [f for f in cells.factors if f not in (cells.fixed or ()) and len(cells.levels[f]) > 1]
    if not free:
        return
    sentence, picture = _shares(posterior, free)
    yield paragraph(of_levels(free, first(link_evidence(posterior, [free]))), sentence)
    yield picture


def _shares(posterior: Posterior, factors: list[str]) -> tuple[str, Picture]:
    """The probabilities of a few cells that can occur, or else the least and the greatest."""
    shares = probabilities(posterior, factors)
    shares = shares.where(shares.any(list(sample_sizes(shares))))
    frame = labelled_summary(shares, posterior.interval).sort_values("median")
    texts = [f"{estimate(r)} for {joined(r.Index[:-1])}" for r in frame.itertuples()]
    said = f"run from {texts[0]} to {texts[-1]}"
    said = f"are {'; '.join(texts)}" if len(texts) <= _MOST_SHARES else said
    even = np.allclose(frame["median"].min(), frame["median"].max())
    return (
        "" if even else f"With {posterior.interval.short_name}s, the probabilities {said}.",
        Picture(
            "The probability of each level.",
            lambda ax: plots.plot_forest(shares, ci_prob=posterior.interval, ax=ax),
        ),
    )
