"""The count, the kind and the exposure of each cell."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Bools, Floats, Ints, entries_of, is_symbolic
from ..errors import Hint, Refusal, counted, unknown
from ..io.spelling import lower_bound, numbers, unflagged, upper_bound
from ..labels import factor_name, positions, text
from ..limits import MAX_TOTAL
from .cells import Kind
from .grid import Grid, RandomOffset
from .tally import Tally

ARGUMENT = {
    Kind.STRUCTURAL: "structural_zeros",
    Kind.UNOBSERVED: "unobserved",
    Kind.CENSORED: "censored",
}
FLAGS = {"true": 1, "yes": 1, "false": 0, "no": 0}
LARGE = 10  # publishers withhold the counts below this


def declared_kinds(tally: Tally, given: Mapping[Kind, object]) -> Ints:
    declared = {kind: _select(tally, cells, ARGUMENT[kind]) for kind, cells in given.items()}
    for one, other in combinations(declared, 2):
        if (both := declared[one] & declared[other]).any():
            raise ValueError(
                f"Both {ARGUMENT[one]}= and {ARGUMENT[other]}= cover cell {tally.first(both)}. "
                "A cell has one kind: take it out of one of them."
            )
    kind = np.full(tally.size, Kind.OBSERVED, dtype=np.int64)
    for each, cells in declared.items():
        kind[cells] = each
    return kind


def count_cells(tally: Tally, kind: Ints) -> tuple[Ints, Ints, list[str]]:
    """Each cell's count and kind, once they are seen to agree, and lines for the account."""
    if tally.rows.counts is None:
        counts = np.bincount(tally.cell, minlength=tally.size).astype(float)
        unknown, notes = np.zeros(tally.size, bool), []
    else:
        entries = _entries(tally, tally.rows.counts.to_numpy(), kind)
        counts = np.bincount(tally.cell, np.fmax(entries, 0), tally.size)
        unknown = np.bincount(tally.cell[np.isnan(entries)], minlength=tally.size) > 0
        notes = _absent(tally, counts, kind)
    if (unbounded := unknown & (kind == Kind.CENSORED)).any():
        notes.append(f"Took censored cell {tally.first(unbounded)} as unobserved: it has no bound.")
        kind = np.where(unbounded, Kind.UNOBSERVED, kind)
    counts[unknown & (kind == Kind.UNOBSERVED)] = 0
    for empty in (Kind.STRUCTURAL, Kind.UNOBSERVED):
        if (wrong := (counts > 0) & (kind == empty)).any():
            raise ValueError(
                f"{ARGUMENT[empty]}= covers cell {tally.first(wrong)}, where the count is "
                f"{counts[wrong.argmax()]:,.0f}. Take it out of {ARGUMENT[empty]}=, or set its "
                "count to 0 to analyse the table without it."
            )
    if not (counts[kind == Kind.OBSERVED].any() or tally.partial):
        raise ValueError(
            f"Every observed count is zero, from cell {tally.name(0)} on, so there is nothing to "
            "analyse. Check the data and counts=."
        )
    if counts.sum() > MAX_TOTAL:
        raise ValueError(
            f"The counts add up to {counts.sum():.4g}, and the limit is {MAX_TOTAL:.0e}. The "
            f"largest is in cell {tally.name(counts.argmax())}. Check that these are counts."
        )
    return counts.astype(np.int64), kind, notes


def log_exposure(tally: Tally, offset: Any, exposure: Any, counts: Ints, possible: Bools) -> Floats:
    """The offset of each possible cell, and 0 elsewhere. Exposures of repeated cells add up."""
    logs = np.zeros(tally.size)
    if offset is None and exposure is None:
        return logs
    if offset is not None and exposure is not None:
        raise ValueError("offset= is the logarithm of exposure=. Pass one of them, not both.")
    argument, given = ("offset", offset) if exposure is None else ("exposure", exposure)
    if is_symbolic(given):
        return logs
    cells, raw = tally.values(given, argument)
    cells, raw = cells[possible[cells]], raw[possible[cells]]
    values, _ = numbers(raw)
    if exposure is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.log(values)
    if (wrong := np.isnan(values) | np.isposinf(values)).any():
        at = wrong.argmax()
        shown = "blank" if pd.isna(raw[at]) else repr(text(raw[at]))
        raise ValueError(
            f"{argument}= is {shown} in cell {tally.name(cells[at])}. It must be a finite number: "
            f"{'the log of the exposure' if exposure is None else '0 or more'}."
            + (tally.rows.why_blank(given) if isinstance(given, str) else "")
        )
    if exposure is None and _unlogged(values, counts[cells]):
        cause = f"offset= is a logarithm, but runs from {values.min():g} to {values.max():g}."
        if isinstance(offset, str):
            raise Refusal(cause, Hint("exposure", offset, "in its place, which takes no logarithm"))
        raise ValueError(f"{cause} Pass it as exposure= instead, which takes no logarithm.")
    logs[possible] = -np.inf
    np.logaddexp.at(logs, cells, values)
    if (wrong := np.isneginf(logs)).any():
        raise Refusal(
            f"{argument}= gives no exposure for cell {tally.first(wrong)}. If something was at "
            "risk there, add the cell with its exposure and a count of 0.",
            Hint("structural_zeros", tally.selections(wrong), "if nothing was"),
        )
    return logs


