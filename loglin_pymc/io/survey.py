"""A survey's design: each row's weights, cluster and stratum, as the data give them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Bools, Floats, Ints
from ..errors import Hint, Refusal, counted, listing, unknown, warn
from ..labels import Factor, encode, text
from .names import find
from .request import REPLICATES, STRATA
from .rows import Rows, combinations, replicate_names
from .spelling import numbers

METHODS = ("brr", "jk1", "jkn", "bootstrap", "sdr")
LONELY = ("error", "certain", "centre")


@dataclass(frozen=True)
class Replicates:
    """A survey's replicate weights, which stand in for its clusters and strata.

    The variance is a sum over replicates: each one's scale times its squared deviation. Deviations
    are from the replicates' mean, or for "sdr" from the full sample's estimate.

    Parameters
    ----------
    columns
        A list of columns, or a regular expression that matches the whole of each one's name. They
        hold full weights, on the scale of `weights=`.
    method
        How they were made, which sets the scale of each of R replicates: "brr", 1 / R; "jk1",
        (R − 1) / R; "bootstrap", 1 / (R − 1); "sdr", 4 / R; or "jkn", which needs `scales`.
    fay
        Fay's coefficient for "brr", which divides the scale by (1 − fay)².
    scales
        One number, or one for each column, in place of the method's scale. For "jkn" it is
        (n − 1) / n, where the replicate's stratum has n clusters.

    Examples
    --------
    >>> ll.Replicates(r"PWGTP\\d+", "sdr").method
    'sdr'
    """

    columns: Any
    method: str
    _: KW_ONLY
    fay: float = 0
    scales: Any = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise unknown("method of replicates", self.method, METHODS)
        if not (isinstance(self.fay, Real) and 0 <= self.fay < 1):
            raise ValueError(f"fay= must be from 0 to below 1, not {self.fay!r}.")
        if self.fay and (self.method != "brr" or self.scales is not None):
            raise ValueError("fay= goes only with the method 'brr', and not with scales=.")
        if self.method == "jkn" and self.scales is None:
            raise ValueError(
                "The method 'jkn' needs scales=: for each replicate (n − 1) / n, where its stratum "
                "has n clusters. The survey's documentation lists them."
            )

    def among(self, columns: Collection[Any]) -> list[str]:
        """The names of its columns. A pattern's are in the order of the data."""
        if pd.api.types.is_list_like(self.columns):
            names = [text(name) for name in self.columns]
        else:
            try:
                pattern = re.compile(self.columns)
            except (re.error, TypeError):
                raise ValueError(
                    f"Replicates takes a list of columns or a regular expression, and "
                    f"{self.columns!r} is neither."
                ) from None
            names = [name for name in map(text, columns) if pattern.fullmatch(name)]
        if len(names) < 2 or len(set(names)) < len(names):
            raise ValueError(
                f"replicates= needs two or more distinct columns, and {self.columns!r} gives "
                f"{listing(names) or 'none'}. A pattern must match whole names, as r'rep\\d+' does."
            )
        return names

    def scales_of(self, count: int) -> Floats:
        usual = {
            "brr": 1 / count / (1 - self.fay) ** 2,
            "jk1": 1 - 1 / count,
            "bootstrap": 1 / (count - 1),
            "sdr": 4 / count,
        }
        scales = numbers(np.ravel(usual[self.method] if self.scales is None else self.scales))[0]
        if len(scales) not in (1, count) or not (np.isfinite(scales) & (scales >= 0)).all():
            raise ValueError(
                f"scales= takes a number from 0 up, or one for each of {count} columns."
            )
        return scales * np.ones(count)


@dataclass(frozen=True)
class Declared:
    """What the keywords say of a design."""

    columns: dict[str, str]  # by role
    replicates: Replicates | None
    lonely: str

    @classmethod
    def of(
        cls, weights: Any, clusters: Any, strata: Any, fpc: Any, replicates: Any, lonely: Any
    ) -> "Declared":
        named = {"weights": weights, "clusters": clusters, "fpc": fpc}
        layers = strata if isinstance(strata, list | tuple) else [strata]
        named |= {f"{STRATA} {k}": name for k, name in enumerate(layers)}
        for role, given in named.items():
            if pd.api.types.is_list_like(given) or isinstance(given, bool):
                stages = " With several stages, name the first." * (role in ("clusters", "fpc"))
                raise TypeError(
                    f"{role.split()[0]}= takes the name of one column, not a "
                    f"{type(given).__name__}.{stages}"
                )
        if lonely not in LONELY:
            raise unknown("lonely=", lonely, LONELY)
        columns = {role: text(given) for role, given in named.items() if given is not None}
        if not isinstance(replicates, Replicates | None):
            raise TypeError("replicates= takes ll.Replicates(columns, method).")
        if replicates and columns.keys() != {"weights"}:
            raise ValueError(
                "replicates= needs the full sample's weights=, and stands in for clusters=, "
                "strata= and fpc=. Leave those three out."
            )
        if lonely != "error" and all(name is None for name in layers):
            raise ValueError("lonely= says what to do with a stratum, so it needs strata=.")
        return cls(columns, replicates, lonely)

    def matching(self, columns: Collection[Any]) -> dict[str, str]:
        """The roles of the replicates' columns, among those that the data have."""
        names = self.replicates.among(columns) if self.replicates else []
        if self.replicates and (weights := self.columns["weights"]) in names:
            raise ValueError(
                f"replicates= takes in {weights!r}, which holds the full sample's weights. Leave "
                r"it out: in a pattern, write \d+ for the number."
            )
        return {f"{REPLICATES} {k}": name for k, name in enumerate(names)}


