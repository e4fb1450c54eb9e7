"""A paper's second table: each predictor's crude and adjusted ratios."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...docstrings import documented
from ...errors import unknown
from ...results.effects.contrasts import Contrast
from ...results.interval import CiProb
from ...results.posterior import Posterior, Result, check_distinct, factor_names
from ...results.tallies import counts_of, exposures, recorded, tallied
from ..question import Comparisons, Question, free_factors
from ..sections.ratios import Estimator
from .frame import PaperTable
from .wording import ratio_document

_MEASURES = ("odds_ratio", "risk_ratio", "rate_ratio")
_PARTS = ("", "_lower", "_upper", "_classical")


@documented
def ratio_table(
    idata: Result,
    outcome: str | None = None,
    *,
    measure: str | None = None,
    predictors: Any = None,
    reference: Any = None,
    adjust: Any = None,
    ci_prob: CiProb = None,
    progressbar: bool = True,
) -> PaperTable:
    """A paper's second table: events, totals, and crude and adjusted ratios for each predictor.

    Parameters
    ----------
    outcome
        The factor to explain, by default as in `report`. A table with person-years needs none.
    measure
        "odds_ratio", "risk_ratio" or "rate_ratio". The default is the report's: rate ratios with
        person-years, odds ratios if the outcome was fixed, a predictor is ordered or the table has
        `outcome=`, and otherwise risk ratios. One that the design cannot estimate is refused.
    predictors
        The factors to show, in order: by default, all the others.
    reference
        The level to compare with, or a mapping from factor to level, as in `odds_ratios`. The
        outcome's reference is the level that is not the event.
    adjust
        The factors to control each adjusted ratio for: by default, all the others.

    Returns
    -------
    pandas.DataFrame
        A row for each `predictor` and `level`, under each `outcome` level if there are more than
        two. It has `events` out of a `total` of units or person-years, with the `percent` or the
        `rate`; a case-control study has `events` and `controls`, each with its `_percent`. The
        medians `crude` and `adjusted` each have a `_lower`, an `_upper` and the `_classical`
        estimate, and `reference` marks the levels compared with. An ordered predictor has a row
        for its trend too. It prints as in a journal, and `save(path)` writes it as .docx, .xlsx,
        .md, .tex or .html.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.ratio_table(idata).loc[("A", 1), ["events", "total"]].tolist()
    [150, 750]
    """
    posterior = Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob)
    how = Comparisons.of(posterior.cells, reference, adjust)
    question, estimator = checked_question(how, outcome, predictors, measure), Estimator(posterior)
    trends = set(estimator.ordered) & set(question.exposures)
    measure = measure or _allowed(question)[-1 if trends or posterior.cells.study else 0]
    parts = [_rows(estimator, question, factor, measure) for factor in question.exposures]
    frames = {
        event: pd.concat([part[event] for part in parts]).rename_axis(["predictor", "level"])
        for event in parts[0]
    }
    frame = pd.concat(frames, names=["outcome"])
    frame = frame.droplevel(0) if len(frames) == 1 else frame
    table = PaperTable.of(frame, ratio_document(posterior, question, measure, frames))
    table.attrs = {"measure": measure, "ci_prob": posterior.interval.probability}
    return table


def checked_question(how: Comparisons, outcome: Any, predictors: Any, measure: Any) -> Question:
    """It needs only the table, so the command can refuse before its run."""
    question = _of_predictors(how, outcome, predictors)
    if measure is None or measure in _allowed(question):
        return question
    if measure not in _MEASURES:
        raise unknown("measure=", measure, _MEASURES)
    if how.cells.has_exposure:
        cause = "A table with person-years has rate ratios, or with an outcome= odds ratios"
    elif measure == "rate_ratio":
        cause = "Rate ratios need person-years or the like, as the Table's exposure="
    else:
        cause = (
            f"The design fixed the totals of {question.outcome}, as in a case-control study, so "
            "the data cannot estimate its risks"
        )
    raise ValueError(f"{cause}. Pass measure={_allowed(question)[0]!r}.")


def _of_predictors(how: Comparisons, outcome: str | None, predictors: Any) -> Question:
    """The report's, of every predictor, with one reference level for each."""
    cells = how.cells
    if any(np.ptp(versus.base) for versus in how.chosen.values()):
        raise ValueError("For reference='previous', use ll.odds_ratios or ll.risk_ratios.")
    named = factor_names(predictors, cells, "predictors=")
    check_distinct(
        outcome=[] if cells.study else factor_names(outcome, cells, "outcome="), predictors=named
    )
    if (question := Question.of(how, outcome, named)) is None:
        choices = cells.study.outcomes if cells.study else cells.factors
        raise ValueError(
            f"Name the outcome=, from: {', '.join(choices)}. It needs another factor, to "
            "compare it across."
        )
    if cells.study:
        every = Question.of(replace(how, adjust=None), question.outcome, named)
        return replace(question, exposures=(every or question).exposures)
    if named or question.outcome is None:
        return replace(question, exposures=named or free_factors(cells))
    # The data say nothing of the effect of a factor that cases and controls were matched on.
    matched = cells.fixed if question.outcome in (cells.fixed or ()) else [question.outcome]
    varying = [f for f, levels in cells.levels.items() if len(levels) > 1]
    return replace(question, exposures=[f for f in varying if f not in (matched or ())])