def random_offset(tally: Tally, offset: Any, exposure: Any, grid: Grid) -> RandomOffset | None:
    """Of a PyMC variable that is shaped as the data, or that broadcasts to the table's shape."""
    argument, given = ("offset", offset) if exposure is None else ("exposure", exposure)
    if not is_symbolic(given):
        return None
    entries = entries_of(given)
    if entries.shape != tally.rows.shape:
        with suppress(ValueError):  # `values` then says which shapes it takes
            entries = np.broadcast_to(entries, [len(found) for found in tally.found.values()])
    where, entries = tally.values(entries, argument)
    kept = np.ix_(*(tally.levels[f].get_indexer(levels) for f, levels in grid.levels.items()))
    place = np.full(tally.shape, -1)
    place[kept] = np.where(grid.possible, np.arange(grid.size), -1).reshape(grid.shape)
    cells = place.ravel()[where]
    if len(lacking := np.setdiff1d(np.flatnonzero(grid.possible), cells)):
        raise ValueError(
            f"{argument}= gives no exposure for cell {grid.name(lacking[0])}. Add its row, or give "
            f"the variable the table's shape, {tally.shape}."
        )
    return RandomOffset(given, exposure is None, entries[cells >= 0], cells[cells >= 0])


def _unlogged(offset: Floats, counts: Ints) -> bool:
    """Whether the offsets give absurd rates, which would be ordinary ones if they were logged."""
    if offset.max() > 50:
        return True
    seen = counts > 0
    if not seen.any() or offset[seen].min() <= 0:
        return False
    spread = np.ptp(np.log(counts[seen]) - offset[seen])
    return bool(spread > max(9, 2 * np.ptp(np.log(counts[seen] / offset[seen]))))


def _entries(tally: Tally, given: np.ndarray, kind: Ints) -> Floats:
    """The rows' counts, each a whole number or NaN. They are checked before they add up."""
    values, marked = numbers(given)
    kinds = kind.astype(np.int8)[tally.cell]
    bounded = marked & (kinds == Kind.CENSORED)
    if ranges := [text(mark) for mark in given[bounded] if lower_bound(mark) > 1]:
        raise ValueError(
            f"The count {ranges[0]!r} has a lower bound, but a censored cell has only an upper "
            "one. Write a count from within the range, and leave that cell out of censored=."
        )
    values[bounded] = [upper_bound(mark) for mark in given[bounded]]
    values[(values < 0) & (kinds != Kind.OBSERVED)] = np.nan  # a code for an unknown count

    if (wrong := np.isnan(values) & (kinds == Kind.OBSERVED)).any():
        at, cells = wrong.argmax(), np.bincount(tally.cell, wrong, tally.size) > 0
        selections = tally.selections(cells)
        hints = [
            Hint("structural_zeros", selections, "if it cannot occur"),
            Hint("unobserved", selections, "if its count is unknown"),
            *tally.rows.skipping(wrong),
        ]
        if not marked[at]:
            cause = f"The count is blank in cell {tally.first(cells)}."
            cause += tally.rows.why_blank(getattr(tally.rows.counts, "name", ""))
        else:
            cause = f"The count {text(given[at])!r} in cell {tally.first(cells)} is not a number."
            if np.isfinite(unflagged(given[at])):
                raise ValueError(f"{cause} Remove its flag, or give the flags their own column.")
            if np.isfinite(upper_bound(given[at])):
                raise Refusal(cause, Hint("censored", selections, "to take it as a bound"))
        raise Refusal(
            f"{cause} Is it zero, structural or unobserved? Write 0 if none were seen.", *hints
        )

    def refuse(wrong: Bools, fault: str, advice: str) -> None:
        if wrong.any():
            value, cell = values[wrong.argmax()], tally.name(tally.cell[wrong.argmax()])
            raise ValueError(f"The count {value:.15g} in cell {cell} is {fault}. {advice}")

    refuse(np.isinf(values), "infinite", "Counts are whole numbers from 0 up.")
    refuse(values < 0, "negative", "If that is a code for an unknown count, see na_values=.")
    refuse(values > MAX_TOTAL, f"over the limit of {MAX_TOTAL:.0e}", "Check that it is a count.")
    whole = np.round(values)
    refuse(
        np.abs(values - whole) > 1e-12 * whole,  # 0.07 * 100 is 7
        "not a whole number",
        "Give the number of individuals, not a proportion or a weighted total. Do not round "
        "survey weights into counts: that misstates how much evidence there is. Pass them as "
        "weights=, with a row for each individual.",
    )
    return whole