@dataclass(frozen=True, eq=False)
class Sampling:
    """Arrays by row are indexed by `Rows.places`. With no clusters, the primary units are rows."""

    columns: dict[str, str]  # by role
    weight: Floats  # by row
    cluster: Ints | None  # by row
    stratum: Ints  # by row
    sampled: Floats  # by stratum: its primary units
    unsampled: Floats  # by stratum: the share of the population's that are not in the sample
    freedom: float  # primary units less strata, or the replicates' rank less one
    notes: list[str]
    method: str = ""  # of the replicates
    replicates: list[pd.Series] = field(default_factory=list)
    scales: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def clustered(self) -> bool:
        """Whether units may have been drawn together."""
        return self.cluster is not None or bool(self.method)

    def replicate_weights(self, places: Ints) -> Iterator[Floats]:
        """Of some rows, one column at a time. Calibration may have left a few below 0."""
        for column in self.replicates:
            values = numbers(column.to_numpy())[0][places]
            if (wrong := ~np.isfinite(values)).any():
                raise ValueError(
                    f"The replicate weight in column {column.name!r} is not a number in data row "
                    f"{places[wrong.argmax()] + 1:,}. Correct it, or give that row a weight of 0."
                )
            yield values

    def account(self, units: int, by_weights: float, size: float) -> list[str]:
        names = {role: repr(name) for role, name in self.columns.items()}
        parts = [f"weights in {names['weights']}" if "weights" in names else "equal weights"]
        if "clusters" in names:
            parts.append(f"{counted(int(self.sampled.sum()), 'cluster')} in {names['clusters']}")
        if strata := [name for role, name in names.items() if role.startswith(STRATA)]:
            parts.append(f"{len(self.sampled):,} strata in {' by '.join(strata)}")
        if "fpc" in names:
            parts.append(f"a finite population in {names['fpc']}")
        if self.method:
            parts.append(f"{len(self.scales):,} replicates by {self.method!r}")
        precision = f"The effective sample size is about {size:,.0f}, of {units:,} units"
        if "weights" in names and round(size) != round(by_weights):
            precision += f", and would be {by_weights:,.0f} from the weights alone"
        lines = [
            f"The survey has {listing(parts)}. Estimates are of its population.",
            f"{precision}.",
        ]
        if self.clustered and self.freedom < 8:
            lines.append(
                f"The design leaves only {counted(int(self.freedom), 'degree')} of freedom, so "
                "intervals are wide, and their widths are themselves uncertain."
            )
        return lines + self.notes


def read_design(rows: Rows, declared: Declared) -> tuple[Rows, Sampling | None]:
    """The rows whose weight is not zero, and their design.

    A primary unit counts even if none of its rows is used, as it must for a subgroup's variance. A
    row with no weight needs no cluster or stratum.
    """
    if not declared.columns:
        return rows, None
    if rows.source is None or not rows.long:
        role, name = next(iter(declared.columns.items()))
        raise ValueError(
            f"{role.split()[0]}={name!r} names a column, so the data must have a row for each "
            "individual."
        )
    source, weight = rows.source, np.ones(rows.shape)
    names = {role: find(name, source.columns) for role, name in declared.columns.items()}
    if "weights" in names:
        weight[rows.places] = _weights(source[names["weights"]].iloc[rows.places], rows)
    zeros = int((weight[rows.places] == 0).sum())
    groups = {role: source[name] for role, name in names.items() if role not in ("weights", "fpc")}
    for column in groups.values() if zeros else ():
        labelled = encode(str(column.name), column, listed=False).codes >= 0
        rows = rows.only((labelled | (weight > 0))[rows.places])
    labels = {role: _labels(groups[role].iloc[rows.places], role, rows) for role in groups}
    sampling = _stratified(rows, names, weight, labels, declared.lonely)
    if zeros:
        rows = rows.only(weight[rows.places] > 0).noting(
            f"Left out {counted(zeros, 'row')} whose {names['weights']!r} is 0."
        )
    if declared.replicates:
        return rows, _with_replicates(sampling, declared.replicates, source, rows.places)
    unused = replicate_names([name for name in source.columns if name not in rows.chosen])
    if unused and not sampling.clustered:
        sampling.notes.append(
            f"Did not use {unused[0]!r} to {unused[-1]!r}, which look like replicate weights. If "
            "they are, these intervals are wrong without them; see replicates=."
        )
        warn(sampling.notes[-1], UserWarning)
    return rows, sampling


