"""Each factor's symmetry, and the checks on levels that are taken as points of a scale."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Bools, Floats
from ..errors import Hint, Refusal, listing, unknown
from ..io.codes import CODE
from ..io.names import find
from ..io.rows import Rows
from ..io.spelling import UNKNOWN, number, numbers
from ..labels import Factor, Order, factor_name, means_no_answer, text
from ..terms.levels import Cyclic, Ordinal
from ..terms.symmetry import Levels, Symmetry, scores

type Symmetries = dict[tuple[str, ...], Symmetry]

HEAP = 5  # more individuals than a thinning tail leaves beyond a gap


def check_symmetry(symmetry: Any, factors: list[str]) -> Symmetries:
    if isinstance(symmetry, Symmetry) and symmetry.n_factors == 1:
        symmetry = dict.fromkeys(factors, symmetry)
    if not isinstance(symmetry, Mapping | None):
        raise TypeError("symmetry= takes a mapping, as in symmetry={'month': ll.Cyclic(months)}.")
    declared = {}
    for key, value in (symmetry or {}).items():
        names = tuple(map(factor_name, key if isinstance(key, tuple) else [key]))
        if not isinstance(value, Symmetry):
            raise TypeError(
                f"symmetry= gives {value!r} for {key!r}. Use ll.Nominal(), ll.Ordinal(levels), "
                "ll.Cyclic(levels), ll.Square() or ll.Permutations(generators)."
            )
        if value.n_factors not in (None, len(names)):
            raise ValueError(
                f"symmetry= declares {type(value).__name__} on {key!r}, but it acts on "
                f"{value.n_factors} factor(s). Name several as a tuple: ('right', 'left')."
            )
        names = tuple(find(name, factors) for name in names)
        for name in set(names).difference(factors):
            raise unknown("factor in symmetry=", name, factors)
        declared[names] = value
    named = [factor for key in declared for factor in key]
    if twice := sorted({factor for factor in named if named.count(factor) > 1}):
        raise ValueError(f"symmetry= names {listing(twice)} twice. A factor has one symmetry.")
    return declared


def arrange(declared: Symmetries, rows: Rows) -> Levels:
    """The levels as the symmetries order them. Also completes `declared`, and pins it to them."""
    named = {name for key in declared for name in key}
    for name, factor in rows.labels.items():  # two levels are the same in either symmetry
        if factor.order == Order.ORDINAL and len(factor.levels) > 2 and name not in named:
            declared[(name,)] = Ordinal()
    _refuse_missing_on_scales(declared, rows)
    ordered = frozenset(name for name, factor in rows.labels.items() if factor.order)
    arranged = {name: factor.levels for name, factor in rows.labels.items()}
    for key, symmetry in declared.items():
        if isinstance(symmetry, Ordinal) and symmetry.levels is None:
            symmetry = replace(symmetry, levels=_scores_of_codes(rows.labels[key[0]]))
        own = symmetry.arrange({name: arranged[name] for name in key}, ordered)
        declared[key] = symmetry.pinned(own)
        arranged |= own
    return arranged


def scales(
    declared: Symmetries, factors: Mapping[str, Factor], levels: Levels
) -> dict[str, Floats]:
    """The scores of each factor that has an order: NaN where its codes leave them in doubt."""
    given = {name: getattr(each, "levels", None) for key, each in declared.items() for name in key}
    found = {}
    for name, own in levels.items():
        if given.get(name) is not None:
            found[name] = scores(own, given[name])
        elif len(own) < 3 or (factor := factors[name]).order:
            found[name] = np.arange(len(own), dtype=float)
            if len(own) > 2 and not _evenly_spaced(own, factor):
                found[name] *= np.nan
    return found


def _evenly_spaced(levels: pd.Index, factor: Factor) -> bool:
    codes = np.array([number(factor.stored.get(level, level)) for level in levels[:1000]])
    if factor.unanswered or means_no_answer(levels[0]) or means_no_answer(levels[-1]):
        return False
    even = np.allclose(np.diff(codes, 2), 0) and not stray_numbers(np.sort(codes), 0 * codes).any()
    return bool(even or not np.isfinite(codes).all())


def _scores_of_codes(factor: Factor) -> dict[str, float] | None:
    """Where only some codes have labels, as the ends of a scale do, the codes are the scores."""
    bare = any(label == text(code) for label, code in factor.stored.items())
    scores = {label: number(factor.stored.get(label)) for label in factor.levels} if bare else {}
    return scores if len(scores) > 1 and np.isfinite(list(scores.values())).all() else None


def _refuse_missing_on_scales(declared: Symmetries, rows: Rows) -> None:
    doubtful, columns = {}, {new: old for old, new in rows.chosen.items()}
    for key, symmetry in declared.items():
        listed = getattr(symmetry, "levels", None) is not None
        for name in key if listed or isinstance(symmetry, Ordinal | Cyclic) else ():
            if unanswered := rows.labels[name].unanswered:
                raise Refusal(
                    f"missing='level' would put {listing(map(repr, unanswered))} on the scale of "
                    f"{name!r}, where a missing answer has no place. To keep it, give up the order "
                    f"with symmetry={{{name!r}: ll.Nominal()}}.",
                    Hint("missing", "drop", "to leave such rows out"),
                    Hint("missing", "at_random", "to use the answers that they have"),
                )
            settled = listed or rows.blanked.get(columns[name]) == []
            if not settled and (strays := off_scale(rows.labels[name], rows.counts)):
                doubtful[columns[name]] = strays
    if doubtful:
        shown = "; ".join(f"{listing(codes, 12)} in {name!r}" for name, codes in doubtful.items())
        more = {name: [*rows.blanked.get(name, ()), *codes] for name, codes in doubtful.items()}
        none = Hint("na_values", {**rows.blanked, **{name: [] for name in more}}, "if none is")
        raise Refusal(
            f"These look like codes for a missing answer, and would be points of a scale: {shown}. "
            "To keep any, declare ll.Nominal() or ll.Ordinal(levels) in symmetry=.",
            Hint("na_values", {**rows.blanked, **more}, "if they are such codes"),
            *[none] * rows.blanked.keys().isdisjoint(more),
        )


def off_scale(factor: Factor, counts: pd.Series | None) -> list[Any]:
    """The stored values of an ordered factor that look like codes for a missing answer."""
    codes = [factor.stored.get(level, level) for level in factor.levels.tolist()]
    values, stray = np.array([*map(number, codes)]), np.zeros(len(codes), bool)
    if factor.order and np.isfinite(values).all():
        weights = None if counts is None else np.nan_to_num(numbers(counts.to_numpy())[0])
        units = np.bincount(factor.codes + 1, weights, len(codes) + 1)[1:].astype(float)
        order = values.argsort()
        stray[order] = stray_numbers(values[order], units[order] + HEAP * bool(factor.stored))
    for end in (range(len(codes)), range(len(codes))[::-1]) if factor.order else ():
        for i in end:  # in the middle, "Not sure" is a step like any other
            label = text(factor.levels[i])
            if not (stray[i] or means_no_answer(label) or label.lower() in UNKNOWN):
                break
            stray[i] = True
    whole = [int(code) if isinstance(code, float) and code.is_integer() else code for code in codes]
    return [code for code, flagged in zip(whole, stray, strict=True) if flagged]


def stray_numbers(values: Floats, units: Floats, signed: bool = False) -> Bools:
    """Of some rising numbers, those beyond a gap, and a few below zero unless they are `signed`."""
    stray = np.zeros(len(values), bool)
    if np.array_equal(values, -values[::-1]) and abs(values).max(initial=0) < 9:
        return stray
    for side in (1, -1, 1):  # a code at one end may hide those at the other
        at = np.flatnonzero(~stray)[::side]
        stray[at[_tail(values[at], units[at]) :]] = True
    rest = values[~stray]
    below = rest[rest < 0]
    if not signed and 0 < len(below) < min(10, len(rest) - 1) and not (below % 1).any():
        balanced = np.array_equal(rest, -rest[::-1])
        through_zero = 0 in rest and -below[0] >= 0.6 * rest[-1]
        stray |= (values < 0) & (not (balanced or through_zero))
    return stray


def _tail(values: Floats, units: Floats) -> int:
    """Where the last few values leave the others, if they do."""
    for at in range(max(2, len(values) - 9), len(values)):
        steps, gap = abs(np.diff(values[:at])), abs(values[at] - values[at - 1])
        rising = values[at] > values[0]
        coded = all(CODE.fullmatch(text(v)) and (v > 0) == rising for v in values[at:])
        heaped = units[at:].max() >= HEAP or (gap > 3 * steps.max() and units[at - 1] >= 2 * HEAP)
        if values[at] < 0 < values[at - 1] and at > 3:  # as -9 is among ages
            apart = gap > 2 * steps.max()
        elif abs(values[at]) < 10:  # 1, 2, 4, 8 are doses
            apart = (steps == 1).all() and gap > 1 and heaped
        else:
            apart = gap > steps.sum() or (gap > 1.5 * steps.max() and heaped)
        even = at > 2 and not np.ptp(steps)
        far = gap > 4 * steps.sum() if even else at > 4 and gap > 10 * steps.sum()
        if (coded and apart) or (far and at >= len(values) - 3):
            return at
    return len(values)
