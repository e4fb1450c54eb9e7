"""How the units were sampled: their weights, what they are worth, and how their totals vary."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.sparse import csr_array, diags_array, eye_array, issparse

from ..arrays import Bools, Floats, Ints

type Matrix = csr_array | Floats

_NONE = partial(np.zeros, 0)
_BLOCK = 2**22  # numbers
_BY_CELL, _SAMPLED = ("scale", "mean_weight", "noise"), ("deviations", "allowance")
_SAVED = {
    **dict.fromkeys(["size", "freedom", "widening"], ()),
    **dict.fromkeys(["weights", "squares", "effective"], ("table_class",)),
    **dict.fromkeys(["scale", "mean_weight"], ("table_flat_cell",)),
    "noise": ("table_noise", "table_flat_cell"),
    "confined": ("table_factor",),
}


class Deviations(NamedTuple):
    """The variance Σ multiplier t², where each t sums a score over a row of weights by class."""

    totals: Matrix
    multipliers: Floats  # of either sign

    @classmethod
    def of_units(cls, squares: Floats) -> "Deviations":
        return cls(eye_array(len(squares), format="csr"), squares)

    def covariance(self, scores: Matrix) -> Floats:
        (totals, multipliers), width = self, scores.shape[1]
        if isinstance(totals, csr_array) and issparse(scores):
            pairs = np.sum(np.diff(totals.indptr).astype(float) ** 2)
            fits = min(pairs, totals.shape[1] ** 2) < 4 * _BLOCK
            if fits and 100 * pairs < len(multipliers) * width**2:  # short rows: pair them first
                inner = totals.T @ diags_array(multipliers) @ totals
                return (scores.T @ inner @ scores).toarray()
        out, step = np.zeros((width, width)), _BLOCK // max(width, 1)
        for first in range(0, len(multipliers), step):
            block = totals[first : first + step] @ scores
            block = block if isinstance(block, np.ndarray) else block.toarray()
            out += block.T * multipliers[first : first + step] @ block
        return out

    def variances(self, scores: Matrix) -> Floats:
        return self.multipliers @ (self.totals @ scores) ** 2

    def to_variables(self, name: str) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
        (totals, multipliers), row, entry = self, f"{name}_row", f"{name}_entry"
        saved = {f"{name}_multipliers": ((row,), multipliers)}
        if not isinstance(totals, csr_array):
            return {**saved, name: ((row, "table_seen_class"), totals)}
        places = {"columns": ((entry,), totals.indices), "ends": ((row,), totals.indptr[1:])}
        return {**saved, name: ((entry,), totals.data)} | {f"{name}_{k}": places[k] for k in places}

    @classmethod
    def from_dataset(cls, data: xr.Dataset, name: str, classes: int) -> "Deviations":
        totals, multipliers = data[name].values, data[f"{name}_multipliers"].values
        if totals.ndim == 2:
            return cls(totals, multipliers)
        places = data[f"{name}_columns"].values, np.r_[0, data[f"{name}_ends"].values]
        return cls(
            csr_array((totals, *places), (len(multipliers), classes), copy=True), multipliers
        )


@dataclass(frozen=True, eq=False)
class Design:
    """A survey's."""

    size: float  # the effective sample size
    weights: Floats  # their sum in each class, with a mean of 1 for a unit
    squares: Floats  # the sum of their squares
    # What stands for the design in a likelihood of listed cells, as `precision.py` explains:
    effective: Floats = field(default_factory=_NONE)  # by class: a count as precise as `weights`
    scale: Floats = field(default_factory=_NONE)  # by cell: the weight of one such count
    mean_weight: Floats = field(default_factory=_NONE)  # by cell
    noise: Floats = field(default_factory=_NONE)  # rows that clustering adds to the log means
    # Over the classes that were `seen`, as `deviations.py` explains:
    deviations: Deviations | None = None  # the textbook's. None for equal weights alone
    allowance: Deviations | None = None  # for what those understate, where clusters are few
    freedom: float = np.inf  # primary units less strata
    widening: float = 1.0  # of a variance, for being an estimate itself
    confined: Bools = field(default_factory=lambda: np.zeros(0, bool))  # to few clusters

    @cached_property
    def seen(self) -> Ints:
        return np.flatnonzero(self.weights)

    @property
    def is_plain(self) -> bool:
        """Whether it is no more than equal weights."""
        return bool(np.isinf(self.freedom) and np.allclose(self.squares, self.weights, 1e-9))

    def covariance(self, scores: Matrix, *, exact: bool = False) -> Floats:
        """Of the weighted total of some scores, which have a row for each class that was `seen`.

        If `exact`, it is the textbook's estimate, with no allowance for few clusters.
        """
        return np.sum([each.covariance(scores) for each in self._parts(exact)], axis=0)

    def variances(self, scores: Matrix, *, exact: bool = False) -> Floats:
        """The diagonal of `covariance`, which rounding could take below 0 for a fixed total."""
        return np.sum([each.variances(scores) for each in self._parts(exact)], axis=0).clip(1e-300)

    def _parts(self, exact: bool) -> list[Deviations]:
        own = self.deviations or Deviations.of_units(self.squares[self.seen])
        parts = [own, self.allowance] if self.allowance else [own]
        return [own] if exact else [Deviations(t, m * self.widening) for t, m in parts]

    def moved(self, place: Ints, classes: int, source: Ints) -> "Design":
        """Each class goes to its `place`, unless that is -1. Each cell takes after its `source`."""
        order = np.argsort(place[self.seen])[np.count_nonzero(place[self.seen] < 0) :]
        new: dict = {name: _NONE() for name in ("effective", *_BY_CELL)}
        for name in ("weights", "squares", *["effective"] * bool(len(source))):
            new[name] = np.bincount(place + 1, getattr(self, name), classes + 1)[1:]
        for name in _BY_CELL if len(source) else ():
            new[name] = getattr(self, name)[..., source]
        for name in _SAMPLED:
            if part := getattr(self, name):
                new[name] = Deviations(part.totals[:, order], part.multipliers)
        return replace(self, **new)

    def as_counts(self) -> "Design":
        """With each class's weights for its count, so that a fit solves the weighted equations."""
        ones = np.ones(len(self.scale))
        return replace(self, effective=self.weights, scale=ones, noise=self.noise[:0])

    def to_dataset(self) -> xr.Dataset:
        values = {name: np.asarray(getattr(self, name), float) for name in _SAVED}
        data = {f"table_survey_{n}": (_SAVED[n], v) for n, v in values.items() if v.size}
        for name in _SAMPLED:
            if part := getattr(self, name):
                data |= part.to_variables(f"table_survey_{name}")
        return xr.Dataset(data)

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Design | None":
        if "table_survey_size" not in data:
            return None
        none = np.zeros((0, data.sizes.get("table_flat_cell", 0)))
        saved = {name: data.get(f"table_survey_{name}") for name in _SAVED}
        found: dict = {name: np.array(v)[()] for name, v in saved.items() if v is not None}
        seen = int(np.count_nonzero(found["weights"]))
        for name in _SAMPLED:
            if (own := f"table_survey_{name}") in data:
                found[name] = Deviations.from_dataset(data, own, seen)
        found["confined"] = found.get("confined", _NONE()).astype(bool)
        return cls(**{**found, "noise": found.get("noise", none)})
