"""A population's known totals, matched to the table by label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress, product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...arrays import Floats, Ints
from ...errors import listing, unknown
from ...labels import align, as_series, factor_name, positions, text
from ...posterior.cells import margin_index, margin_sums
from ...table.cells import Cells
from ...table.grid import cell_name
from ..posterior import check_distinct, factor_names

_MOST = 2**53  # whole numbers are exact up to here
ENDLESS = 1e12  # a population of which shares are given: too large for chance or the sample to show


@dataclass(frozen=True)
class Totals:
    group: Ints  # of each cell; -1 for one that cannot occur
    sizes: np.ndarray  # by group
    names: list[str]
    factors: list[str]  # whose levels make the groups

    def sums(self, values: np.ndarray) -> np.ndarray:
        """By group, for values that are 0 in the cells that cannot occur."""
        return margin_sums(values, self.group.clip(0))

    def unsampled(self, counts: Ints) -> np.ndarray:
        """By group, for the sample's counts or for each row of them."""
        return self.beyond(self.sums(counts))

    def beyond(self, sampled: Ints) -> np.ndarray:
        """The same, from the numbers sampled in each group."""
        most = np.atleast_2d(sampled).max(axis=0)
        for name, size, count in zip(self.names, self.sizes, most, strict=True):
            if size < count:
                raise ValueError(
                    f"The total for the stratum {name} is {size:,.15g}, below the {count:,} in "
                    "the sample. Totals count the whole population, sample included."
                )
        return self.sizes - sampled


def check_totals(totals: Any, cells: Cells) -> Totals:
    """Totals for the strata, or for a margin that divides them further."""
    known = _margin(totals, cells)
    stratum, live = np.zeros(len(known.sizes), int), cells.possible
    stratum[known.group[live]] = cells.stratum[live]
    if (stratum[known.group[live]] != cells.stratum[live]).any():
        raise ValueError(
            f"totals must be given for each stratum ({listing(cells.strata)}), or for a finer "
            "margin: the design fixed their sizes, so the sample says nothing of their shares."
        )
    for name, size in zip(known.names, known.sizes, strict=True):
        if size % 1:
            raise ValueError(
                f"The total for the stratum {name} must be a whole number, not {size}."
            )
    return replace(known, sizes=known.sizes.astype(np.int64))


def check_margins(totals: Sequence[Any], cells: Cells) -> list[Totals]:
    """Several margins of one population, which need not be whole numbers, and may be shares."""
    if not totals or any(isinstance(each, Real) for each in totals):
        raise TypeError(
            "A list in totals holds margins, each a Series, DataArray or dict labelled by its "
            "factors: totals are never matched by position."
        )
    margins = [_margin(each, cells) for each in totals]
    counted = [each.sizes.sum() for each in margins if not _is_shares(each, cells)]
    whole = counted[0] if counted else ENDLESS
    margins = [
        replace(each, sizes=whole * (each.sizes / each.sizes.sum()))
        if _is_shares(each, cells)
        else each
        for each in margins
    ]
    covered = {factor for margin in margins for factor in margin.factors}
    if len(cells.strata) > 1 and not ("stratum" in covered or {*(cells.fixed or [""])} <= covered):
        raise ValueError(
            f"totals needs a margin of {listing(cells.fixed or ['the strata'])}: the design fixed "
            "their sizes, so the sample says nothing of their shares."
        )
    for pair in combinations(margins, 2):
        shared = [f for f in pair[0].factors if f in pair[1].factors and f in cells.levels]
        index = margin_index(cells, shared)[0]
        first, second = (margin_sums(_spread(margin), index) for margin in pair)
        if (wrong := ~np.isclose(first, second, rtol=1e-7, atol=0)).any():
            at = wrong.argmax()
            where = cell_name({f: cells.levels[f] for f in shared}, at) if shared else "all"
            names = [" × ".join(margin.factors) for margin in pair]
            raise ValueError(
                f"The margins in totals disagree: in {where}, that of {names[0]} has "
                f"{first[at]:,.10g} and that of {names[1]} has {second[at]:,.10g}. They must be of "
                "one population, so rescale one of them."
            )
    return margins


def are_shares(totals: Sequence[Any], cells: Cells) -> bool:
    """Whether some margins say how the population divides, and not how large it is."""
    return all(
        not isinstance(each, Real) and _is_shares(_margin(each, cells), cells) for each in totals
    )


def _is_shares(margin: Totals, cells: Cells) -> bool:
    """They add up to 1 or, where that is too few to hold the sample, to 100, but for rounding."""
    whole = margin.sizes.sum()
    return bool(abs(whole - 1) < 0.02 or (abs(whole - 100) < 2 and whole < cells.totals.sum()))


