"""A survey's design: each row's weight, cluster and stratum, as the data give them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints
from ..errors import counted, listing
from ..labels import Factor, encode, text
from .names import find
from .rows import Rows, combinations
from .spelling import numbers


@dataclass(frozen=True, eq=False)
class Sampling:
    """Arrays by row are indexed by `Rows.places`."""

    columns: dict[str, str]  # of weights, clusters and strata, as far as they are given
    weight: Floats  # by row
    cluster: Ints | None  # by row
    stratum: Ints  # by cluster
    strata: int

    def account(self, units: int, by_weights: float, size: float) -> list[str]:
        names = {role: repr(name) for role, name in self.columns.items()}
        parts = [f"weights in {names['weights']}" if "weights" in names else "equal weights"]
        if "clusters" in names:
            parts.append(f"{counted(len(self.stratum), 'cluster')} in {names['clusters']}")
        if "strata" in names:
            parts.append(f"{self.strata:,} strata in {names['strata']}")
        precision = f"The effective sample size is about {size:,.0f}, of {units:,} units"
        if "weights" in names and "clusters" in names:
            precision += f", and would be {by_weights:,.0f} from the weights alone"
        lines = [
            f"The survey has {listing(parts)}. Estimates are of its population.",
            f"{precision}.",
        ]
        if "strata" in names and "clusters" not in names:
            lines.append("No credit is taken for the strata, so intervals may be a little wide.")
        if "clusters" in names and (freedom := len(self.stratum) - self.strata) < 8:
            lines.append(
                f"The clusters leave only {counted(freedom, 'degree')} of freedom, so the widths "
                "of intervals are themselves uncertain."
            )
        return lines


def design_columns(**arguments: object) -> dict[str, str]:
    """The columns that `weights=`, `clusters=` and `strata=` name."""
    for role, given in arguments.items():
        if pd.api.types.is_list_like(given) or isinstance(given, bool):
            stages = " With several stages, name the first." * (role == "clusters")
            raise TypeError(
                f"{role}= takes the name of one column, not a {type(given).__name__}.{stages}"
            )
    return {role: text(given) for role, given in arguments.items() if given is not None}


def read_design(rows: Rows, columns: Mapping[str, str]) -> tuple[Rows, Sampling | None]:
    """The rows whose weight is not zero, and their design.

    A cluster counts even if none of its rows is used, as it must for a subgroup's variance. A row
    with no weight needs no cluster or stratum.
    """
    if not columns:
        return rows, None
    if rows.source is None or not rows.long:
        role, name = next(iter(columns.items()))
        raise ValueError(
            f"{role}={name!r} names a column, so the data must have a row for each individual."
        )
    names = {role: find(name, rows.source.columns) for role, name in columns.items()}
    source, weight = rows.source, np.ones(rows.shape)
    if "weights" in names:
        weight[rows.places] = _weights(source[names["weights"]].iloc[rows.places], rows)
    zeros = int((weight[rows.places] == 0).sum())
    groups = {role: source[name] for role, name in names.items() if role != "weights"}
    for column in groups.values() if zeros else ():
        labelled = encode(str(column.name), column, listed=False).codes >= 0
        rows = rows.only((labelled | (weight > 0))[rows.places])
    labels = {role: _labels(groups[role].iloc[rows.places], role, rows) for role in groups}
    strata = labels.get("strata", Factor(pd.Index([""]), np.zeros(len(rows.places), int)))
    cluster, stratum = None, np.zeros(0, np.int64)
    if "clusters" in labels:
        cluster = np.zeros(rows.shape, np.int64)
        cluster[rows.places] = own = combinations([strata, labels["clusters"]], len(rows.places))
        stratum = np.empty(own.max() + 1, np.int64)
        stratum[own] = strata.codes
        _refuse_lone_clusters(stratum, strata, names, rows)
    if zeros:
        rows = rows.only(weight[rows.places] > 0).noting(
            f"Left out {counted(zeros, 'row')} whose {names['weights']!r} is 0."
        )
    return rows, Sampling(names, weight, cluster, stratum, len(strata.levels))


def _weights(column: pd.Series, rows: Rows) -> Floats:
    """Relative to the largest, and rounded so that their scale leaves no trace."""
    given = column.to_numpy()
    values, marked = numbers(given)
    faults = {
        "not a number": marked,
        "blank": np.isnan(values),
        "infinite": np.isinf(values),
        "negative": values < 0,
    }
    for fault, wrong in faults.items():
        if wrong.any():
            shown = "" if fault == "blank" else f" ({text(given[wrong.argmax()])})"
            raise ValueError(
                f"The weight in column {column.name!r} is {fault}{shown} in {rows.name(wrong)}. "
                "A sampling weight is a positive number, or 0 to leave the row out."
                + rows.why_blank(column.name)
            )
    if not values.any():
        raise ValueError(f"Every weight in column {column.name!r} is 0, which leaves no data.")
    fraction, exponent = np.frexp(values / values.max())
    return np.ldexp(fraction.astype(np.float32).astype(float), exponent)


def _labels(column: pd.Series, role: str, rows: Rows) -> Factor:
    factor = encode(str(column.name), column, listed=False)
    if (blank := factor.codes < 0).any():
        raise ValueError(
            f"Column {column.name!r} is blank in {rows.name(blank)}, and {role}= needs a label for "
            "every row. Fill it in, or remove the row." + rows.why_blank(column.name)
        )
    return factor


def _refuse_lone_clusters(stratum: Ints, strata: Factor, names: dict[str, str], rows: Rows) -> None:
    lone = np.bincount(stratum) == 1
    if not lone.any():
        return
    if "strata" not in names:
        raise ValueError(
            f"Column {names['clusters']!r} has only one cluster, so nothing shows how clusters "
            "vary. To describe that cluster alone, leave out clusters=."
        )
    raise ValueError(
        f"Column {names['strata']!r} has strata with only one cluster in {names['clusters']!r}: "
        f"{listing(map(text, strata.levels[lone]))}, in {rows.name(lone[strata.codes])}. Nothing "
        "shows how their clusters vary. Merge (collapse) each with a similar stratum, keeping the "
        "clusters' labels distinct; or if it was taken with certainty, make its second-stage units "
        "the clusters. For a subgroup, keep every row and give the others a weight of 0."
    )
