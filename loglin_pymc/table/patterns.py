"""The distinct rows of a table that has too many cells to list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Bools, Floats, Ints
from ..errors import listing
from ..io.rows import cell_count
from ..labels import plain
from .cells import Cells
from .incomplete import frequencies
from .partial import Partial
from .survey import Sampling
from .tally import Tally

type Codes = np.ndarray  # of int8: a row for each unit and a column for each factor

_BY_ROW = ("counts", "weights", "squares")


@dataclass(frozen=True, eq=False, kw_only=True)
class Patterns(Cells):
    """The arrays of `Cells` have an entry for each distinct row here, and not for each cell."""

    codes: Codes  # -1 is no answer
    weights: Floats  # their sum in each distinct row, with a mean of 1 for a unit
    squares: Floats  # the sum of their squares

    @classmethod
    def of(
        cls, levels: dict[str, pd.Index], codes: Codes, sums: Sequence[Floats], **others: Any
    ) -> "Patterns":
        """From rows that may repeat, with the `sums` of their weights to the powers 0, 1 and 2."""
        codes = np.ascontiguousarray(codes[counted := sums[0] > 0], np.int8)
        if not len(codes):
            raise ValueError("Every count is zero, so there is nothing to analyse. Check counts=.")
        keys = codes.view(f"V{len(levels)}").ravel()
        _, first, row = np.unique(keys, return_index=True, return_inverse=True)
        counts, weights, squares = (np.bincount(row, each[counted]) for each in sums)
        zeros, unit = np.zeros(len(first), np.int64), counts.sum() / weights.sum()
        return cls(
            levels,
            counts.round().astype(np.int64),
            zeros,
            np.zeros(len(first)),
            zeros,
            pd.Index(["all"], name="stratum"),
            codes=codes[first],
            weights=weights * unit,
            squares=squares * unit**2,
            **others,
        )

    @classmethod
    def of_cells(cls, cells: Cells) -> "Patterns":
        """The rows of a table that does list its cells."""
        held = np.flatnonzero(cells.counts)
        codes = np.transpose(np.unravel_index(held, cells.shape))
        codes = np.r_[codes, cells.partial.codes.reshape(-1, len(cells.shape))]
        classes = np.r_[held, len(cells.counts) + np.arange(len(cells.partial))]
        sums = [cells.by_class[classes]] * 3
        if survey := cells.survey:
            sums[1] = survey.weights[classes]
            sums[2] = sums[1] ** 2 / survey.effective[classes]
        return cls.of(cells.levels, codes, sums, fixed=cells.fixed, account=cells.account)

    @property
    def incomplete(self) -> Ints:
        return np.flatnonzero((self.codes < 0).any(axis=1))

    @property
    def is_weighted(self) -> bool:
        return not np.allclose(self.squares, self.counts)

    @property
    def simple(self) -> bool:
        return not (self.is_weighted or len(self.incomplete))

    @property
    def effective_size(self) -> float:
        return float(self.weights.sum() ** 2 / self.squares.sum())

    @property
    def adjusted(self) -> Floats:
        return self.weights

    def has_data(self, factor: str) -> Bools:
        codes = self.codes[:, self.factors.index(factor)]
        return np.isin(np.arange(len(self.levels[factor])), codes)

    def is_fixed(self, factor: str) -> bool:
        return False

    def summary(self) -> str:
        fewest, most = min(self.shape), max(self.shape)
        levels = f"{fewest} to {most}" if fewest < most else most
        partly = self.counts[self.incomplete].sum()
        facts = [f"{len(self.shape)} factors of {levels} levels", f"{self.totals[0]:,} counted"]
        facts += [f"{partly:,} partly known"] * bool(partly)
        facts += [f"kept as {len(self.codes):,} distinct rows"]
        return ", ".join(facts + ["a survey"] * self.is_weighted)

    def refusal(self, call: str, instead: str) -> ValueError:
        """The error for a call that needs every cell."""
        return ValueError(
            f"{call} needs every cell, and this table of {cell_count(self.shape)} cells is kept "
            f"as its distinct rows. {instead}"
        )

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset(
            {f"table_row_{name}": ("table_row", getattr(self, name)) for name in _BY_ROW}
            | {
                "table_row_codes": (("table_row", "table_factor"), self.codes),
                "table_poisson": ((), int(self.fixed is None)),
            },
            {name: plain(levels) for name, levels in self.levels.items()}
            | {"table_factor": plain(self.factors), "table_line": np.array(self.account, str)},
        ).assign(table_shape=("table_factor", np.array(self.shape)))

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Patterns":
        factors = data["table_factor"].values.tolist()
        if [data.sizes.get(factor) for factor in factors] != data["table_shape"].values.tolist():
            raise ValueError(
                "This result was cut along a factor, so it no longer holds its table. Pass the "
                "whole result, and select from what comes back."
            )
        return cls.of(
            {factor: data.get_index(factor) for factor in factors},
            data["table_row_codes"].values,
            [data[f"table_row_{name}"].values for name in _BY_ROW],
            fixed=None if data["table_poisson"] else (),
            account=tuple(data["table_line"].values.tolist()),
        )


def patterns_of(
    tally: Tally, sampling: Sampling | None, fixed: Any, per_cell: Mapping[str, object]
) -> Patterns:
    """`per_cell` holds the arguments that describe cells, none of which may be given."""
    given = [name for name, value in per_cell.items() if value is not None]
    given += ["clusters"] * bool(sampling and "clusters" in sampling.columns)
    given += ["fixed"] * (fixed is not None and (not isinstance(fixed, list | tuple) or any(fixed)))
    if given:
        raise ValueError(
            f"{listing(f'{name}=' for name in given)} cannot go with a table of {len(tally.shape)} "
            "factors that has too many cells to list. Choose fewer with factors=."
            + " Or leave out fixed=, which does not change the associations."
            * (given == ["fixed"])
        )
    rows = tally.rows
    codes = np.transpose([factor.codes.astype(np.int8) for factor in rows.labels.values()])
    counts, weight = frequencies(rows), sampling.weight[rows.places] if sampling else 1
    sums = [counts * weight**power for power in range(3)]
    found = Patterns.of(tally.levels, codes, sums, fixed=None if fixed is None else ())
    account, total = list(rows.account), int(found.totals[0])
    if len(lacking := found.incomplete):
        partial = Partial(found.codes[lacking].astype(np.int64), found.counts[lacking])
        account += partial.account(found.factors, total)
    if sampling:
        account += sampling.account(total, found.effective_size, found.effective_size)
    return replace(found, account=tuple(account))
