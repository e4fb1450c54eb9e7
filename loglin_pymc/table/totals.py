"""Keep totals from becoming levels. A total is known by its arithmetic, whatever its name.

A level is compared with its supposed parts in each slice of the other columns. If it were a level
like any other, even one that holds exactly half of the population, Σ (total − sum)² / (total + sum)
would be chi-squared. So the lower tail of that is the chance of agreeing so well by accident.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtr

from ..arrays import Bools, Floats, Ints
from ..errors import Cure, Refusal, counted, listing, unknown
from ..labels import Factor, positions, text
from .rows import Rows, combinations
from .spelling import numbers

SURE = 0.002  # with a smaller chance a level is a total
DOUBTFUL = 0.02  # and with a larger one it is a level
MOST_LEVELS = 1000  # in which to look for subtotals

# A name decides only where the counts are too small for arithmetic, or where they do not add up.
NAME = re.compile(r"((grand|row|column|sub)[ _-]?)?(totals?|sums?)|all|overall", re.IGNORECASE)


@dataclass(frozen=True)
class Total:
    column: str
    levels: tuple[int, ...]  # positions, with -1 for the blank label
    chance: float  # that levels like any other would add up so well
    exact: bool = True  # to within rounding


def without_totals(rows: Rows, given: Any) -> Rows:
    """The rows less those of totals. `given` settles the matter for the columns that it names."""
    stated = _stated(rows, given)
    rows = _removed(rows, stated)
    if rows.counts is None:
        return rows
    settled = {total.column for total in stated}
    while found := list(_Search(rows).totals(settled)):
        exact = [total for total in found if total.exact]
        # Margins on several sides vouch for each other.
        together = len({total.column for total in exact}) == len(exact) > 1
        joint = math.prod(total.chance for total in exact) if together else 1.0
        if sure := [total for total in exact if min(total.chance, joint) < SURE]:
            rows = _removed(rows, sure)
        elif doubts := [total for total in found if min(total.chance, joint) < DOUBTFUL]:
            raise _doubt(rows, doubts[0], given)
        else:
            return rows.noting(
                *(
                    f"Kept {_title(rows, t)}, though its small counts are near the others' sum."
                    for t in exact
                )
            )
    return rows


def _stated(rows: Rows, given: Any) -> list[Total]:
    if not isinstance(given, Mapping | None):
        raise TypeError("totals= maps a column to its totals, as in totals={'sex': 'T'}.")
    columns = {name: name for name in rows.labels} | {new: old for old, new in rows.chosen.items()}
    stated = []
    for name, each in (given or {}).items():
        if text(name) not in columns:
            raise unknown("column in totals=", name, columns)
        levels = rows.labels[columns[text(name)]].levels
        labels = list(each) if pd.api.types.is_list_like(each) else [each]
        places = positions(levels, labels).tolist()
        for label, place in zip(labels, places, strict=True):
            if place < 0 and label != "":
                raise unknown(f"level of {name!r} in totals=", label, levels)
        stated.append(Total(columns[text(name)], tuple(places), 0.0))
    return stated


def _removed(rows: Rows, totals: list[Total]) -> Rows:
    totals = [total for total in totals if total.levels]
    if not totals:
        return rows
    drop = np.any([np.isin(rows.labels[t.column].codes, t.levels) for t in totals], axis=0)
    if drop.all():
        raise ValueError("totals= leaves no data. Name only the levels that add up the others.")
    titles = "; ".join(_title(rows, total) for total in totals)
    labels = dict(rows.labels)
    for total in totals:
        labels[total.column] = labels[total.column].without(_labels(rows, total))
    what = counted(int(drop.sum()), "row" if rows.long else "count")
    return replace(rows, labels=labels).only(~drop).noting(f"Removed {what} of totals: {titles}.")


def _labels(rows: Rows, total: Total) -> list[str]:
    return [text(rows.labels[total.column].levels[i]) if i >= 0 else "" for i in total.levels]


def _title(rows: Rows, total: Total) -> str:
    labels = (repr(label) if label else "the blank label" for label in _labels(rows, total))
    return f"{listing(labels)} of {total.column!r}"


def _doubt(rows: Rows, total: Total, given: Any) -> Refusal:
    how = "adds up the others" if total.exact else "looks like a total, but is not the others' sum"
    return Refusal(
        f"Level {_title(rows, total)} {how}, so it may be a total or a level.",
        Cure("totals", {**(given or {}), total.column: _labels(rows, total)}, "to remove it"),
        Cure("totals", {**(given or {}), total.column: []}, "to keep it"),
    )


class _Search:
    """One pass over the columns. Removing what it finds may reveal more."""

    def __init__(self, rows: Rows) -> None:
        assert rows.counts is not None
        values = numbers(rows.counts.to_numpy())[0]
        self.rows = rows
        self.unknown = ~(np.isfinite(values) & (values >= 0))
        self.counts = np.where(self.unknown, 0.0, values)

    def totals(self, settled: set[str]) -> Iterator[Total]:
        for name, factor in self.rows.labels.items():
            positional = isinstance(factor.levels, pd.RangeIndex) and factor.listed
            if name not in settled and not positional and len(factor.levels):
                for total in self._in_column(name, factor):
                    if name in self._dimensions:
                        yield total

    def _in_column(self, name: str, factor: Factor) -> Iterator[Total]:
        size = len(factor.levels)
        sums = np.roll(np.bincount(factor.codes + 1, self.counts, size + 1), -1)  # blank last
        everyone, top = np.arange(size + 1), int(sums.argmax())
        named = (
            [i for i in range(size) if NAME.fullmatch(text(factor.levels[i]))]
            if size < MOST_LEVELS
            else []
        )
        runs = {}
        if 3 < size < MOST_LEVELS:
            for level, parts in _runs(sums[:size], self._slack):
                if (total := self._compare(name, level, parts)) and total.exact:
                    runs[level] = total
        for level in dict.fromkeys([*named, top]):
            for subtotals in dict.fromkeys([(), tuple(runs.keys() - {level})]):
                parts = np.setdiff1d(everyone, [level, *subtotals])
                if level not in named and (sums[level] < 0.8 * sums[parts].sum() or len(parts) < 2):
                    continue
                total = self._compare(name, level, parts, named=level in named)
                if total and (total.exact or subtotals == tuple(runs.keys() - {level})):
                    chance = total.chance * math.prod(runs[i].chance for i in subtotals)
                    yield replace(total, levels=(*total.levels, *subtotals), chance=chance)
                    return
        for total in runs.values():  # of many runs, some will add up by chance
            if 2 * size * total.chance < DOUBTFUL:
                yield replace(total, chance=2 * size * total.chance)

    def _compare(self, name: str, level: int, parts: Ints, *, named: bool = False) -> Total | None:
        """How well a level agrees with the sum of `parts`, if at all."""
        factor = self.rows.labels[name]
        codes = factor.codes % np.int64(len(factor.levels) + 1)
        own, part = codes == level, np.isin(codes, parts)
        slices = self._slices(name)

        def per_slice(rows: Bools, weights: Floats | None = None) -> np.ndarray:
            return np.bincount(slices, rows if weights is None else rows * weights)

        shared = (per_slice(own) > 0) & (per_slice(part) > 0)
        if not shared.any():  # a grand total, whose other labels are its own
            slices, shared = np.zeros_like(slices), np.array([part.any()])
        total, summed = per_slice(own, self.counts), per_slice(part, self.counts)
        terms, largest = per_slice(part & (self.counts > 0)), np.zeros(len(total))
        np.maximum.at(largest, slices, part * self.counts)
        gap = total - summed
        # A hidden part can only leave the sum short.
        gap = np.where(per_slice(part & self.unknown) > 0, np.minimum(gap, 0), gap)
        known = shared & (per_slice(own & self.unknown) == 0)
        telling = known & (terms > 1) & (per_slice(part & self.unknown) == 0)
        blank = level == len(factor.levels)
        levels = (-1 if blank else level,)
        close = abs(gap) <= np.minimum(self._slack * np.sqrt(terms + 1), 1 + total / 10)
        if named and known.any() and not gap[known].any():
            return Total(name, levels, 0.0)
        if named and known.any() and (total >= largest)[known].all() and len(parts) > 2:
            exact = bool(close[known].all() and total[known].min() >= 30)
            return Total(name, levels, 0.0, exact)
        # Two equal arms and a few strays are no total and its parts.
        if not telling.any() or 4 * abs(gap[known]).sum() >= (summed - largest)[telling].sum():
            return None
        statistic = ((abs(gap) + 0.5) ** 2 / (total + summed + 1))[telling].sum()
        chance = float(chdtr(telling.sum(), statistic)) / (30 if blank else 1)
        if not close[known].all():
            return Total(name, levels, chance, False) if chance < SURE else None
        if telling.sum() > 1 and self._slack > 2 and (abs(gap) <= 0.03 * total)[known].all():
            chance = min(chance, DOUBTFUL / 2)  # coarse rounding hides how well they agree
        return Total(name, levels, chance)

    @cached_property
    def _slack(self) -> float:
        """Twice the unit to which the counts were rounded."""
        whole = np.minimum(self.counts, 2**53).astype(np.int64)
        return 2.0 * max(1, int(np.gcd.reduce(whole[:1000])))

    @cached_property
    def _dimensions(self) -> dict[str, Factor]:
        """The columns that say which cell a row is of, without codes, flags, rates and the like."""
        rows, kept = len(self.counts), dict(self.rows.labels)
        spare = [name for name in kept if name not in self.rows.chosen]
        for name in sorted(spare, key=lambda name: -len(kept[name].levels)):
            others = combinations([kept[n] for n in kept if n != name], rows)
            finer = pd.factorize(others * (len(kept[name].levels) + 1) + kept[name].codes)[0]
            if finer.max() == others.max():
                del kept[name]
        return kept

    def _slices(self, name: str) -> Ints:
        """The combinations of the other dimensions, apart from those nested with this one."""
        factor, rows = self.rows.labels[name], len(self.counts)

        def crossed(other: Factor) -> bool:
            alone = max(combinations([each], rows).max() for each in (factor, other))
            return bool(combinations([factor, other], rows).max() > alone)

        others = [f for n, f in self._dimensions.items() if n != name and crossed(f)]
        return combinations(others, rows)


def _runs(sums: Floats, slack: float) -> Iterator[tuple[int, Ints]]:
    """Levels that are about the sum of several just before or just after them, with those."""
    for level, total in enumerate(sums):
        for side in (np.arange(level + 1, len(sums)), np.arange(level - 1, -1, -1)):
            if len(side) > 1 and total > 0:
                gaps = abs(np.cumsum(sums[side]) - total)
                length = int(gaps.argmin()) + 1
                if 1 < length < len(sums) - 1 and gaps.min() <= min(total / 100, 10 * slack):
                    yield level, side[:length]