def _absent(tally: Tally, counts: Floats, kind: Ints) -> list[str]:
    """Account for the cells that have no row. A file with only large counts may withhold them."""
    listed = np.bincount(tally.cell, minlength=tally.size).reshape(tally.shape) > 0
    absent = ~listed & (kind == Kind.OBSERVED).reshape(tally.shape)
    if not (absent.any() and listed.any()) or tally.rows.paired:
        return []
    note = f"Took {counted(int(absent.sum()), 'cell')} without a row as 0."
    for axis in range(listed.ndim):  # a level that nobody has is no gap
        absent &= listed.any(axis=tuple(set(range(listed.ndim)) - {axis}), keepdims=True)
    seen = counts[(counts > 0) & (kind == Kind.OBSERVED)]
    if tally.rows.file and 0 < 2 * absent.sum() <= len(seen) and seen.min() >= LARGE:
        selections = tally.selections(absent.ravel())
        # Capture lists leave out the cell that all of them miss, and `population_size` says so.
        lists = tally.shape.count(2) == listed.ndim and len({*selections[0].values()}) == 1
        if not (lists and len(selections) == 1):
            raise Refusal(
                f"Cell {tally.first(absent.ravel())} has no row, and every other count is at "
                f"least {seen.min():,.0f}, so a small count may have been withheld. If none were "
                "seen, add its row with a count of 0.",
                Hint("unobserved", selections, "if its count is unknown"),
                Hint("structural_zeros", selections, "if it cannot occur"),
            )
    return [note]


def _select(tally: Tally, given: object, argument: str) -> Bools:
    if given is None:
        return np.zeros(tally.size, dtype=bool)
    if isinstance(given, Mapping):
        given = [given]
    if isinstance(given, list | tuple) and all(isinstance(each, Mapping) for each in given):
        picked = np.zeros(tally.shape, dtype=bool)
        for selection in given:
            picked[np.ix_(*_places(tally, selection, argument))] = True
        return picked.ravel()

    cells, values = tally.values(given, argument)
    if values.dtype.kind in "OU":  # as a file spells them
        values = np.array([FLAGS.get(text(value).lower(), value) for value in values], dtype=object)
    flags, wrong = numbers(values)
    wrong |= ~np.isin(flags, (0, 1)) & ~np.isnan(flags)
    if wrong.any():
        at = wrong.argmax()
        raise ValueError(
            f"{argument}= must be True or False, but is {text(values[at])!r} for cell "
            f"{tally.name(cells[at])}. Pass booleans, or selections such as {_example(tally)}."
        )
    return tally.one_per_cell(cells, (flags == 1).astype(np.int64), argument) == 1


def _places(tally: Tally, selection: Mapping[Any, Any], argument: str) -> list[Ints]:
    """The positions that a selection covers along each factor."""
    if not selection:
        raise ValueError(
            f"An empty selection in {argument}= would cover every cell. "
            f"Name at least one factor, as in {_example(tally)}."
        )
    places = {name: np.arange(len(levels)) for name, levels in tally.levels.items()}
    for factor, chosen in selection.items():
        name = factor_name(factor)
        if name not in tally.levels:
            raise unknown(f"factor in {argument}=", factor, tally.levels)
        labels = list(chosen) if pd.api.types.is_list_like(chosen) else [chosen]
        places[name] = positions(tally.levels[name], labels)
        if (places[name] < 0).any():
            label = labels[places[name].argmin()]
            raise unknown(f"level of {name!r} in {argument}=", label, tally.levels[name])
    return list(places.values())


def _example(tally: Tally) -> dict[str, object]:
    return tally.selections(np.ones(1, bool))[0]
