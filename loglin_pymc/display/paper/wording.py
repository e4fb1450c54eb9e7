"""The table of ratios as a journal prints it: its headings, its decimals and its notes."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ...results.posterior import Posterior
from ..documents.document import UNCONVERGED, Document
from ..question import Question
from ..text import Element, Tabular, counted, joined, number, paragraph
from .frame import AT_RISK, NOTHING, grouped, of_counts, with_percent

_KINDS = ["crude", "adjusted"]
_MUCH = np.log(1.25)  # between two log ratios


def ratio_document(
    posterior: Posterior, question: Question, measure: str, frames: Mapping[Any, pd.DataFrame]
) -> Document:
    """`frames` has the rows for each level of the outcome that is an event."""
    name, outcome = measure.replace("_", " "), question.outcome
    sections: dict[str, list[Element]] = {}
    for event, frame in frames.items():
        heading = f"{outcome} = {event}" if outcome else ""
        if measure == "odds_ratio":
            heading += f" (vs {_control(question)})"
        sections[heading] = [_printed(posterior, question, name, event, frame)]
    notes = paragraph(*_notes(posterior, question, name, pd.concat(frames)))
    if len(frames) == 1:
        ((subject, table),) = sections.items()
        sections = {"": [*table, notes]}
    else:
        subject, sections = str(outcome), sections | {"": [notes]}
    title = f"Crude and adjusted {name}s{subject and f' of {subject}'}"
    return Document(title, sections, [] if posterior.converged else [UNCONVERGED])


def _control(question: Question) -> Any:
    how, outcome = question.comparisons, str(question.outcome)
    return how.cells.levels[outcome][how.versus(outcome).base[0]]


def _printed(
    posterior: Posterior, question: Question, name: str, event: Any, frame: pd.DataFrame
) -> Tabular:
    rows, share = list(frame.itertuples()), "weighted %" if posterior.cells.design else "%"
    if "percent" in frame:
        counts = [with_percent(f"{r.events:,.0f}/{r.total:,.0f}", r.percent) for r in rows]
        columns = {f"Events/total ({share})": counts}
    elif "controls" in frame:
        columns = {
            f"{question.outcome}: {level}, n ({share})": [
                with_percent(f"{n:,.0f}", percent)
                for n, percent in frame[[c, f"{c}_percent"]].values
            ]
            for c, level in {"events": event, "controls": _control(question)}.items()
        }
    else:
        overall = frame["events"].sum() / frame["total"].sum()
        per = 1000 ** max(math.ceil(-math.log(overall or 1, 1000)), 0)
        columns = {
            "Events": [f"{row.events:,.0f}" for row in rows],
            "At risk": [number(row.total) for row in rows],
            f"Rate per {per:,}" if per > 1 else "Rate": [
                NOTHING if np.isnan(row.rate) else number(per * row.rate) for row in rows
            ],
        }
    for texts in columns.values():  # a trend has no counts, and nor has a latent factor
        texts[:] = np.select(
            [frame["total"] > 0, frame["total"] == 0], [texts, NOTHING], ""
        ).tolist()
    for kind in _KINDS:
        values = frame[[kind, f"{kind}_lower", f"{kind}_upper"]].to_numpy()
        columns[f"{kind.capitalize()} {name} ({posterior.interval.short_name})"] = [
            NOTHING if np.isnan(v[0]) else "1 (reference)" if base else _with_interval(*v)
            for base, v in zip(frame["reference"], values, strict=True)
        ]
    return grouped("Predictor", frame.index, columns)


def _with_interval(median: float, lower: float, upper: float) -> str:
    """Two decimals, or more if they would blur the interval, as of a slope."""
    width = upper - lower
    places = min(math.ceil(-math.log10(width / 3)), 8) if 0 < width < 0.03 else 2
    return "{} ({} to {})".format(*(_decimals(value, places) for value in (median, lower, upper)))


def _decimals(value: float, places: int = 2) -> str:
    if 0 < value < 10 ** (1 - places):
        return f"{value:#.2g}"
    return number(value) if value >= 9.995 else f"{value:.{places}f}"


def _notes(
    posterior: Posterior, question: Question, name: str, frame: pd.DataFrame
) -> Iterator[str]:
    cells, adjust = posterior.cells, question.comparisons.adjust
    yield f"Each {name} is a posterior median, with its {posterior.interval.name}."
    others = [f for f in cells.factors if len(cells.levels[f]) > 1 and f != question.outcome]
    others = cells.study.predictors(cells.levels) if cells.study else others
    if len(others) == 1 or adjust == []:
        yield "There is nothing to adjust for, so the two columns agree."
    elif adjust is None and set(others) == set(question.exposures):
        yield "Each adjusted ratio allows for all the other predictors."
    else:
        allowed = adjust or [f for f in others if [f] != question.exposures]
        yield f"The adjusted ratios allow for {joined(allowed)}."
    if cells.study and cells.study.sets is not None:
        yield "Both columns compare within matched sets."
    elif question.outcome in (fixed := cells.fixed or ()) and len(fixed) > 1:
        matched = [f for f in fixed if f != question.outcome]
        yield f"The design matched on {joined(matched)}, which the crude ratios ignore."
    if "included" in posterior.data:
        yield "Both columns average over models."
    if (frame.filter(regex="_(lower|upper)$") == 1).any(axis=None):
        yield "An interval can end at exactly 1, the ratio in the models that omit the effect."
    yield _of_classical(frame)
    if cells.study and name == "risk ratio":
        yield "Adjusted risks are standardised over the sample."
    if cells.study and cells.study.numbers:
        yield "A numeric predictor's ratio is for one unit, and any curve in it is adjusted for."
    if cells.study and name != "risk ratio":
        lost = frame["adjusted"].notna() & frame["adjusted_classical"].isna() & ~frame["reference"]
        if names := list(dict.fromkeys(frame.index[lost].get_level_values(1))):
            yield f"No classical estimate exists for {joined(names)}, which only the prior bounds."
    if frame["total"].isna().any():
        yield "A trend is averaged over the sample."
    if frame[_KINDS].isna().any(axis=None):
        yield "A dash marks a comparison that the data do not allow."
    if cells.observations.mechanism:
        yield "Counts are of the answers as they were recorded, and ratios are of the true ones."
    elif cells.latent:
        yield "Nobody's latent class was seen, so it has no counts."
    elif cells.partial:
        yield "Counts are of those who gave both answers, and the ratios use everybody."
    if "predictions" in posterior.idata.children:
        yield "The table is of the sample, and not of the predicted population."
    yield AT_RISK * (question.outcome is None)
    yield from of_counts(cells)


def _of_classical(frame: pd.DataFrame) -> str:
    """A reader will check the ratios against the counts, so say where they are far apart."""
    ours, theirs = frame[_KINDS].to_numpy(), frame[[f"{k}_classical" for k in _KINDS]].to_numpy()
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(abs(np.log(ours / theirs)), posinf=0)
    if not (far := (gaps > _MUCH).any(axis=1).sum()):
        return ""
    row, kind = np.unravel_index(gaps.argmax(), gaps.shape)
    _, predictor, level = frame.index[row]
    return (
        "The prior steadies a ratio that rests on few counts, mostly towards 1. The classical "
        f"estimate differs by over a quarter in {counted(far, 'row')}, most for {predictor} "
        f"{level} ({_KINDS[kind]}: {_decimals(theirs[row, kind])})."
    )
