"""Keep totals from becoming levels. One that only its arithmetic betrays is asked about.

A level is compared with its supposed parts in each slice of the other columns. If it were a level
like any other, even one that holds exactly half of the population, Σ (total − sum)² / (total + sum)
would be chi-squared. So the lower tail of that is the chance of agreeing so well by accident.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtr

from ..arrays import Floats, Ints
from ..errors import Hint, Refusal, counted, listing, unknown
from ..labels import Factor, positions, text
from .rows import Rows, combinations
from .spelling import numbers

CLEAR = 0.002  # a smaller chance is asked about even if the sum is not exact
DOUBTFUL = 0.02  # and with a larger one a level is a level
MOST_LEVELS = 1000  # in which to look for subtotals
NAME = re.compile(
    r"((grand|row|column|col|sub)[ _-]?)?(totals?|sums?)|all|overall|margin"
    r"|totale|totaal|gesamt|insgesamt|summe|suma|ensemble",
    re.IGNORECASE,
)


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
    search, proposed, doubts = rows, dict(given or {}), dict[str, Total]()
    while found := list(_Search(search).totals(settled)):
        exact = [total for total in found if total.exact]
        # Margins on several sides vouch for each other.
        together = len({total.column for total in exact}) == len(exact) > 1
        joint = math.prod(total.chance for total in exact) if together else 1.0
        likely = [total for total in found if min(total.chance, joint) < DOUBTFUL]
        if not likely:
            break
        named = [total for total in likely if total.exact and _is_named(search, total)]
        likely = named or [total for total in likely if total.exact] or likely[:1]
        for total in likely:
            labels = [*proposed.get(total.column, ()), *_labels(search, total)]
            proposed[total.column] = list(dict.fromkeys(labels))
        doubts |= {_title(search, total): total for total in likely if not named}
        search = _removed(search, likely)
    if doubts:
        exactly = all(total.exact for total in doubts.values())
        how = "adds up others" if exactly else "looks like a total, but is not the others' sum"
        kept = {
            total.column: list(filter(NAME.fullmatch, proposed[total.column])) * exactly
            for total in doubts.values()
        }
        raise Refusal(
            f"Level {'; '.join(doubts)} {how}, so it may be a total or a level.",
            Hint("totals", proposed, "to remove it"),
            Hint("totals", {**(given or {}), **kept}, "to keep it"),
        )
    near = "Kept {}, though its small counts are near the others' sum."
    return search.noting(*(near.format(_title(search, total)) for total in found if total.exact))


def _is_named(rows: Rows, total: Total) -> bool:
    """Whether its label says so too, or it has none. Arithmetic alone never deletes a level."""
    blank = total.chance < CLEAR
    return all(NAME.fullmatch(label) if label else blank for label in _labels(rows, total))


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
        labels[total.column] = labels[total.column].without(
            labels[total.column].levels.map(text).isin(_labels(rows, total))
        )
    what = counted(int(drop.sum()), "row" if rows.long else "count")
    return replace(rows, labels=labels).only(~drop).noting(f"Removed {what} of totals: {titles}.")


def _labels(rows: Rows, total: Total) -> list[str]:
    return [text(rows.labels[total.column].levels[i]) if i >= 0 else "" for i in total.levels]


def _title(rows: Rows, total: Total) -> str:
    labels = (repr(label) if label else "the blank label" for label in _labels(rows, total))
    return f"{listing(labels)} of {total.column!r}"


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
            if name not in settled and not factor.positional and len(factor.levels):
                for total in self._in_column(name, factor):
                    if name in self._dimensions:
                        yield total

    def _in_column(self, name: str, factor: Factor) -> Iterator[Total]:
        size = len(factor.levels)
        sums = np.roll(np.bincount(factor.codes + 1, self.counts, size + 1), -1)  # blank last
        few = factor.levels[:MOST_LEVELS]
        named = [i for i, level in enumerate(few) if NAME.fullmatch(text(level))]
        runs = {}
        for level, parts in _runs(sums[:size], self._slack) if 3 < size < MOST_LEVELS else ():
            if (total := self._compare(name, [level], parts)) and total.exact:
                runs[level] = total.chance
        for level in dict.fromkeys([*named, int(sums.argmax())]):
            inner = [each for each in runs if each != level]
            for subtotals in [[], inner] if inner else [[]]:
                parts = np.setdiff1d(np.arange(size + 1), [level, *subtotals])
                if level not in named and (sums[level] < 0.8 * sums[parts].sum() or len(parts) < 2):
                    continue
                total = self._compare(name, [level], parts, named=level in named)
                if total and (total.exact or subtotals == inner):
                    chance = total.chance * math.prod(runs[i] for i in subtotals)
                    yield replace(total, levels=(*total.levels, *subtotals), chance=chance)
                    return
        # Of many runs some will add up by chance, but not so many that they hold half the count.
        covering = len(runs) > 1 and abs(2 * sums[list(runs)].sum() / sums.sum() - 1) < 0.01
        for levels in [list(runs)] if covering else [[level] for level in runs]:
            if (chance := 2 * size * math.prod(runs[i] for i in levels)) < DOUBTFUL:
                yield Total(name, tuple(levels), chance)
        if len(self.counts) < 20 * MOST_LEVELS and size > 3 and name in self._dimensions:
            yield from self._of_each_slice(name, factor)

    def _of_each_slice(self, name: str, factor: Factor) -> Iterator[Total]:
        """Totals with a label of their own in each slice, such as "North, all" and "South, all"."""
        slices = combinations(
            [f for n, f in self._dimensions.items() if n != name], len(self.counts)
        )
        tops = pd.Series(self.counts).groupby(slices).idxmax().to_numpy()
        levels = np.unique(factor.codes[tops])
        if len(levels) > 1 and levels[0] >= 0 and np.isin(factor.codes, levels).sum() == len(tops):
            parts = np.setdiff1d(np.arange(len(factor.levels) + 1), levels)
            if total := self._compare(name, levels.tolist(), parts, slices):
                yield total

    def _compare(
        self,
        name: str,
        levels: list[int],
        parts: Ints,
        slices: Ints | None = None,
        *,
        named: bool = False,
    ) -> Total | None:
        """How well `levels` agree with the sum of `parts`, if at all. The blank label is last."""
        factor = self.rows.labels[name]
        codes = factor.codes % np.int64(len(factor.levels) + 1)
        own, part = np.isin(codes, levels), np.isin(codes, parts)
        slices = self._slices(name) if slices is None else slices
        per_slice = partial(np.bincount, slices)
        shared = (per_slice(own) > 0) & (per_slice(part) > 0)
        if not shared.any():  # a grand total, whose other labels are its own
            slices, shared = np.zeros_like(slices), np.array([part.any()])
            per_slice = partial(np.bincount, slices)
        total, summed = per_slice(own * self.counts), per_slice(part * self.counts)
        terms, largest = per_slice(part & (self.counts > 0)), np.zeros(len(total))
        np.maximum.at(largest, slices, part * self.counts)
        hidden, known = (
            per_slice(part & self.unknown) > 0,
            shared & ~(per_slice(own & self.unknown) > 0),
        )
        gap = np.where(hidden, np.minimum(total - summed, 0), total - summed)  # it may fall short
        telling = known & (terms >= 2 * per_slice(own)) & ~hidden
        close = (abs(gap) <= np.minimum(self._slack * np.sqrt(terms + 1), 1 + total / 10))[
            known
        ].all()
        off = (abs(gap) / np.maximum(total, 1))[known].max(initial=0)
        blank = levels == [len(factor.levels)]
        found = partial(Total, name, (-1,) if blank else tuple(levels))
        if named and known.any():
            plainly = off < 0.25 or "tot" in text(factor.levels[levels[0]]).lower()
            if not off or (plainly and (total >= largest)[known].all() and len(parts) > 2):
                return found(0.0, bool(close and off < 0.05))
        # Two equal arms and a few strays are no total and its parts.
        if not telling.any() or 4 * abs(gap[known]).sum() >= (summed - largest)[telling].sum():
            return None
        statistic = ((abs(gap) + 0.5) ** 2 / (total + summed + 1))[telling].sum()
        chance = float(chdtr(telling.sum(), statistic))
        if close:  # a blank label, or one of many, seldom holds half of the population
            chance /= 30 if blank else min(int(terms[telling].min()) - 1, 3) ** 2
        # Coarse rounding hides how well they agree, and so does a small part that is not shown.
        rounded = close and self._slack > 2 and telling.sum() > 1
        if off <= 0.03 and (rounded or (telling.sum() > 2 and (gap[known] >= 0).all())):
            return found(min(chance, DOUBTFUL / 2), bool(close))
        return found(chance, bool(close)) if close or chance < CLEAR else None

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
    """Levels that are about the sum of some just before or just after them, with those."""
    for level, total in enumerate(sums):
        for side in (np.arange(level + 1, len(sums)), np.arange(level - 1, -1, -1)):
            if len(side) and total > 0:
                gaps = abs(np.cumsum(sums[side]) - total)
                length = int(gaps.argmin()) + 1
                if length < len(sums) - 1 and gaps.min() <= min(total / 100, 10 * slack):
                    yield level, side[:length]