def named_factors(totals: Sequence[Any], cells: Cells) -> list[str]:
    """The factors by which some margins say that they are labelled."""
    labelled = [each for each in totals if not isinstance(each, Real)]
    indexes = [_as_series(each, cells).index for each in labelled]
    listed = (each.names if cells.grid.listed else _name_levels(each, cells) for each in indexes)
    names = {factor_name(name) for each in listed for name in each}
    return [factor for factor in cells.factors if factor in names]


def _spread(margin: Totals) -> Floats:
    """Each group's total, divided evenly among its cells."""
    live = margin.group >= 0
    return live * (margin.sizes / margin.sums(live))[margin.group]


def _margin(totals: Any, cells: Cells) -> Totals:
    if cells.hidden.any():
        raise ValueError(
            "Some cells are unobserved or censored, so the sample is not known in full. Use "
            "ll.population_size to estimate them."
        )
    series = _as_series(totals, cells)
    group, levels = _groups(series, cells)
    names = [", ".join(map(text, labels)) for labels in product(*levels.values())]
    group = np.where(cells.possible, group, -1)
    given = _by_group(series, levels, names)
    possible = np.bincount(group[group >= 0], minlength=len(names)) > 0
    sizes = [given.get(i, None if can_occur else 0) for i, can_occur in enumerate(possible)]
    for size, name, can_occur in zip(sizes, names, possible, strict=True):
        _check_total(size, name, can_occur)
    group = np.where(group >= 0, np.cumsum(possible)[group] - 1, -1)
    return Totals(group, np.array(sizes, float)[possible], [*compress(names, possible)], [*levels])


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
    own = names == ["stratum"] and (len(series) == 1 or "stratum_" not in cells.factors)
    if own or (names == [None] and not cells.fixed and len(cells.strata) > 1):
        return cells.stratum, {"stratum": cells.strata}
    factors = factor_names(_name_levels(series.index, cells), cells, "the index of totals")
    check_distinct(totals=factors)
    return margin_index(cells, factors)[0], {factor: cells.levels[factor] for factor in factors}


def _name_levels(index: pd.Index, cells: Cells) -> list[Any]:
    """The index's names. One that it lacks is found, fixed factors first, if it is beyond doubt."""
    names = [None if name is None else factor_name(name) for name in index.names]
    spare = [factor for factor in cells.fixed or () if factor not in names]
    for i in [i for i, name in enumerate(names) if name is None]:
        labels = set(map(text, index.get_level_values(i)))
        known = [f for f, levels in cells.levels.items() if labels <= set(map(text, levels))]
        fitting = [f for f in spare if f in known] or [f for f in known if f not in names] or spare
        if len(fitting) != 1:
            raise ValueError(
                f"Cannot tell which factor the labels {listing(sorted(labels))} in totals belong "
                "to. Pass a Series whose index is named after its factors, from: "
                f"{listing(cells.factors)}."
            )
        names[i] = fitting[0]
        spare = [factor for factor in spare if factor not in names]
    return names


def _by_group(series: pd.Series, levels: dict[str, pd.Index], names: list[str]) -> dict[int, Any]:
    levels = {factor_name(name): each for name, each in levels.items()}
    entry = align(series.rename_axis(list(levels)).index, levels, "totals")
    for label, total in series[~np.isin(np.arange(len(series)), entry)].items():
        if pd.isna(total) or total != 0:
            parts = label if isinstance(label, tuple) else [label]
            lacking = (
                f
                for f, part in zip(levels, parts, strict=True)
                if positions(levels[f], [part])[0] < 0
            )
            error = unknown("stratum in totals", ", ".join(map(text, parts)), names)
            raise ValueError(
                f"{error} If nobody was sampled at that level of {listing(lacking)}, make the "
                "sample's column a Categorical that has it, and do not name it in fixed=."
            )
    return {group: series.iloc[i] for group, i in enumerate(entry) if i >= 0}


def _check_total(total: Any, name: str, can_occur: bool) -> None:
    if total is None or pd.isna(total):
        raise ValueError(f"totals has no number for the stratum {name}.")
    if not isinstance(total, Real) or not abs(float(total)) <= _MOST:
        raise ValueError(f"The total for the stratum {name} must be a whole number, not {total}.")
    if total and not can_occur:
        raise ValueError(
            f"The stratum {name} has a total of {total:,}, but all its cells are structural zeros, "
            "as an empty fixed stratum's are. To predict it, do not fix that margin."
        )
