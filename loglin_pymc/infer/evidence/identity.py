"""What two models must share for the ratio of their evidence to mean anything."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm

from ...errors import listing
from ...model.recognition import Recognised, observations, tables_in
from ...table.cells import Cells


@dataclass(frozen=True)
class Identity:
    values: str  # a hash of the observed numbers, in any order
    totals: str  # a hash of the totals that the evidence is conditional on
    discrete: bool  # whether it is a probability, and not a density
    size: int  # the number of observations of a model written by hand, where no total is given
    table: frozenset[str]  # hashes of a factory's table, by position and by label
    flat: frozenset[str]  # the variables and terms with an improper prior

    @classmethod
    def of(cls, model: pm.Model, found: Recognised | None) -> "Identity":
        observed = observations(model)
        tables = tables_in(model, found)
        statistics = [s for each in tables for s in each.model.likelihood.statistics]
        values = values_hash([*observed.values(), *statistics])
        discrete = all(y.dtype.kind != "f" for y in observed.values())
        flat = {
            rv.name
            for rv in model.free_RVs
            if isinstance(rv.owner.op, pm.Flat.rv_type | pm.HalfFlat.rv_type)
        }
        if not tables:
            given = pm.Multinomial.rv_type | pm.DirichletMultinomial.rv_type
            totals = [
                y.sum(axis=-1)
                for name, y in observed.items()
                if isinstance(model[name].owner.op, given)
            ]
            size = 0 if totals else sum(y.size for y in observed.values())
            sizes = {f"{name}{tuple(model[name].shape.eval().tolist())}" for name in flat}
            return cls(values, values_hash(totals), discrete, size, frozenset(), frozenset(sizes))
        for each in tables:
            phi, beta, part = map(each.name_for, ("phi", "beta", "beta_flat"))
            if each.name_for("mu") in model.named_vars and phi not in flat:
                flat.add(phi)  # once φ is set, the evidence is no longer given the totals
            else:
                flat.discard(phi)
            flat = flat - {beta, part} | set(map(each.name_for, each.model.flat_terms))
        given = values_hash(each.model.cells.totals for each in tables)
        table = table_hashes(tables[0].model.cells) if len(tables) == 1 else frozenset[str]()
        return cls(values, given, discrete, 0, table, frozenset(flat))

    def check_against(self, other: "Identity", flat: bool = True) -> None:
        if self.values != other.values or (
            self.table and other.table and not self.table & other.table
        ):
            raise ValueError(_DIFFERENT_DATA)
        if self.totals != other.totals:
            raise ValueError(
                "These models do not condition on the same totals, so their evidence is of "
                "different things. A factory's is given the stratum totals, even in the Poisson "
                "form. To compare your own with it, observe a pm.Multinomial in each stratum."
            )
        if self.size != other.size:
            raise ValueError(_DIFFERENT_DATA)
        if self.discrete != other.discrete:
            raise ValueError(
                "One of these models gives the data a probability and the other a density, so the "
                "ratio of their evidence depends on the units. Observe them in the same way."
            )
        if flat and (unmatched := self.flat ^ other.flat):
            raise ValueError(
                f"Only one of these models has a flat prior on {listing(sorted(unmatched))}, so "
                "the ratio of their evidence is arbitrary. Give it a proper prior."
            )


_DIFFERENT_DATA = (
    "These models are of different data, or fix different totals, so their evidence cannot be "
    "compared. Build both from one Table."
)


def values_hash(observed: Iterable[np.ndarray]) -> str:
    numbers = np.sort(np.concatenate([np.zeros(0), *map(np.ravel, observed)]))
    return _hash(numbers[numbers != 0])


def table_hashes(cells: Cells) -> frozenset[str]:
    """Hashes that ignore the labels, and the order of the factors and levels."""
    if cells.study:  # its predictors may differ, but not how its units' outcomes were counted
        return frozenset([repr((cells.study.outcomes, cells.study.sets is None))])
    by_label = cells.grid.labelled(np.arange(len(cells.counts))).transpose(*sorted(cells.factors))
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
