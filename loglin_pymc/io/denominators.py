"""Tell columns of events and sizes from the columns of a cross-table, or ask."""

import re
from collections.abc import Iterator
from os.path import commonprefix

import numpy as np
import pandas as pd

from ..errors import Hint, Refusal, listing
from ..labels import text
from .request import Request
from .spelling import numbers

SIZE_NAME = re.compile(
    r"(?<![a-z])(n|totals?|trials|size|pop(n|ulations?)?|person.?(years?|yrs?|months?|days?|time)"
    r"|p.?y(ea)?rs?|py|at.?risk|exposures?|denom(inator)?)(?![a-z/])",
    re.IGNORECASE,
)
LEVEL_NAME = re.compile(r"y|yes|no|true|false|\W*\d.*", re.IGNORECASE)


def refuse_denominators(block: pd.DataFrame, request: Request, *, by_name: bool) -> None:
    """Refuse columns that pair up, so that one of each pair could be the other's denominator.

    Two levels often do, so where the user has said what the columns are, it goes `by_name` too.
    """
    if request.arms is False or block.shape[1] > 30:
        return
    block = block.head(1000)
    if request.counts and not any(SIZE_NAME.search(text(name)) for name in block.columns):
        block, by_name = _beside_counts(block, request.counts), False
    columns = {text(name): numbers(column.to_numpy())[0] for name, column in block.items()}
    columns = {n: each for n, each in columns.items() if _could_count(each, n)}

    def fits(events: list[str], sizes: list[str]) -> bool:
        return not any((columns[a] > columns[b]).any() for a, b in zip(events, sizes, strict=True))

    found = [pair for pair in _pairings(list(columns)) if fits(*pair)]
    alike = [pair for pair in found if _named_alike(*pair) and 2 * len(pair[0]) == len(columns)]
    whole = np.nansum(list(columns.values()), axis=0)
    margin = len(columns) > 2 and any(np.allclose(2 * c, whole, 0.03, 2) for c in columns.values())
    if margin and not alike:
        return
    named = [
        (events, sizes)
        for events, sizes in found
        if all(map(SIZE_NAME.search, sizes))
        and not any(SIZE_NAME.search(name) or LEVEL_NAME.fullmatch(name) for name in events)
        and request.counts in (None, *events)
    ]
    plain = by_name or any(map(LEVEL_NAME.fullmatch, columns))
    found = (
        named
        or alike * (not request.counts)
        or [pair for pair in found if not plain and len(pair[0]) > (len(columns) > 2)]
    )
    if not found:
        return
    (events, sizes), *rivals = (pair for pair in found if len(pair[0]) == len(found[0][0]))
    pair = (events, sizes) if len(events) > 1 else (events[0], sizes[0])
    hints = [Hint(("counts", "out_of"), pair, "for events out of so many")]
    hints += [Hint(("counts", "exposure"), pair, "for rates")] * (len(events) == 1)
    raise Refusal(
        f"{listing(map(repr, events))} may be counted out of {listing(map(repr, sizes))}, and then "
        "this is no cross-table, and takes no across=."
        + " They pair up in several ways: list the events in counts= and the sizes in out_of=."
        * bool(rivals),
        *([] if rivals else hints),
        Hint("out_of", False, "if no column is a denominator"),
    )


def _beside_counts(frame: pd.DataFrame, count: str) -> pd.DataFrame:
    """The counts, and a column of larger numbers that tells no two rows apart, if there is one."""
    counts = numbers(frame[count].to_numpy())[0]
    for name in frame.columns.drop(count).drop_duplicates(keep=False):
        values, others = numbers(frame[name].to_numpy())[0], frame.drop(columns=[name, count])
        varied = len(set(values)) > max(len(frame) / 2, 1) and (values >= counts).all()
        if varied and not others.empty and not others.astype(str).duplicated().any():
            return frame[[count, name]]
    return frame[[count]]


def _named_alike(events: list[str], sizes: list[str]) -> bool:
    """Whether the names of several arms differ in one way, as Ee does from Ne, and Ec from Nc."""
    differences = set()
    for pair in zip(events, sizes, strict=True):
        both_ways = pair, [name[::-1] for name in pair]
        start, end = map(len, map(commonprefix, both_ways))
        differences.add(tuple(name[start : len(name) - end] for name in pair))
    words = [*events, *sizes, *(word for each in differences for word in each)]
    return len(events) > 1 and len(differences) == 1 and not any(map(LEVEL_NAME.fullmatch, words))


def _could_count(values: np.ndarray, name: str) -> bool:
    """Whether a column has numbers, and they are not the years of the studies."""
    known = values[np.isfinite(values)]
    years = ((known >= 1900) & (known <= 2100)).all() and not SIZE_NAME.search(name)
    return 2 * len(known) > len(values) and not years


def _pairings(names: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Events and sizes among neighbouring columns, in turns or in halves, with most arms first."""
    for arms in range(len(names) // 2, 0, -1):
        for start in range(len(names) - 2 * arms + 1):
            run = names[start : start + 2 * arms]
            for one, other in [(run[::2], run[1::2]), (run[:arms], run[arms:])][: min(arms, 2)]:
                yield from [(one, other), (other, one)]
