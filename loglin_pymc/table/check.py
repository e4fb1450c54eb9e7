"""From the user's data and declarations to checked cells."""

from collections.abc import Hashable

import pandas as pd

from ..labels import text
from .cells import Cells, Kind
from .counts import ARGUMENT, count_cells
from .forms import lay_out
from .grid import Arrange, build_grid
from .names import Factors
from .offsets import log_exposure
from .selections import select
from .strata import read_design, without_empty_levels


def check_cells(
    data: object,
    *,
    counts: Hashable = None,
    factors: Factors = None,
    fixed: object = None,
    structural_zeros: object = None,
    unobserved: object = None,
    censored: object = None,
    offset: object = None,
    missing: str = "error",
    arrange: Arrange | None = None,
    rigid: frozenset[str] = frozenset(),
) -> Cells:
    """Check the arguments of `Table`, which describes them.

    `arrange` gets the levels found and the factors whose data carries an order. It returns each
    factor's final levels: the same ones in any order, perhaps with more. `rigid` names the factors
    that keep their empty levels even when they are fixed.
    """
    given = {
        Kind.STRUCTURAL: structural_zeros,
        Kind.UNOBSERVED: unobserved,
        Kind.CENSORED: censored,
    }
    used = [text(column) for column in (*given.values(), offset) if isinstance(column, str)]
    grid = build_grid(lay_out(data, counts, factors, used), missing, arrange)

    declared = {kind: select(grid, cells, ARGUMENT[kind]) for kind, cells in given.items()}
    for hidden in (Kind.UNOBSERVED, Kind.CENSORED):
        if fixed is not None and declared[hidden].any():
            raise ValueError(
                f"{ARGUMENT[hidden]}= needs fixed=None: a total cannot be fixed by design while "
                "some of its counts are unknown. Leave fixed= out."
            )
    observed, kind = count_cells(grid, declared)
    design = read_design(grid, fixed, observed, kind != Kind.STRUCTURAL)
    kind[design.stratum < 0] = Kind.STRUCTURAL
    exposure = log_exposure(grid, offset, kind != Kind.STRUCTURAL)

    strata = pd.Index(design.strata, name="stratum")
    cells = Cells(grid.levels, observed, kind, exposure, design.stratum, strata, design.fixed)
    cells = without_empty_levels(cells, rigid)
    for array in (cells.counts, cells.kind, cells.offset, cells.stratum):
        array.flags.writeable = False
    return cells
