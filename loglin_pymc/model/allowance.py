"""The allowance for what no data can test: a random factor on each unobserved cell's mean.

The likelihood does not involve those means, so the factor's posterior is its prior. It is drawn
after the sampling, and changes no evidence.
"""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np

from ..arrays import Floats
from ..table.cells import Cells
from ..table.lists import on_no_list
from ..terms.term import Term

ALLOWANCE = "prior_allowance"  # the variable with the factors' logarithms

# The scales of the two normal parts of a logarithm. They were chosen by benchmarks/hidden.py.
EITHER_WAY, CATCHABILITY = 0.25, 0.5
TWO_LISTS = 1.5  # times both, as two lists cannot even show how they depend on each other


def check_heterogeneity(heterogeneity: object, cells: Cells) -> None:
    if isinstance(heterogeneity, str) and heterogeneity == "auto":
        return
    if not (isinstance(heterogeneity, Real) and 0 <= float(heterogeneity) < math.inf):
        raise ValueError(
            "heterogeneity= must be 'auto', or a multiple of the usual allowance from 0 up, not "
            f"{heterogeneity!r}."
        )
    if heterogeneity and not cells.observations.unobserved.any():
        raise ValueError(
            "heterogeneity= widens the estimate of unobserved cells, and this table has none. "
            "Declare them with unobserved=, or leave it out."
        )


def is_untestable(cells: Cells, unidentified: Sequence[Term]) -> bool:
    """Whether unobserved cells rest on a term that the models lack, and not on its prior."""
    return bool(cells.observations.unobserved.any() and (unidentified or on_no_list(cells).any()))


def draw_allowance(cells: Cells, multiple: float, draws: int, rng: np.random.Generator) -> Floats:
    """Log factors, by draw and unobserved cell.

    People who differ in how easily they are listed make the lists overlap more, and so hide some of
    those on none. There the second part is only upwards, and the cells of every region or other
    group share one factor. Any other cell has its own, with no known direction.
    """
    missed = (on_none := on_no_list(cells))[cells.observations.unobserved]
    places = np.unravel_index(np.flatnonzero(on_none), cells.shape)
    lists = sum(n == 2 and len(set(at)) == 1 for n, at in zip(cells.shape, places, strict=True))
    logs = rng.normal(0, math.hypot(EITHER_WAY, CATCHABILITY), (draws, len(missed)))
    either_way, upwards = rng.standard_normal((2, draws, 1))
    logs[:, missed] = EITHER_WAY * either_way + CATCHABILITY * abs(upwards)
    logs[:, missed] *= TWO_LISTS if lists == 2 else 1
    return multiple * logs
