"""From `covariates=` to a number or a label for each cell."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Bools, Floats, Ints
from ..errors import Hint, Refusal, counted, listing
from ..io.names import find
from ..io.request import COVARIATE
from ..io.spelling import numbers
from ..labels import RESERVED_MARKS, encode, settle, text
from ..terms.covariates import of_labels, of_numbers
from ..terms.term import Extra
from .cells import Cells
from .scales import stray_numbers
from .tally import Tally


def named_covariates(covariates: Any) -> dict[str, Any]:
    """What each covariate's values are, or the column that holds them."""
    if covariates is None or isinstance(covariates, Mapping):
        return {text(name): given for name, given in (covariates or {}).items()}
    names = [covariates] if isinstance(covariates, str) else covariates
    if not isinstance(names, list | tuple | pd.Index) or not all(isinstance(n, str) for n in names):
        raise TypeError(
            "covariates= takes the names of columns, or a mapping from a name to a value for "
            "each cell, as in covariates={'distance': values}."
        )
    return {text(name): name for name in names}


def covariate_columns(covariates: Any) -> dict[str, str]:
    named = named_covariates(covariates).items()
    return {COVARIATE + name: text(given) for name, given in named if isinstance(given, str)}


def read_covariates(tally: Tally, covariates: Any, cells: Cells) -> tuple[list[Extra], list[str]]:
    """The covariates over the levels that `cells` kept, and an account of them."""
    if covariates is None:
        return [], []
    kept = np.ix_(*(tally.levels[f].get_indexer(levels) for f, levels in cells.levels.items()))
    needed = np.zeros(tally.shape, bool)
    needed[kept] = cells.possible.reshape(cells.shape)
    found, notes = [], []
    for name, given in named_covariates(covariates).items():
        if name in ("", "1") or RESERVED_MARKS.search(name) or name in tally.levels:
            raise ValueError(
                f"A covariate cannot be called {name!r}: it needs a name that no factor has, "
                "without / : or `. Give it one with covariates={name: column}."
            )
        argument = f"covariates[{name!r}]"
        where, codes, levels = _coded(tally, given, argument, needed)
        known = codes >= 0
        codes = tally.one_per_cell(where[known], codes[known], argument).reshape(tally.shape)
        if (lacking := needed & (codes < 0)).any():
            notes.append(f"Filled in {name!r} for {counted(int(lacking.sum()), 'cell')}.")
        codes = _completed(codes)
        if (lacking := needed & (codes < 0)).any():
            raise ValueError(
                f"The covariate {name!r} has no value for cell {tally.first(lacking.ravel())}. "
                "Every cell that can occur needs one, even if its count is 0: add its row, or "
                "pass an array shaped like the table."
            )
        found.append(_covariate(name, codes[kept], needed[kept], levels, cells.factors))
        kind = "a number" if levels.dtype.kind == "f" else f"the labels {listing(levels)}"
        notes.append(f"Took the covariate {name!r} as {kind}.")
    return found, notes


def _coded(tally: Tally, given: Any, argument: str, needed: Bools) -> tuple[Ints, Ints, pd.Index]:
    """Cells, and the position of each one's value among the floats or the labels, or -1."""
    where, values = tally.values(given, argument)
    column, rows = pd.Series(values, name=argument), tally.rows
    if isinstance(given, str) and rows.source is not None:
        given = rows.source[find(text(given), rows.columns)]
        if (blank := (encode(argument, column).codes < 0) & needed.ravel()[where]).any():
            raise ValueError(
                f"The covariate {given.name!r} is blank in {rows.name(blank)}. Fill it in, or "
                f"remove the row.{rows.why_blank(given.name)}"
            )
    if isinstance(listed := getattr(given, "dtype", None), pd.CategoricalDtype):
        return where, listed.categories.get_indexer(column), listed.categories.map(text)
    parsed, words = numbers(values)
    if words.any() and len(set(parsed[~np.isnan(parsed)])) > 2 * len(set(values[words])):
        raise ValueError(
            f"{argument} mixes numbers with {listing(map(repr, set(values[words])))}. For one "
            "slope make them all numbers, and for labels pass a Categorical."
        )
    if words.any() or any(isinstance(each, str) for each in column.unique()):
        factor = settle(argument, encode(argument, column), sort_text=True)
        return where, factor.codes.astype(np.int64), factor.levels.map(text)
    if np.isinf(parsed).any():
        cell = tally.name(where[np.isinf(parsed).argmax()])
        raise ValueError(f"{argument} is infinite for cell {cell}. Give it a finite value.")
    codes, found = pd.factorize(parsed, sort=True)
    name, strays = getattr(given, "name", None), stray_numbers(found, 0 * found, signed=True)
    if strays.any() and name in rows.columns and rows.blanked.get(name) != []:
        raise Refusal(
            f"The covariate {name!r} is {listing(map(text, found[strays]))} in "
            f"{rows.name(np.isin(parsed, found[strays]))}, far from its other values. If that is "
            "a code for a missing one, fill it in or remove the row.",
            Hint("na_values", {**rows.blanked, name: []}, "if it is a real value"),
        )
    return where, codes, pd.Index(found, float)


def _completed(codes: Ints) -> Ints:
    """Fill the gaps along the factors that the known values do not vary with."""
    core = codes
    for axis in range(codes.ndim):
        shared = core.max(axis, keepdims=True)
        repeated = ((core >= 0).sum(axis) > 1).any()
        if repeated and ((core == shared) | (core < 0)).all():
            core = shared
    return np.broadcast_to(core, codes.shape)


def _covariate(
    name: str, codes: Ints, needed: Bools, levels: pd.Index, factors: Iterable[str]
) -> Extra:
    used = np.unique(codes[needed])
    if len(used) < 2:
        raise ValueError(
            f"The covariate {name!r} is {levels[used[0]]} in every cell that can occur, so it has "
            "no effect. Leave it out."
        )
    if levels.dtype.kind == "f":
        values: Floats = levels.to_numpy()[codes]
        values = np.where(codes < 0, values[needed].mean(), values)
        return of_numbers(name, values, list(factors))
    codes = np.searchsorted(used, codes).clip(max=len(used) - 1)
    return of_labels(name, codes, list(levels[used]), list(factors))