def _allowed(question: Question) -> list[str]:
    if question.outcome is None:
        return ["rate_ratio"]
    return ["risk_ratio"] * question.has_risks + ["odds_ratio"]


def _rows(
    estimator: Estimator, question: Question, factor: str, measure: str
) -> dict[Any, pd.DataFrame]:
    """One predictor's, for each level of the outcome that is an event. A rate's event is ""."""
    how, outcome = question.comparisons, question.outcome
    chosen = {f: how.versus(f) for f in question.named(factor)}  # whatever the structural zeros
    question = replace(question, comparisons=replace(how, chosen=chosen))
    levels, versus = how.cells.levels[factor], chosen[factor]
    contrast = question.contrast(factor, odds=measure == "odds_ratio")
    numeric = bool(how.cells.study and factor in how.cells.study.numbers)
    ratios = _ratios(
        estimator, question, contrast, versus.labels if numeric else levels[versus.level]
    )
    if numeric:  # one row, which has no counts
        blank = dict.fromkeys(_counts(question, factor, next(iter(ratios))), np.nan)
        frames = {e: pd.DataFrame(blank, own.index).join(own) for e, own in ratios.items()}
        return {
            e: pd.concat([own.assign(reference=False)], keys=[factor]) for e, own in frames.items()
        }
    slopes = {}
    if factor in estimator.ordered and measure != "risk_ratio":
        trend = question.contrast(factor, trend=True)
        slopes = _ratios(estimator, question, trend, trend.versus[-1].labels)
    base, frames = np.arange(len(levels)) == versus.base[0], {}
    for event, found in ratios.items():
        counts, found = _counts(question, factor, event), found.reindex(levels)
        found.loc[base, ["crude", "adjusted"]] = 1
        if not outcome or counts["total"].any():  # a latent factor has ratios but no counts
            seen = (counts["total"] > 0).to_numpy()
            found.loc[~(seen & seen[base])] = np.nan  # only the prior would speak
        rows = [counts.join(found).assign(reference=base)]
        rows += [slopes[event].assign(reference=False)] if slopes else []
        frames[event] = pd.concat([pd.concat(rows)], keys=[factor])
    return frames


def _ratios(
    estimator: Estimator, question: Question, adjusted: Contrast, rows: Any
) -> dict[Any, pd.DataFrame]:
    """By event, a frame with a row for each comparison that the contrast makes of its predictor."""
    posterior, outcome, columns = estimator.posterior, question.outcome, {}
    for kind, contrast in {"crude": replace(adjusted, adjust=[]), "adjusted": adjusted}.items():
        (ratios,) = estimator([contrast], outcome)
        draws = ratios.draws.values.reshape(len(posterior), -1)
        classical = ratios.classical.values[0].ravel() if ratios.classical else np.nan * draws[0]
        values = np.array([*posterior.interval.bounds(draws, ratios=True).values(), classical])
        values[:, np.isnan(draws).any(axis=0)] = np.nan
        for part, each in zip(_PARTS, values, strict=True):
            columns[kind + part] = each.reshape(-1, len(rows))
    places: dict[Any, int] = {"": 0}
    if outcome:
        levels, events = posterior.cells.levels[outcome], question.comparisons.versus(outcome).level
        if adjusted.outcome:  # each level has a risk, and of two, one is enough
            places = {levels[e]: e for e in (events if len(levels) == 2 else range(len(levels)))}
        else:
            places = {levels[e]: place for place, e in enumerate(events)}
    return {
        event: pd.DataFrame({name: each[place] for name, each in columns.items()}, rows)
        for event, place in places.items()
    }


def _counts(question: Question, factor: str, event: Any) -> pd.DataFrame:
    """Among those who answered both."""
    cells, outcome = question.comparisons.cells, question.outcome

    def sums(by_class: np.ndarray) -> pd.DataFrame:
        named = question.named(factor)[::-1]
        found = tallied(cells, named, by_class)[(slice(-1),) * len(named)]
        frame = pd.DataFrame(found, *(recorded(cells)[f] for f in named))
        levels = [cells.levels[factor], cells.levels[outcome] if outcome else None]
        return frame.reindex(index=levels[0], columns=levels[1], fill_value=0)

    counts, weights = sums(counts_of(cells)).astype(int), sums(counts_of(cells, weighted=True))
    if outcome is None:
        total = sums(exposures(cells))[0]
        return pd.DataFrame({"events": counts[0], "total": total, "rate": counts[0] / total})
    columns = {"events": counts[event], "total": counts.sum(axis=1)}
    if question.has_risks:
        columns["percent"] = 100 * weights[event] / weights.sum(axis=1)
    else:
        control = cells.levels[outcome][question.comparisons.versus(outcome).base[0]]
        shares = 100 * weights / weights.sum()
        columns |= {"controls": counts[control]}
        columns |= {"events_percent": shares[event], "controls_percent": shares[control]}
    return pd.DataFrame(columns)
