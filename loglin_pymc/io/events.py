"""From events out of a size to two counts: of those who had the event, and of the rest."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ..arrays import Floats
from ..labels import Factor, Order, text
from .request import ARM, EVENT, Request
from .rows import Rows
from .spelling import numbers


def with_events(rows: Rows, request: Request) -> Rows:
    """Each row as two for each of its arms. An arm with neither number is not in that trial."""
    if not request.arms or rows.source is None:
        return rows
    roles, frame = request.among(rows.columns).roles, rows.source.copy(deep=False)
    frame[roles["events 0"]] = rows.counts
    arms = [(roles[f"events {i}"], roles[f"size {i}"]) for i in range(request.arms)]
    arms = arms[-1:] + arms[:-1]  # the last is the control, and the first level is the reference
    counts = np.stack([_split(frame[events], frame[size], rows) for events, size in arms], axis=1)
    row, arm, event = np.indices(counts.shape).reshape(3, -1)
    labels = {name: replace(each, codes=each.codes[row]) for name, each in rows.labels.items()}
    labels[EVENT] = Factor(pd.Index(["no", "yes"]), event, True, Order.KNOWN)
    if len(arms) > 1:
        labels[ARM] = Factor(pd.Index(_arm_names([events for events, _ in arms])), arm, True)
    rows = replace(rows, labels=labels, counts=pd.Series(counts.ravel()), places=row, paired=True)
    return rows.noting(*(f"Took {events!r} as events out of {size!r}." for events, size in arms))


def _split(events: pd.Series, size: pd.Series, rows: Rows) -> Floats:
    values = [numbers(column.to_numpy()) for column in (events, size)]
    (some, _), (whole, _) = values
    absent = np.isnan(some) & ~(whole > 0) & ~values[0][1] & ~values[1][1]
    for column, (found, _) in zip((events, size), values, strict=True):
        if (
            wrong := ~absent & ~(np.isfinite(found) & (found >= 0) & (found == found.round()))
        ).any():
            given = column.iloc[wrong.argmax()]
            raise ValueError(
                f"Column {column.name!r} is {'blank' if pd.isna(given) else repr(text(given))} in "
                f"{rows.name(wrong)}, and out_of= needs whole numbers from 0 up. Correct it, or "
                f"leave both numbers blank.{rows.why_blank(column.name)} For person-time, pass "
                "exposure= in place of out_of=."
            )
    if (wrong := some > whole).any():
        raise ValueError(
            f"{events.name!r} is more than {size.name!r} in {rows.name(wrong)}. counts= names the "
            "events, and out_of= how many could have had one."
        )
    return np.where(absent[:, None], 0, np.column_stack([whole - some, some]))


def _arm_names(columns: list[str]) -> list[str]:
    """The columns' names without the words that they all have: deaths_drug is the arm "drug"."""
    words = [re.split(r"[\W_]+", column) for column in columns]
    shared = set(words[0]).intersection(*words)
    names = [" ".join(word for word in each if word not in shared) for each in words]
    usable = all(name and not name.isdigit() for name in names) and len(set(names)) == len(names)
    return names if usable and shared else columns
