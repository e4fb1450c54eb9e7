"""How the units were sampled: their weights, what they are worth, and how their totals vary."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.sparse import csr_array, diags_array, eye_array

from ..arrays import Floats, Ints, indicators

_MOST_LEVERAGE = 0.75
_NONE = partial(np.zeros, 0)
_SAVED = {
    "size": (),
    **dict.fromkeys(["weights", "squares", "effective"], ("table_class",)),
    **dict.fromkeys(["scale", "mean_weight"], ("table_flat_cell",)),
    "noise": ("table_noise", "table_flat_cell"),
}


class Deviations(NamedTuple):
    """Totals by class, whose weighted squares add to a variance, or take from it."""

    totals: csr_array
    weights: Floats
    sign: int = 1


@dataclass(frozen=True, eq=False)
class Design:
    """A survey's. No unit's weight or cluster is saved with it."""

    size: float  # the effective sample size
    weights: Floats  # their sum in each class, with a mean of 1 for a unit
    squares: Floats  # the sum of their squares
    # What stands for the design in a likelihood of listed cells, as `precision.py` explains:
    effective: Floats = field(default_factory=_NONE)  # by class: a count as precise as `weights`
    scale: Floats = field(default_factory=_NONE)  # by cell: the weight of one such count
    mean_weight: Floats = field(default_factory=_NONE)  # by cell
    noise: Floats = field(default_factory=_NONE)  # rows that clustering adds to the log means
    deviations: tuple[Deviations, ...] = ()  # with none, the units are independent

    def covariance(self, scores: csr_array) -> Floats:
        """Of the sample's weighted total of some scores, which have a row for each class."""
        if len(self.noise) and not self.deviations:
            raise ValueError("A saved result does not hold its clusters. Start from the Table.")
        units = Deviations(eye_array(len(self.squares), format="csr"), self.squares)
        parts = [
            d.sign * _products(d.totals, d.weights, scores) for d in self.deviations or [units]
        ]
        return np.sum(parts, axis=0)

    def to_dataset(self) -> xr.Dataset:
        values = {name: np.asarray(getattr(self, name)) for name in _SAVED}
        return xr.Dataset(
            {f"table_survey_{n}": (_SAVED[n], v) for n, v in values.items() if v.size}
        )

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Design | None":
        if "table_survey_size" not in data:
            return None
        none = np.zeros((0, data.sizes.get("table_flat_cell", 0)))
        saved = {name: data.get(f"table_survey_{name}") for name in _SAVED}
        found: dict = {name: np.array(v)[()] for name, v in saved.items() if v is not None}
        return cls(**{**found, "noise": found.get("noise", none)})


def between_clusters(totals: csr_array, stratum: Ints, sizes: Floats) -> tuple[Deviations, ...]:
    """The variance between clusters within strata, from each cluster's weights by class.

    A large cluster pulls the fit towards itself, and so understates its own deviation. That is
    stretched as a jackknife would: by the share of the `sizes` that goes when it is left out.
    """
    clusters, by_stratum = np.bincount(stratum), csr_array(indicators([stratum]).T @ totals)
    factor = (clusters / (clusters - 1))[stratum]
    lost = factor * (sizes - (np.bincount(stratum, sizes) / clusters)[stratum]) / sizes.sum()
    large = np.flatnonzero(lost > 0.002)
    means = diags_array(1 / clusters[stratum[large]]) @ by_stratum[stratum[large]]
    stretch = (1 - lost[large].clip(max=_MOST_LEVERAGE)) ** -2 - 1
    return (
        Deviations(totals, factor),
        Deviations(by_stratum, 1 / (clusters - 1), -1),
        Deviations(totals[large] - means, factor[large] * stretch),
    )


def _products(counts: csr_array, weights: Floats, scores: csr_array) -> Floats:
    """Σ weight t tᵀ, where t is the total score of a row of counts. Short rows are paired first."""
    counts, width = diags_array(np.sqrt(weights)) @ counts, scores.shape[1]
    pairs = np.sum(np.diff(counts.indptr).astype(float) ** 2)
    if min(pairs, counts.shape[1] ** 2) < 2**24 and 100 * pairs < len(weights) * width**2:
        return (scores.T @ (counts.T @ counts) @ scores).toarray()
    blocks = ((counts[at : at + 1000] @ scores).toarray() for at in range(0, len(weights), 1000))
    return sum((block.T @ block for block in blocks), np.zeros((width, width)))