def _stratified(
    rows: Rows, names: dict[str, str], weight: Floats, labels: dict[str, Factor], lonely: str
) -> Sampling:
    layers = [factor for role, factor in labels.items() if role != "clusters"]
    own = combinations(layers, len(rows.places))
    stratum, cluster = np.zeros(rows.shape, np.int64), None
    stratum[rows.places] = own
    if "clusters" in labels:
        cluster = np.zeros(rows.shape, np.int64)
        cluster[rows.places] = combinations([*layers, labels["clusters"]], len(own))
        units = ~pd.Index(cluster[rows.places]).duplicated()
    else:
        units = None if rows.counts is None else np.nan_to_num(numbers(rows.counts.to_numpy())[0])
    sampled = np.bincount(own, units).clip(1).astype(float)
    unsampled, notes = np.ones(len(sampled)), []
    if "fpc" in names and rows.source is not None:
        unsampled = _unsampled(rows.source[names["fpc"]].iloc[rows.places], own, sampled, rows)
    lone = (sampled == 1) & (unsampled > 0) & (np.bincount(own, weight[rows.places]) > 0)
    if labels and lone.any():
        if lonely == "error" or lone.all():
            raise _lone_refusal(lone[own], layers, names, rows)
        unsampled[lone] *= lonely == "centre"
        how = "as certain" if lonely == "certain" else "to vary about the overall mean"
        notes.append(f"Took each stratum's only primary unit {how}, in {lone.sum():,} of them.")
    return Sampling(names, weight, cluster, stratum, sampled, unsampled, (sampled - 1).sum(), notes)


def _unsampled(column: pd.Series, stratum: Ints, sampled: Floats, rows: Rows) -> Floats:
    """From each stratum's size in the population, or from its sampling fraction."""
    values = numbers(column.to_numpy())[0]
    sizes = pd.Series(values).groupby(stratum).first().to_numpy()
    fractions = sizes if np.nanmax(sizes, initial=0) <= 1 else sampled / sizes.clip(1e-300)
    faults = {
        "is not a positive number": ~(sizes > 0)[stratum],
        "differs from the rest of its stratum": abs(values - sizes[stratum]) > 1e-6 * values,
        "is less than the number that were sampled": (fractions > 1 + 1e-6)[stratum],
    }
    for fault, wrong in faults.items():
        if wrong.any():
            raise ValueError(
                f"Column {column.name!r} {fault} in {rows.name(wrong)}. fpc= takes each stratum's "
                "number of primary units in the population. Check clusters= and strata=."
            )
    return (1 - fractions).clip(0)


def _with_replicates(
    sampling: Sampling, replicates: Replicates, source: pd.DataFrame, places: Ints
) -> Sampling:
    names = [find(name, source.columns) for name in replicates.among(source.columns)]
    columns, scales = [source[name] for name in names], replicates.scales_of(len(names))
    some = source[[sampling.columns["weights"], *names]].iloc[places[:: len(places) // 5000 + 1]]
    values = np.nan_to_num(numbers(some.to_numpy())[0])
    ratio = values[:, 1:].mean() / values[:, 0].mean()
    if ratio < 0.5 or ratio > 2:
        raise ValueError(
            f"The replicate weights are about {ratio:.2g} times those in "
            f"{sampling.columns['weights']!r}. If they are only factors, multiply each by that "
            "column. Otherwise check that weights= and replicates= belong together."
        )
    freedom = np.linalg.matrix_rank(values[:, 1:], rtol=1e-5) - 1
    if replicates.method == "jkn":  # a stratum's scales add up to its clusters less one
        freedom = min(round(scales.sum()), len(scales) - 1)
    own: dict = {"method": replicates.method, "replicates": columns, "scales": scales}
    return replace(sampling, freedom=max(freedom, 1), **own)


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
            f"Column {column.name!r} is blank in {rows.name(blank)}, and {role.split()[0]}= needs "
            "a label for every row. Fill it in, or remove the row." + rows.why_blank(column.name)
        )
    return factor


def _lone_refusal(
    lone: Bools, layers: list[Factor], names: dict[str, str], rows: Rows
) -> ValueError:
    """`lone` marks the rows of strata that have one primary unit."""
    if not layers:
        return ValueError(
            f"Column {names['clusters']!r} has only one cluster, so nothing shows how clusters "
            "vary. To describe that cluster alone, leave out clusters=."
        )
    unit = f"cluster in {names['clusters']!r}" if "clusters" in names else "unit"
    columns = " by ".join(repr(name) for role, name in names.items() if role.startswith(STRATA))
    labels = zip(*(map(text, each.levels[each.codes[lone]]) for each in layers), strict=True)
    found = (
        f"Column {columns} has strata with only one {unit}: "
        f"{listing(dict.fromkeys(map(' '.join, labels)))}, in {rows.name(lone)}. Nothing shows how "
        "they vary. Merge each with a similar stratum, keeping the clusters' labels distinct. For "
        "a subgroup, keep every row and give the others a weight of 0."
    )
    hints = [
        Hint("lonely", "centre", "to compare each with the overall mean, which is cautious"),
        Hint("lonely", "certain", "if each was taken with certainty"),
    ]
    return Refusal(found, *hints * (not lone.all()))
