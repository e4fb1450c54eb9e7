"""What a table with `outcome=` knows of its distinct rows, beyond their codes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Floats, Ints
from ..labels import plain
from ..terms.basis import Basis, Block
from ..terms.levels import Nominal
from ..terms.regression import OutcomeBasis
from ..terms.term import Term

_MOST_CELLS = 2**13
_BY_ROW = ("events", "exposure", "sets")


@dataclass(frozen=True, eq=False)
class Study:
    """A numeric covariate is a factor whose levels are its knots, and a row's code is the nearest.

    With person-years the outcome is no factor, as the table is then of its rate.
    """

    outcomes: tuple[str, ...]
    numbers: dict[str, Floats]  # each numeric covariate, by row
    events: Floats | None = None  # of each of a row's units, in its `exposure`
    exposure: Floats | None = None
    sets: Ints | None = None  # each row's matched set, in rising order

    def predictors(self, levels: Mapping[str, pd.Index]) -> list[str]:
        return [f for f, own in levels.items() if f not in self.outcomes and len(own) > 1]

    def is_tabular(self, levels: Mapping[str, pd.Index]) -> bool:
        """Whether `fixed=` would serve too. Then the models and their priors are the same."""
        return not self.numbers and prod(map(len, levels.values())) <= _MOST_CELLS

    def size(self, levels: Mapping[str, pd.Index]) -> int:
        """The squared length of a column of T."""
        rates = 1 + (self.events is not None)
        return prod(map(len, levels.values())) * rates if self.is_tabular(levels) else 1

    def terms(
        self, blocks: list[Block], levels: Mapping[str, pd.Index], fixed: tuple[str, ...] | None
    ) -> tuple[Basis, Callable[[Term], bool]]:
        """The basis, and a test for the terms that the design absorbs."""
        if self.events is not None:
            blocks = [*blocks, Block(Nominal(), {self.outcomes[0]: pd.Index(["no", "yes"])})]
        basis = OutcomeBasis(blocks, self.outcomes, list(self.numbers), self.is_tabular(levels))
        matched = set(() if self.sets is None else fixed or ())
        return basis, lambda term: term.factors <= matched or term.factors.isdisjoint(self.outcomes)

    def to_dataset(self) -> xr.Dataset:
        names = {"table_outcome": plain(self.outcomes), "table_number": plain(list(self.numbers))}
        data = xr.Dataset({"table_outcomes": ("table_outcome", np.arange(len(self.outcomes)))})
        if self.numbers:
            data["table_numbers"] = (
                ("table_number", "table_row"),
                np.array([*self.numbers.values()]),
            )
        for name in _BY_ROW:
            if (values := getattr(self, name)) is not None:
                data[f"table_row_{name}"] = "table_row", values
        return data.assign_coords({dim: own for dim, own in names.items() if dim in data.dims})

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Study | None":
        if "table_outcomes" not in data:
            return None
        numbers = {}
        if "table_numbers" in data:
            names = data["table_number"].values.tolist()
            numbers = dict(zip(names, np.array(data["table_numbers"]), strict=True))
        rest = {n: np.array(data[f"table_row_{n}"]) for n in _BY_ROW if f"table_row_{n}" in data}
        return cls(tuple(data["table_outcome"].values.tolist()), numbers, **rest)
