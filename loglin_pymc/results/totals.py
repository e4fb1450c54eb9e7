"""A population's known totals, matched to the table by label."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Ints
from ..errors import listing, unknown
from ..labels import align, as_series, text
from ..table.cells import Cells
from .posterior import check_distinct, factor_names, margin_index

_MOST = 2**53  # whole numbers are exact up to here


@dataclass(frozen=True)
class Totals:
    group: Ints  # of each cell; -1 for one that cannot occur
    unsampled: Ints  # by group


def check_totals(totals: Any, cells: Cells) -> Totals:
    """Totals for the strata, or for a margin that divides them further."""
    if cells.hidden.any():
        raise ValueError(
            "Some cells are unobserved or censored, so the sample is not known in full. Use "
            "ll.population_size to estimate them."
        )
    series = _as_series(totals, cells)
    group, levels = _groups(series, cells)
    names = [", ".join(map(text, labels)) for labels in product(*levels.values())]
    group = np.where(cells.possible, group, -1)
    live = np.flatnonzero(group >= 0)
    stratum = np.zeros(len(names), int)
    stratum[group[live]] = cells.stratum[live]
    if (stratum[group[live]] != cells.stratum[live]).any():
        raise ValueError(
            f"totals must be given for each stratum ({listing(cells.strata)}), or for a finer "
            "margin: the design fixed their sizes, so the sample says nothing of their shares."
        )

    given = _by_group(series, levels, names)
    sampled = np.bincount(group[live], cells.counts[live], len(names)).astype(np.int64)
    possible = np.bincount(group[live], minlength=len(names)) > 0
    unsampled = []
    for i, (name, count, can_occur) in enumerate(zip(names, sampled, possible, strict=True)):
        total = given.get(i, None if can_occur else 0)
        _check_total(total, name, int(count), can_occur)
        unsampled.append(int(total) - count)  # type: ignore[arg-type]
    renumbered = np.cumsum(possible) - 1
    return Totals(np.where(group >= 0, renumbered[group], -1), np.array(unsampled)[possible])


def _as_series(totals: Any, cells: Cells) -> pd.Series:
    if isinstance(totals, xr.DataArray):
        if unlabelled := set(totals.dims) - set(totals.indexes):
            raise ValueError(f"totals needs labels along {listing(unlabelled)}, to be matched by.")
        totals = as_series(totals) if totals.ndim else totals.item()
    if isinstance(totals, pd.DataFrame):
        totals = totals.iloc[:, 0] if totals.shape[1] == 1 else as_series(totals)
    if isinstance(totals, Real):
        if len(cells.strata) > 1:
            raise ValueError(
                f"totals needs a number for each stratum ({listing(cells.strata)}), as a Series."
            )
        return pd.Series([totals], pd.Index(cells.strata, name="stratum"), object)
    if not isinstance(totals, pd.Series | Mapping):
        raise TypeError(
            "totals takes a number, or a Series, DataArray or dict labelled by stratum, not a "
            f"{type(totals).__name__}: totals are never matched by position."
        )
    if isinstance(totals, Mapping):
        return pd.Series(list(totals.values()), pd.Index(list(totals)), object)
    if (
        isinstance(totals.index, pd.RangeIndex)
        and totals.index.name is None
        and totals.index.start == 0
    ):
        raise ValueError(
            "totals has no labels, and is never matched by position. Index it by stratum, and name "
            "the index after the factor."
        )
    return totals


def _groups(series: pd.Series, cells: Cells) -> tuple[Ints, dict[str, pd.Index]]:
    """Each cell's group, and the levels whose combinations are the groups."""
    names = list(series.index.names)
    if names == ["stratum"] or (names == [None] and not cells.fixed and len(cells.strata) > 1):
        return cells.stratum, {"stratum": cells.strata}
    factors = factor_names(_name_levels(series.index, cells), cells, "the index of totals")
    check_distinct(totals=factors)
    return margin_index(cells, factors)[0], {factor: cells.levels[factor] for factor in factors}


def _name_levels(index: pd.Index, cells: Cells) -> list[Any]:
    """The index's names. One that it lacks is a fixed factor's, if the labels leave no doubt."""
    names = list(index.names)
    spare = [factor for factor in cells.fixed or () if factor not in names]
    for i in [i for i, name in enumerate(names) if name is None]:
        labels = set(map(text, index.get_level_values(i)))
        fitting = [f for f in spare if len(spare) == 1 or labels <= set(map(text, cells.levels[f]))]
        if len(fitting) != 1:
            raise ValueError(
                f"Cannot tell which factor the labels {listing(sorted(labels))} in totals belong "
                "to. Pass a Series whose index is named after its factors, from: "
                f"{listing(cells.factors)}."
            )
        names[i] = fitting[0]
        spare.remove(fitting[0])
    return names


def _by_group(series: pd.Series, levels: dict[str, pd.Index], names: list[str]) -> dict[int, Any]:
    entry = align(series.rename_axis(list(levels)).index, levels, "totals")
    for label, total in series[~np.isin(np.arange(len(series)), entry)].items():
        if pd.isna(total) or total != 0:
            parts = label if isinstance(label, tuple) else [label]
            raise unknown("stratum in totals", ", ".join(map(text, parts)), names)
    return {group: series.iloc[i] for group, i in enumerate(entry) if i >= 0}


def _check_total(total: Any, name: str, sampled: int, can_occur: bool) -> None:
    if total is None or pd.isna(total):
        raise ValueError(f"totals has no number for the stratum {name}.")
    if not isinstance(total, Real) or not abs(float(total)) <= _MOST or float(total) % 1:
        raise ValueError(f"The total for the stratum {name} must be a whole number, not {total}.")
    if float(total) < sampled:
        raise ValueError(
            f"The total for the stratum {name} is {total:,}, below the {sampled:,} in the sample. "
            "Totals count the whole population, sample included."
        )
    if total and not can_occur:
        raise ValueError(
            f"The stratum {name} has a total of {total:,}, but all its cells are structural zeros, "
            "as an empty fixed stratum's are. To predict it, do not fix that margin."
        )
