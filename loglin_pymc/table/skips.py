"""Questions that some were not asked. Their blanks are a level, and not answers to estimate."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Bools, Floats
from ..errors import Hint, Refusal, counted, listing, unknown
from ..io.rows import Rows
from ..labels import NOT_ASKED, Factor, factor_name, positions, settle, text

type Selection = dict[str, list[Any]]  # some levels of each of some factors
type Skips = dict[str, list[Selection]]  # for each question, the selections that are not asked it

_CHANCE = 1e-6  # of so many blanks together, below which they look like a skip
_INDICATOR = re.compile(
    r"answered|(has|gave|no)[ _]?answer|responded|missing|blank|(?<![a-z])is_?na(?![a-z])",
    re.IGNORECASE,
)


def with_skips(rows: Rows, skipped: Any) -> tuple[Rows, Skips]:
    """The rows with the level `NOT_ASKED`, and what `skipped=` says, checked."""
    skips, labels = _checked(skipped, rows.labels), dict(rows.labels)
    needs = {name: {f for each in skips[name] for f in each} for name in skips}
    try:
        order = [name for name in TopologicalSorter(needs).static_order() if name in skips]
    except CycleError as error:
        circle = listing(dict.fromkeys(error.args[1]))
        raise ValueError(
            f"In skipped=, {circle} would decide whether it is asked itself."
        ) from None
    for name in order:
        factor = settle(name, labels[name], sort_text=rows.counts is None)
        blank, answered = factor.codes < 0, (factor.codes >= 0) & (_units(rows) != 0)
        for each in skips[name]:  # whoever skipped the question that leads to it skipped it too
            (lead, levels), *others = each.items()
            unasked = _selected(labels, [{lead: [NOT_ASKED]}]) if lead in skips else blank & False
            if not others and unasked.any() and not (unasked & answered).any():
                levels.append(NOT_ASKED)
        unasked = _selected(labels, skips[name])
        if (unasked & answered).any():
            raise ValueError(
                f"By skipped=, {name!r} was not asked in {rows.name(unasked & answered)}, where it "
                "has an answer. Correct skipped= or the row, or list that answer in na_values=."
            )
        merged, levels = pd.factorize(pd.Index([*map(text, factor.levels), NOT_ASKED]))
        codes = np.where(blank, np.where(unasked, merged[-1], -1), merged[factor.codes])
        labels[name] = Factor(levels, codes, True)
        units = counted(int(_units(rows)[unasked].sum()), "unit")
        rows = rows.noting(f"Gave {name!r} the level {NOT_ASKED} for {units}, as skipped= says.")
    return replace(rows, labels=labels), skips


def ruled_out(skips: Skips, levels: dict[str, pd.Index]) -> Bools:
    """The cells that have an answer which was not asked for, or the reverse."""
    codes = np.indices([len(each) for each in levels.values()], sparse=True)
    cells = {name: Factor(levels[name], own) for name, own in zip(levels, codes, strict=True)}
    wrong = np.zeros(np.broadcast_shapes(*(own.shape for own in codes)), bool)
    for name, selections in skips.items():
        wrong |= _selected(cells, selections) != _selected(cells, [{name: [NOT_ASKED]}])
    return wrong.ravel()


def _is_indicator(name: str, levels: pd.Index) -> bool:
    """Whether a factor's name or labels say that it records who answered. That is no skip."""
    return len(levels) == 2 and bool(_INDICATOR.search(" ".join([name, *map(text, levels)])))


def _suspected(rows: Rows) -> dict[str, dict[str, Any]]:
    """For each question, any levels of one other at which it is always blank, beyond chance."""
    found, units = {}, _units(rows)
    for name, question in rows.labels.items():
        blanks, most = units * (question.codes < 0), 0.0
        for lead, factor in rows.labels.items() if blanks.any() else ():
            every, lacking = (
                np.bincount(factor.codes + 1, each, len(factor.levels) + 1)[1:]
                for each in (units, blanks)
            )
            silent = (every > 0) & (lacking == every)
            rate = (lacking[~silent].sum() + 1) / (every[~silent].sum() + 2)
            silent &= every * math.log(rate) < math.log(0.01)
            size, asked = every[silent].sum(), (lacking < every).any()
            marks = _is_indicator(lead, factor.levels)
            if asked and size > max(most, 9) and rate**size < _CHANCE and not marks:
                levels, most = factor.levels[silent].tolist(), size
                found[name] = {lead: levels if len(levels) > 1 else levels[0]}
    return found


def skip_hints(rows: Rows) -> list[Hint]:
    found = _suspected(rows)
    return [Hint("skipped", found, "if those were not asked")] if found else []


def refuse_skips(rows: Rows) -> None:
    """Estimating the answers of those who were never asked would describe nobody."""
    for hint in skip_hints(rows):
        places = [
            f"{name!r} where {lead} is {levels!r}"
            for name, each in hint.value.items()
            for lead, levels in each.items()
        ]
        raise Refusal(
            f"Nobody answered {listing(places)}, which looks like a skipped question.",
            hint,
            Hint("skipped", {}, "if they were, and you want to estimate their answers"),
        )


def _units(rows: Rows) -> Floats:
    """Roughly, as the counts are checked later."""
    if rows.counts is None:
        return np.ones(len(rows.places))
    return np.nan_to_num(np.array(pd.to_numeric(rows.counts, errors="coerce"), float), posinf=0)


def _selected(labels: Mapping[str, Factor], selections: list[Selection]) -> Any:
    found: Any = False
    for selection in selections:
        fits: Any = True
        for name, chosen in selection.items():
            if (at := positions(labels[name].levels, chosen)).min() < 0:
                raise unknown(
                    f"level of {name} in skipped=", chosen[at.argmin()], labels[name].levels
                )
            fits = fits & np.isin(labels[name].codes, at)
        found = found | fits
    return found


def _checked(skipped: Any, labels: Mapping[str, Factor]) -> Skips:
    form = TypeError(
        "skipped= says who was not asked a question, as in {'daily': {'drives': 'no'}}."
    )
    if not isinstance(skipped, Mapping):
        raise form
    skips: Skips = {}
    for question, given in skipped.items():
        selections = given if isinstance(given, list | tuple) else [given]
        if not selections or not all(isinstance(each, Mapping) and each for each in selections):
            raise form
        skips[factor_name(question)] = [
            {
                factor_name(f): list(v) if pd.api.types.is_list_like(v) else [v]
                for f, v in each.items()
            }
            for each in selections
        ]
        if not all(levels for each in skips[factor_name(question)] for levels in each.values()):
            raise form
        for name in [question, *(name for each in selections for name in each)]:
            if factor_name(name) not in labels:
                raise unknown("factor in skipped=", name, labels)
    return skips
