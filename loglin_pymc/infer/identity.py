"""What two models must share for the ratio of their evidence to mean anything."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm

from ..errors import listing
from ..table.cells import Cells
from .propriety import flat_terms
from .stock import Stock, observations


@dataclass(frozen=True)
class Identity:
    values: str  # a hash of the observed numbers, in any order
    table: frozenset[str]  # hashes of a factory's table, by position and by label
    flat: frozenset[str]  # the variables and terms with an improper prior

    @classmethod
    def of(cls, model: pm.Model, stock: Stock | None) -> "Identity":
        values = values_hash(observations(model).values())
        flat = {
            rv.name
            for rv in model.free_RVs
            if isinstance(rv.owner.op, pm.Flat.rv_type | pm.HalfFlat.rv_type)
        }
        if stock is None:
            sizes = {f"{name}{tuple(model[name].shape.eval().tolist())}" for name in flat}
            return cls(values, frozenset(), frozenset(sizes))
        if "mu" in model.named_vars and "phi" not in flat:
            flat.add("phi")  # once φ is set, the evidence is no longer given the totals
        else:
            flat.discard("phi")
        flat -= {"beta", "beta_flat"}
        if stock.prior is not None:
            flat.update(flat_terms(stock.record, stock.prior))
        return cls(values, table_hashes(stock.record.cells), frozenset(flat))

    def check_against(self, other: "Identity", flat: bool = True) -> None:
        if self.values != other.values or (
            self.table and other.table and not self.table & other.table
        ):
            raise ValueError(
                "These models are of different data, or fix different totals, so their evidence "
                "cannot be compared. Build both from one Table."
            )
        if flat and (unmatched := self.flat ^ other.flat):
            raise ValueError(
                f"Only one of these models has a flat prior on {listing(sorted(unmatched))}, so "
                "the ratio of their evidence is arbitrary. Give it a proper prior."
            )


def values_hash(observed: Iterable[np.ndarray]) -> str:
    numbers = np.sort(np.concatenate([np.zeros(0), *map(np.ravel, observed)]))
    return _hash(numbers[numbers != 0])


def table_hashes(cells: Cells) -> frozenset[str]:
    """Hashes that ignore the labels, and the order of the factors and levels."""
    by_label = cells.labelled(np.arange(len(cells.counts))).transpose(*sorted(cells.factors))
    by_label = by_label.isel(
        {f: np.argsort(levels.astype(str)) for f, levels in cells.levels.items()}
    )
    hashes = []
    for order in (np.arange(len(cells.counts)), by_label.values.ravel()):
        occupied = order[cells.counts[order] > 0]
        strata = pd.factorize(cells.stratum[occupied])[0]
        hashes.append(_hash(cells.counts[order], (cells.kind * cells.hidden)[order], strata))
    return frozenset(hashes)


def _hash(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
